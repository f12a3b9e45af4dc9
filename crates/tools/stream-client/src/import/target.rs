//! Publishes entries to the copy, within a window of unconfirmed bytes.

use std::collections::VecDeque;
use std::io;

use fairtail_log::ANY_FILTER_VALUE;
use fairtail_stream_codec::fields::{FieldReader, List};
use fairtail_stream_codec::{DEFAULT_MAX_PUBLISH_FRAME, DEFAULT_OFFERED_FRAME, Frame, key};

use super::source::SourceChunk;
use crate::client::StreamClient;

/// Below the server's own window, so that both sides cannot block on writing at once.
const MAX_UNCONFIRMED_BYTES: usize = 2 << 20;
/// What a Publish adds to each entry: an id and a filter value.
const ENTRY_OVERHEAD_BYTES: usize = 10 + ANY_FILTER_VALUE.len();

pub(super) struct Target {
    client: StreamClient,
    /// The id and the size of each entry that is not confirmed yet.
    unconfirmed: VecDeque<(u64, usize)>,
    unconfirmed_bytes: usize,
}

impl Target {
    pub(super) fn new(client: StreamClient) -> Self {
        Self { client, unconfirmed: VecDeque::new(), unconfirmed_bytes: 0 }
    }

    pub(super) fn has_unconfirmed(&self) -> bool {
        !self.unconfirmed.is_empty()
    }

    /// Publishes the entries from the offset `from` on, and returns how many messages they hold.
    pub(super) async fn publish(&mut self, chunk: &SourceChunk, from: u64) -> io::Result<u64> {
        let mut batch: Vec<(u64, &[u8])> = Vec::new();
        let mut bytes = 0;
        let mut published = 0;
        let offered = self.client.max_frame;
        // A node with the default offer takes a larger Publish, which one large entry needs.
        let limit =
            if offered == DEFAULT_OFFERED_FRAME { DEFAULT_MAX_PUBLISH_FRAME } else { offered };
        let [batch_bytes, entry_bytes] = [offered, limit].map(|n| (n as usize).saturating_sub(9));
        for (checkpoint, entry, messages) in chunk.entries().filter(|(at, ..)| at.offset >= from) {
            let offset = checkpoint.offset;
            let Some(id) = checkpoint.id() else {
                return Err(self
                    .client
                    .failure(format!("the offset {offset} is too high to copy")));
            };
            if entry.len() + ENTRY_OVERHEAD_BYTES > entry_bytes {
                let cause = format!(
                    "the message at offset {offset} has {} bytes; raise --max-stream-frame",
                    entry.len()
                );
                return Err(self.client.failure(cause));
            }
            if bytes + entry.len() + ENTRY_OVERHEAD_BYTES > batch_bytes.min(MAX_UNCONFIRMED_BYTES) {
                self.send(&std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
            bytes += entry.len() + ENTRY_OVERHEAD_BYTES;
            batch.push((id, entry));
            published += u64::from(messages);
        }
        self.send(&batch).await?;
        Ok(published)
    }

    async fn send(&mut self, entries: &[(u64, &[u8])]) -> io::Result<()> {
        while self.unconfirmed_bytes > MAX_UNCONFIRMED_BYTES {
            self.take_confirms().await?;
        }
        for &(id, entry) in entries {
            self.unconfirmed.push_back((id, entry.len() + 64));
            self.unconfirmed_bytes += entry.len() + 64;
        }
        self.client
            .send(Frame::new(key::PUBLISH).version(2).u8(0).list(entries, |frame, (id, entry)| {
                frame.u64(*id).string(ANY_FILTER_VALUE).bytes(entry)
            }))
            .await
    }

    /// Handles one frame from the target. Cancel safe.
    pub(super) async fn take_confirms(&mut self) -> io::Result<()> {
        match self.client.next().await? {
            (key::PUBLISH_CONFIRM, content) => {
                let ids = FieldReader(&content)
                    .read::<(u8, List<u64>)>()
                    .ok()
                    .and_then(|(_, ids)| ids.iter().max());
                while let Some((_, bytes)) =
                    self.unconfirmed.pop_front_if(|(id, _)| Some(*id) <= ids)
                {
                    self.unconfirmed_bytes -= bytes;
                }
                Ok(())
            }
            (key::PUBLISH_ERROR, _) => Err(self.client.failure("it refused a message")),
            (key::CLOSE, content) => {
                let close = FieldReader(&content).read::<(u32, (u16, &str))>();
                let reason = close.map_or("", |(_, (_, reason))| reason);
                Err(self.client.failure(format!("it closed the connection: {reason:?}")))
            }
            _ => Ok(()),
        }
    }
}
