//! Reads for a consumer that filters. A fragment's index has the filters of each block's chunks,
//! so blocks that cannot match are never fetched.

use fairtail_log::{FilterQuery, Record};
use fairtail_storage::Target;

use super::ReadSize;
use crate::{Error, LogView, Tier};

const MAX_CONCURRENT_RANGES: usize = 16;

impl Tier {
    /// Waits until `offset` is committed, and scans from there. Returns up to about `bytes` of
    /// matching records, which may be none, and the offset at which to continue.
    pub async fn read_filtered(
        &self,
        view: &LogView,
        offset: u64,
        bytes: u64,
        filter_query: Option<&FilterQuery>,
    ) -> Result<(Vec<Record>, u64), Error> {
        view.wait_for_commit(offset).await;
        if view.is_closed() {
            return Err(Error::Closed);
        }
        let first = view.offsets().start;
        let offset = offset.max(first);
        let mut stored = None;
        if let Some(filter_query) = filter_query.filter(|_| !view.is_local(offset)) {
            // If this fails, the plain read repairs the cause or reports it.
            stored = self.filter_fragment(view, offset, bytes, filter_query).await.ok();
        }
        let (mut records, end) = match stored {
            Some(filtered) => filtered,
            None => {
                let records =
                    self.read(view, Target::Offset(offset), ReadSize::Sequential(bytes)).await?;
                (records.to_vec(), records.last().map_or(offset, Record::next_offset))
            }
        };
        let read = records.len();
        records.retain(|record| {
            let is_new = record.has_messages() && record.next_offset() > offset;
            is_new
                && filter_query
                    .is_none_or(|filter_query| filter_query.passes(&record.payload.filter))
        });
        if let Some(record) = records.first_mut() {
            record.drop_before(first);
        }
        if filter_query.is_some() && records.len() < read {
            // Copied, so that a few matches do not keep the whole read buffer in memory.
            for Record { payload, command, .. } in &mut records {
                for part in [&mut payload.data, &mut payload.filter, command] {
                    *part = part.to_vec().into();
                }
            }
        }
        Ok((records, end))
    }

    async fn filter_fragment(
        &self,
        view: &LogView,
        offset: u64,
        bytes: u64,
        filter_query: &FilterQuery,
    ) -> Result<(Vec<Record>, u64), Error> {
        let (log, store) = (view.id(), self.required_store()?);
        let fragment = self.fragment(log, &view.manifest().root, Target::Offset(offset)).await?;
        let (ranges, end) = self.stored_sparse_index(log, fragment).await?.filter_blocks(
            offset,
            filter_query,
            bytes,
            MAX_CONCURRENT_RANGES,
        );
        let fetches = ranges.into_iter().map(|range| self.fetch(store, log, fragment, range));
        let fetched = futures_util::future::try_join_all(fetches).await?;
        Ok((fetched.iter().flat_map(|fetched| fetched.records().to_vec()).collect(), end))
    }
}
