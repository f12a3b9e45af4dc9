//! Reads the chunk in a Deliver frame.

use bytes::Buf;

const HEADER: usize = 48;

pub(super) struct Chunk<'a> {
    pub first_offset: u64,
    pub messages: u32,
    pub entries: u16,
    data: &'a [u8],
}

impl<'a> Chunk<'a> {
    /// None if it is cut short, or fails its checksum.
    pub(super) fn parse(deliver: &'a [u8]) -> Option<Self> {
        let (header, rest) = deliver.get(1..)?.split_at_checked(HEADER)?;
        let data = rest.get(..(&header[36..]).get_u32() as usize)?;
        let (first_offset, messages) = ((&header[24..]).get_u64(), (&header[4..]).get_u32());
        first_offset.checked_add(messages.into())?;
        (crc32fast::hash(data) == (&header[32..]).get_u32()).then(|| Self {
            first_offset,
            messages,
            entries: (&header[2..]).get_u16(),
            data,
        })
    }

    pub(super) fn next_offset(&self) -> u64 {
        self.first_offset + u64::from(self.messages)
    }

    /// Without each entry's four bytes of size.
    pub(super) fn bytes(&self) -> u64 {
        self.data.len().saturating_sub(4 * usize::from(self.entries)) as u64
    }

    /// The number that each message starts with, as far as they have one.
    pub(super) fn numbers(&self) -> impl Iterator<Item = u64> {
        let mut rest = self.data;
        std::iter::from_fn(move || {
            let size = rest.try_get_u32().ok()?;
            rest.split_off(..size as usize)?.try_get_u64().ok()
        })
    }
}
