//! The table of streams.

use std::sync::Arc;

use fairtail_log::Millis;
use fairtail_metadata::LogKind;
use fairtail_rpc::Method;
use fairtail_tier::Footprint;

use super::metrics::awaiting_upload;
use super::table::{RowSource, Table, by_place, cut_to_page, ids, local_rows, with_names};
use crate::proto::MethodId;
pub use crate::proto::StreamRow;
pub(crate) use crate::proto::{ListStreams, StreamRows};
use crate::router::Router;

impl StreamRow {
    /// How many messages it holds at this offset and after it.
    pub fn messages_from(&self, offset: u64) -> u64 {
        self.next_offset.saturating_sub(offset.max(self.first_offset))
    }

    pub(crate) fn new(footprint: &Footprint, has_store: bool, now: Millis) -> Self {
        let (upload_lag, upload_bytes) = awaiting_upload(footprint, has_store, now);
        Self {
            source: RowSource::default(),
            first_offset: footprint.offsets.start,
            next_offset: footprint.offsets.end,
            local_bytes: footprint.local_bytes,
            stored_bytes: footprint.stored_bytes,
            message_bytes: footprint.message_bytes,
            upload_lag,
            upload_bytes,
        }
    }
}

impl Method for ListStreams {
    const ID: u32 = MethodId::ListStreams as u32;
    type Request = Self;
    type Response = StreamRows;
}

impl ListStreams {
    pub(crate) async fn answer(&self, router: &Router) -> StreamRows {
        let has_store = router.tier().store().is_some();
        let now = router.now();
        let rows = local_rows(&router.local.streams, &self.logs, move |source, log| StreamRow {
            source,
            ..StreamRow::new(&log.view.footprint(), has_store, now)
        });
        StreamRows { rows: rows.await }
    }
}

/// Up to `limit` of the wanted streams, in the order of their names, from the first past `after`.
pub async fn stream_table(
    router: &Arc<Router>,
    is_wanted: impl Fn(&str) -> bool,
    after: &str,
    limit: usize,
) -> Table<StreamRow> {
    let mut entries = router.catalogue.state().entries_named(LogKind::Stream, is_wanted);
    let (total, next) = (entries.len(), cut_to_page(&mut entries, after, limit));
    let call = ListStreams { logs: ids(&entries) };
    let gathered = router.gather(&call, call.answer(router)).await;
    let answers = gathered.answers.into_iter().flat_map(|(_, answer)| answer.rows);
    let rows = with_names(&entries, by_place(answers, |row| row.source));
    Table { rows, total, next, unreached: gathered.unreached }
}
