//! Receives chunks from the source.

use std::io;

use bytes::Bytes;
use fairtail_stream_codec::{Chunk, key};

use super::checkpoint::Checkpoint;
use crate::client::StreamClient;

/// A chunk that has passed its checksum, and whose entries add up to its count of messages.
pub(super) struct SourceChunk {
    pub first_offset: u64,
    pub next_offset: u64,
    pub timestamp: u64,
    /// Each with how many messages it holds.
    entries: Vec<(Bytes, u32)>,
}

impl SourceChunk {
    fn parse(deliver: &Bytes) -> Option<Self> {
        let chunk = Chunk::parse(deliver)?;
        let entries = chunk.entries().map(|(entry, messages)| (deliver.slice_ref(entry), messages));
        let entries: Vec<_> = entries.filter(|&(_, messages)| messages > 0).collect();
        let counted: u64 = entries.iter().map(|&(_, messages)| u64::from(messages)).sum();
        (counted == u64::from(chunk.messages)).then(|| Self {
            first_offset: chunk.first_offset,
            next_offset: chunk.next_offset(),
            timestamp: chunk.timestamp,
            entries,
        })
    }

    /// Each entry, between its checkpoint and its count of messages.
    pub(super) fn entries(&self) -> impl Iterator<Item = (Checkpoint, &[u8], u32)> {
        let mut next = self.first_offset;
        self.entries.iter().map(move |(entry, messages)| {
            next += u64::from(*messages);
            (Checkpoint::new(next - 1, self.timestamp, entry), &entry[..], *messages)
        })
    }
}

/// Cancel safe.
pub(super) async fn next_chunk(source: &mut StreamClient) -> io::Result<SourceChunk> {
    loop {
        match source.next().await? {
            (key::DELIVER, content) => {
                return SourceChunk::parse(&content)
                    .ok_or_else(|| source.failure("a chunk is damaged"));
            }
            (key::METADATA_UPDATE | key::CLOSE, _) => {
                return Err(source.failure("the stream has moved or gone"));
            }
            _ => {}
        }
    }
}
