//! Reads the chunk in a Deliver frame of version 1.

use bytes::Buf;
use fairtail_log::{CHUNK_HEADER_BYTES, Payload};

pub struct Chunk<'a> {
    pub first_offset: u64,
    pub messages: u32,
    pub entry_count: u16,
    /// When the chunk was written, in milliseconds since 1970.
    pub timestamp: u64,
    /// The entries, each with its size before it.
    pub data: &'a [u8],
}

impl<'a> Chunk<'a> {
    /// `deliver` is the frame's content, from the subscription's id on. Returns None if the chunk
    /// is cut short or fails its checksum.
    pub fn parse(deliver: &'a [u8]) -> Option<Self> {
        let (header, rest) = deliver.get(1..)?.split_at_checked(CHUNK_HEADER_BYTES)?;
        let field = |position: usize| &header[position..];
        let chunk = Self {
            entry_count: field(2).get_u16(),
            messages: field(4).get_u32(),
            timestamp: field(8).get_u64(),
            first_offset: field(24).get_u64(),
            data: rest.get(..field(36).get_u32() as usize)?,
        };
        chunk.first_offset.checked_add(chunk.messages.into())?;
        (crc32fast::hash(chunk.data) == field(32).get_u32()).then_some(chunk)
    }

    pub fn next_offset(&self) -> u64 {
        self.first_offset + u64::from(self.messages)
    }

    /// Each whole entry, with how many messages it holds. It stops at a malformed one.
    pub fn entries(&self) -> impl Iterator<Item = (&'a [u8], u32)> + use<'a> {
        let mut rest = self.data;
        std::iter::from_fn(move || {
            let (size, messages) = Payload::measure_entry(rest)?;
            Some((rest.split_off(..size)?, messages))
        })
    }
}
