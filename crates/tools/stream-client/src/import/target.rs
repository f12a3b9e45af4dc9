//! Publishes entries to the copy, within a window of unconfirmed bytes.

use std::collections::VecDeque;
use std::io;

use fairtail_log::ANY_FILTER_VALUE;
use fairtail_stream_codec::IMPORT_VERSION;
use fairtail_stream_codec::amqp::{self, Property};
use fairtail_stream_codec::fields::{FieldReader, List};
use fairtail_stream_codec::{DEFAULT_MAX_PUBLISH_FRAME, DEFAULT_OFFERED_FRAME, Frame, key};

use super::source::SourceChunk;
use crate::client::StreamClient;

/// Below the server's own window, so that both sides cannot block on writing at once.
const MAX_UNCONFIRMED_BYTES: usize = 2 << 20;
/// What a Publish has before its entries, and adds to each beside the filter value.
const HEADER_BYTES: usize = 25;
const ENTRY_OVERHEAD_BYTES: usize = 10;

/// A publishing id, a filter value and an entry.
type Entry<'a> = (u64, &'a str, &'a [u8]);

pub(super) struct Target {
    pub client: StreamClient,
    filter_property: Option<String>,
    /// The id and the size of each entry that is not confirmed yet.
    unconfirmed: VecDeque<(u64, usize)>,
    unconfirmed_bytes: usize,
}

impl Target {
    pub(super) fn new(client: StreamClient, filter_property: Option<String>) -> Self {
        Self { client, filter_property, unconfirmed: VecDeque::new(), unconfirmed_bytes: 0 }
    }

    pub(super) fn has_unconfirmed(&self) -> bool {
        !self.unconfirmed.is_empty()
    }

    /// Publishes the entries from the offset `from` on, and returns how many messages they hold.
    pub(super) async fn publish(&mut self, chunk: &SourceChunk, from: u64) -> io::Result<u64> {
        let mut batch: Vec<Entry> = Vec::new();
        let mut first_offset = from;
        let mut bytes = 0;
        let mut published = 0;
        let offered = self.client.max_frame;
        // A node with the default offer takes a larger Publish, which one large entry needs.
        let limit =
            if offered == DEFAULT_OFFERED_FRAME { DEFAULT_MAX_PUBLISH_FRAME } else { offered };
        let [batch_bytes, entry_bytes] =
            [offered, limit].map(|n| (n as usize).saturating_sub(HEADER_BYTES));
        for (checkpoint, entry, messages) in chunk.entries().filter(|(at, ..)| at.offset >= from) {
            let offset = checkpoint.offset;
            let Some(id) = checkpoint.id() else {
                return Err(self
                    .client
                    .failure(format!("the offset {offset} is too high to copy")));
            };
            let filter_value = self.filter_value(entry);
            let size = entry.len() + filter_value.len() + ENTRY_OVERHEAD_BYTES;
            if size > entry_bytes {
                let cause = format!(
                    "the message at offset {offset} has {} bytes; raise --max-stream-frame",
                    entry.len()
                );
                return Err(self.client.failure(cause));
            }
            if bytes + size > batch_bytes.min(MAX_UNCONFIRMED_BYTES) {
                self.send(chunk.timestamp, first_offset, &std::mem::take(&mut batch)).await?;
                bytes = 0;
            }
            if batch.is_empty() {
                first_offset = offset + 1 - u64::from(messages);
            }
            bytes += size;
            batch.push((id, filter_value, entry));
            published += u64::from(messages);
        }
        self.send(chunk.timestamp, first_offset, &batch).await?;
        Ok(published)
    }

    fn filter_value<'a>(&self, entry: &'a [u8]) -> &'a str {
        let is_single = entry[0] < 0x80;
        match self
            .filter_property
            .as_ref()
            .filter(|_| is_single)
            .map(|name| amqp::property(&entry[4..], name))
        {
            Some(Property::Text(value)) if i16::try_from(value.len()).is_ok() => value,
            Some(Property::Absent) => "",
            _ => ANY_FILTER_VALUE,
        }
    }

    async fn send(
        &mut self,
        timestamp: u64,
        first_offset: u64,
        entries: &[Entry<'_>],
    ) -> io::Result<()> {
        while self.unconfirmed_bytes > MAX_UNCONFIRMED_BYTES {
            self.take_confirms().await?;
        }
        for &(id, _, entry) in entries {
            self.unconfirmed.push_back((id, entry.len() + 64));
            self.unconfirmed_bytes += entry.len() + 64;
        }
        let head =
            Frame::new(key::PUBLISH).version(IMPORT_VERSION).u8(0).u64(timestamp).u64(first_offset);
        self.client
            .send(head.list(entries, |frame, (id, filter_value, entry)| {
                frame.u64(*id).string(filter_value).bytes(entry)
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
