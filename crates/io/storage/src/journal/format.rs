//! The layout of a journal file.
//!
//! ```text
//! entry: header | records, as in a segment | the same header
//! header: the file's salt u64 | length u8 | `EntryHeader` | CRC-32 of all before it, u32
//! ```
//!
//! Entries are found by their salt, which is random and in the file's name. So neither what a
//! recycled file held before nor a message's body can pass for one, and damage to one entry hides
//! no other. With two headers, even a damaged entry says whose it is.

use bytes::{Buf, BufMut, Bytes};
use prost::Message;

pub use crate::proto::EntryHeader;

const SALT_BYTES: usize = 8;
const CHECKSUM_BYTES: usize = 4;
pub(super) const MAX_HEADER_BYTES: usize = SALT_BYTES + 1 + u8::MAX as usize + CHECKSUM_BYTES;

/// Files are used in the order of their numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct FileName {
    pub number: u64,
    pub salt: u64,
}

impl FileName {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let (number, salt) = name.strip_suffix(".journal")?.split_once('-')?;
        Some(Self { number: number.parse().ok()?, salt: u64::from_str_radix(salt, 16).ok()? })
    }
}

impl std::fmt::Display for FileName {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:020}-{:016x}.journal", self.number, self.salt)
    }
}

/// Encodes the header of an entry that starts at `start`, and sets where its records will be.
pub(super) fn encode_header(salt: u64, header: &mut EntryHeader, start: u64) -> Vec<u8> {
    let size = |header: &EntryHeader| SALT_BYTES + 1 + header.encoded_len() + CHECKSUM_BYTES;
    // The position is itself in the header, so it may lengthen it.
    header.position = start;
    while header.position != start + size(header) as u64 {
        header.position = start + size(header) as u64;
    }
    let mut bytes = Vec::with_capacity(size(header));
    bytes.put_u64(salt);
    bytes.put_u8(u8::try_from(header.encoded_len()).expect("a header holds only numbers"));
    header.encode(&mut bytes).expect("a vector grows");
    bytes.put_u32(crc32fast::hash(&bytes));
    bytes
}

/// The header that `bytes` start with, if it is intact.
pub(super) fn decode_header(salt: u64, bytes: &[u8]) -> Option<EntryHeader> {
    let length = *bytes.strip_prefix(&salt.to_be_bytes())?.first()?;
    let (checked, mut rest) = bytes.split_at_checked(SALT_BYTES + 1 + usize::from(length))?;
    if rest.try_get_u32().ok()? != crc32fast::hash(checked) {
        return None;
    }
    EntryHeader::decode(&checked[SALT_BYTES + 1..]).ok()
}

/// Every entry that has an intact header, in order, with where that header is.
pub(super) fn scan(salt: u64, file: &Bytes) -> Vec<(u64, EntryHeader)> {
    let starts = memchr::memmem::find_iter(file, &salt.to_be_bytes()).collect::<Vec<_>>();
    let header_at = |at: usize| Some((at as u64, decode_header(salt, &file[at..])?));
    let mut headers: Vec<_> = starts.into_iter().filter_map(header_at).collect();
    headers.dedup_by_key(|(_, header)| header.position);
    headers
}
