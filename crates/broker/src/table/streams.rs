//! The table of streams.

use std::sync::Arc;

use fairtail_log::Millis;
use fairtail_metadata::LogKind;
use fairtail_tier::Footprint;
use prost::Message;

use super::{Origin, Table, by_place, cut_to_page, ids, look_at, with_names};
use crate::Broker;
use crate::call::{Attempt, Call};
use crate::metrics::awaiting_upload;
use crate::registry::Log;

#[derive(Clone, Message)]
pub struct StreamRow {
    #[prost(message, required, tag = "1")]
    origin: Origin,
    #[prost(uint64, tag = "2")]
    pub first_offset: u64,
    #[prost(uint64, tag = "3")]
    pub next_offset: u64,
    /// On the leader's node. What is both local and stored counts in both.
    #[prost(uint64, tag = "4")]
    pub local_bytes: u64,
    #[prost(uint64, tag = "5")]
    pub stored_bytes: u64,
    /// These two are about the sealed segments that wait for the store.
    #[prost(uint64, tag = "6")]
    pub upload_lag: Millis,
    #[prost(uint64, tag = "7")]
    pub upload_bytes: u64,
}

impl StreamRow {
    /// How many it holds at this offset and after it.
    pub fn messages_from(&self, offset: u64) -> u64 {
        self.next_offset.saturating_sub(offset.max(self.first_offset))
    }

    pub(crate) fn new(footprint: &Footprint, has_store: bool, now: Millis) -> Self {
        let (upload_lag, upload_bytes) = awaiting_upload(footprint, has_store, now);
        Self {
            origin: Origin::default(),
            first_offset: footprint.offsets.start,
            next_offset: footprint.offsets.end,
            local_bytes: footprint.local_bytes,
            stored_bytes: footprint.stored_bytes,
            upload_lag,
            upload_bytes,
        }
    }
}

#[derive(Clone, Message)]
pub(crate) struct ListStreams {
    #[prost(uint64, repeated, tag = "1")]
    logs: Vec<u64>,
}

#[derive(Message)]
pub(crate) struct StreamRows {
    #[prost(message, repeated, tag = "1")]
    rows: Vec<StreamRow>,
}

impl Call for ListStreams {
    const NUMBER: u8 = 6;
    type Output = StreamRows;

    async fn run(self, broker: &Arc<Broker>, _: &Arc<Log>) -> Attempt<StreamRows> {
        let (has_store, now) = (broker.has_store(), broker.clock.now());
        let rows = look_at(&broker.streams, self.logs, move |origin, log| StreamRow {
            origin,
            ..StreamRow::new(&log.view.footprint(), has_store, now)
        });
        Ok(StreamRows { rows: rows.await })
    }
}

impl Broker {
    /// Up to `most` of the wanted streams, in the order of their names, from the first past `after`.
    pub async fn stream_table(
        self: &Arc<Self>,
        is_wanted: impl Fn(&str) -> bool,
        after: &str,
        most: usize,
    ) -> Table<StreamRow> {
        let mut listings = self.catalogue.listings_named(LogKind::Stream, is_wanted);
        let (total, next) = (listings.len(), cut_to_page(&mut listings, after, most));
        let gathered = self.gather(ListStreams { logs: ids(&listings) }).await;
        let answers = gathered.answers.into_iter().flat_map(|(_, answer)| answer.rows);
        let rows = with_names(&listings, by_place(answers, |row| row.origin));
        Table { rows, total, next, unreached: gathered.unreached }
    }
}
