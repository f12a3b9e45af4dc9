//! A connection's publishers. The Publish frames that arrive together become one batch: each
//! message is copied once, from the socket's buffer into the chunk that will be stored.

use std::collections::HashMap;

use bytes::Bytes;
use fairtail_broker::stream::Origin;
use fairtail_broker::stream::{Batch, FilterBuilder, Payload, PayloadBuilder, Writer};
use fairtail_broker::users::Direction;
use fairtail_stream_codec::request::PublishEntry;
use fairtail_stream_codec::{Code, Frame, key};

use crate::admission::Admission;
use crate::convert::to_code;
use crate::outbox::Outbox;

/// A chunk grows to this, or to the size of its one message.
const CHUNK_BYTES: usize = 256 * 1024;
/// Keeps the frame that confirms a batch small.
const MAX_IDS_PER_BATCH: usize = 8192;
/// The size of a PublishError: for each id, and for its header.
const REPORT_ID_BYTES: usize = 10;
const REPORT_HEADER_BYTES: usize = 13;

pub(crate) struct Publisher {
    writer: Writer,
    filter_bytes: u8,
    /// A non-empty name turns deduplication on.
    name: String,
}

impl Publisher {
    pub(crate) fn new(writer: Writer, name: &str) -> Self {
        let filter_bytes = writer.stream().filter_bytes();
        Self { writer, filter_bytes, name: name.into() }
    }

    fn stream(&self) -> u64 {
        self.writer.stream().id()
    }
}

pub(crate) struct Publishers {
    by_id: HashMap<u8, Publisher>,
    outbox: Outbox,
    admission: Admission,
    max_ids: usize,
    /// The publisher whose messages are in `payload` and `ids`.
    current: u8,
    payload: PayloadBuilder,
    filter: FilterBuilder,
    ids: Vec<u64>,
    /// Set while an import's entries are gathered. Its offset is that of the first in `payload`.
    origin: Option<Origin>,
}

impl Publishers {
    pub(crate) fn new(outbox: Outbox, admission: Admission, max_frame: usize) -> Self {
        let max_ids = max_frame.saturating_sub(REPORT_HEADER_BYTES) / REPORT_ID_BYTES;
        let max_ids = max_ids.clamp(1, MAX_IDS_PER_BATCH);
        Self {
            by_id: HashMap::default(),
            outbox,
            admission,
            max_ids,
            current: 0,
            payload: PayloadBuilder::default(),
            filter: FilterBuilder::default(),
            ids: Vec::new(),
            origin: None,
        }
    }

    pub(crate) fn declare(&mut self, id: u8, new: Publisher) -> Result<(), Code> {
        let clashes = |old_id: u8, old: &Publisher| {
            old_id == id
                || (!old.name.is_empty() && old.name == new.name && old.stream() == new.stream())
        };
        if self.by_id.iter().any(|(&old_id, old)| clashes(old_id, old)) {
            return Err(Code::PreconditionFailed);
        }
        self.by_id.insert(id, new);
        Ok(())
    }

    /// Waits until all of the publisher's messages are confirmed or refused. A confirm names only
    /// the publisher's id, so a late one would be taken for that of the next publisher with this
    /// id.
    pub(crate) async fn delete(&mut self, id: u8) -> Result<(), Code> {
        self.by_id.remove(&id).ok_or(Code::NoSuchPublisher)?.writer.settled().await;
        Ok(())
    }

    /// Deletes the stream's publishers, and returns whether there were any.
    pub(crate) fn delete_all_of(&mut self, stream: u64) -> bool {
        self.by_id.extract_if(|_, publisher| publisher.stream() == stream).count() > 0
    }

    /// Ends the current batch. The next entries had this timestamp and first offset at their source.
    pub(crate) async fn set_origin(&mut self, publisher: u8, origin: Option<(u64, u64)>) {
        self.flush().await;
        let stream = self.by_id.get(&publisher).map(|known| known.writer.stream());
        self.origin = stream
            .zip(origin)
            .map(|(stream, (timestamp, offset))| stream.origin(timestamp, offset));
    }

    /// Adds entries to the current batch. `unread_bytes` is the buffered input, this frame
    /// included, and sizes the chunk's allocation.
    pub(crate) async fn gather(
        &mut self,
        publisher: u8,
        entries: impl Iterator<Item = PublishEntry<'_>>,
        mut unread_bytes: usize,
    ) {
        if publisher != self.current {
            self.flush().await;
            self.current = publisher;
        }
        let filter_bytes = self.by_id.get(&publisher).map_or(0, |known| known.filter_bytes);
        for entry in entries {
            let is_sub_batch = entry.bytes[0] >= 0x80;
            if is_sub_batch
                || self.ids.len() == self.max_ids
                || !self.payload.has_room(1, entry.bytes.len(), CHUNK_BYTES)
            {
                self.flush().await;
            }
            if self.payload.is_empty() && !is_sub_batch {
                self.payload.reserve(unread_bytes.min(CHUNK_BYTES));
            }
            unread_bytes = unread_bytes.saturating_sub(entry.bytes.len());
            self.payload.push_entries(entry.bytes, 1, entry.messages);
            self.filter.add(entry.filter_value, filter_bytes);
            self.ids.push(entry.id);
            if is_sub_batch {
                self.flush().await;
            }
        }
    }

    /// Publishes the current batch. Waits while too much is unconfirmed.
    pub(crate) async fn flush(&mut self) {
        if self.ids.is_empty() {
            return;
        }
        let id = self.current;
        // Nothing is taken out of `self` yet, since a session that ends cancels this and calls it again.
        if let Some(publisher) = self.by_id.get(&id) {
            self.admission.await_quota(Direction::Publish).await;
            self.admission.charge(Direction::Publish, self.payload.bytes());
            self.admission.take_turn(publisher.writer.stream(), self.payload.bytes()).await;
        }
        let ids = self.ids.to_vec();
        self.ids.clear();
        let filter = std::mem::take(&mut self.filter).finish();
        let payload = Payload { filter, ..std::mem::take(&mut self.payload).finish() };
        let reserved = self.outbox.reserve(payload.data.len() + REPORT_ID_BYTES * ids.len()).await;
        let Some(publisher) = self.by_id.get(&id) else {
            return reserved.send(report(id, &ids, Err(Code::NoSuchPublisher)));
        };
        if let Some(Origin { next_offset, .. }) = &mut self.origin {
            *next_offset = next_offset.saturating_add(payload.messages.into());
        }
        let batch = Batch { origin: self.origin, ..Batch::new(payload, &publisher.name, &ids) };
        let on_done =
            move |outcome: Result<(), _>| reserved.send(report(id, &ids, outcome.map_err(to_code)));
        publisher.writer.publish(batch, on_done).await;
    }
}

fn report(publisher: u8, ids: &[u64], outcome: Result<(), Code>) -> Bytes {
    let frame = |key| Frame::with_capacity(key, 5 + 8 * ids.len()).u8(publisher);
    match outcome {
        Ok(()) => frame(key::PUBLISH_CONFIRM).list(ids, |frame, &id| frame.u64(id)),
        Err(code) => frame(key::PUBLISH_ERROR).list(ids, |frame, &id| frame.u64(id).code(code)),
    }
    .finish()
}
