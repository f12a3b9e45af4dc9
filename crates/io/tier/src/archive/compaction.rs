//! Compaction merges the small fragments that a slow log leaves. It also rewrites a stream's
//! fragment that is mostly stored offsets, and a queue's fragment in which few messages are left.
//! Indexes, offsets and times stay the same. Commands and deleted messages' bodies are dropped.

use std::ops::Range;

use fairtail_log::{Millis, PayloadBuilder, Record};
use fairtail_machine::Offsets;
use fairtail_storage::{decode_segment, encode_compacted};
use futures_util::{StreamExt, TryStreamExt};

use super::round::{ArchivePolicy, ArchiveRound};
use crate::manifest::Extent;
use crate::{Error, Store, blocking};

const MIN_MERGED_FRAGMENTS: usize = 8;
const MAX_MERGED_FRAGMENTS: usize = 64;
/// One fragment covers at most this part of what retention keeps, so that expiry stays precise.
const PARTS_OF_RETENTION: u64 = 8;
/// A rewrite waits this many upload intervals, by which time a draining backlog has gone anyway.
const REWRITE_AFTER_INTERVALS: u64 = 10;

impl ArchivePolicy {
    /// The next extents to compact, and when.
    pub(crate) fn compaction(&self, root: &[Extent]) -> Option<(Millis, Range<usize>)> {
        let settled = &root[..root.partition_point(|e| e.span.last_index <= self.saved.end.index)];
        let merge =
            (0..settled.len()).find_map(|n| Some((0, n..n + self.mergeable(&settled[n..])?)));
        let rewrite = || {
            let is_wasteful = |e: &Extent| e.level == 0 && self.saved.is_mostly_overhead(e.span);
            settled.iter().position(is_wasteful).map(|n| (0, n..n + 1))
        };
        merge.or_else(rewrite).or_else(|| {
            let n = settled.iter().position(|extent| self.is_mostly_dead(extent))?;
            Some((
                settled[n].span.last_time + REWRITE_AFTER_INTERVALS * self.upload_interval,
                n..n + 1,
            ))
        })
    }

    /// How many of the first extents make a merge worth doing. No extent may be over half of
    /// the result, so a byte is rewritten only as often as its fragment doubles.
    fn mergeable(&self, extents: &[Extent]) -> Option<usize> {
        let part = |limit: Option<u64>| limit.map_or(u64::MAX, |limit| limit / PARTS_OF_RETENTION);
        let mut bytes = 0;
        let mut message_bytes = 0;
        let mut largest_bytes = 0;
        let mut worthwhile_count = None;
        let first = extents[0].span;
        for (n, extent) in extents.iter().take(MAX_MERGED_FRAGMENTS).enumerate() {
            bytes += extent.span.bytes;
            largest_bytes = extent.span.bytes.max(largest_bytes);
            message_bytes += extent.span.message_bytes();
            let follows = n == 0 || extents[n - 1].span.next_offset == extent.span.first_offset;
            let is_large =
                bytes > self.segment_bytes || message_bytes > part(self.retention.max_bytes);
            let is_long = extent.span.last_time - first.first_time > part(self.retention.max_age);
            if extent.level > 0 || !follows || is_large || is_long {
                break;
            }
            if n + 1 >= MIN_MERGED_FRAGMENTS && 2 * largest_bytes <= bytes {
                worthwhile_count = Some(n + 1);
            }
        }
        worthwhile_count
    }

    fn is_mostly_dead(&self, extent: &Extent) -> bool {
        let bodies = extent.span.next_offset - extent.span.first_offset - extent.blanks;
        extent.level == 0 && self.saved.is_mostly_dead(extent.span, bodies)
    }
}

pub(crate) async fn compact(
    store: &Store,
    round: &ArchiveRound,
    sources: Vec<Extent>,
) -> Result<Extent, Error> {
    let log = round.view.id();
    let read = |source: Extent| async move {
        let key = source.name().key(log);
        let decoded = decode_segment(log, &store.get_bytes(&key).await?, Some(source.span));
        decoded.map(|(_, records)| records).map_err(|damage| Error::damaged(&key, damage))
    };
    let first_key = sources[0].name().key(log);
    let mut records =
        futures_util::stream::iter(sources).map(read).buffered(8).try_concat().await?;
    let needed = round.rules.saved.needed.clone();
    let encoded = blocking(move || {
        let blanks =
            records.iter_mut().map(|record| drop_deleted_bodies(record, needed.as_deref())).sum();
        encode_compacted(log, &records).map(|(span, bytes)| (span, bytes, blanks))
    });
    let (span, bytes, blanks) =
        encoded.await.map_err(|damage| Error::damaged(&first_key, damage))?;
    let merged = Extent { blanks, ..round.derived(span, 0, &bytes) };
    store.put(&merged.name().key(log), bytes).await?;
    Ok(merged)
}

/// Returns how many bodies it dropped.
pub(crate) fn drop_deleted_bodies(record: &mut Record, needed: Option<&Offsets>) -> u64 {
    let Some(needed) = needed else { return 0 };
    let (mut payload, mut blanks) = (PayloadBuilder::default(), 0);
    for ((entry, messages), offset) in record.payload.iter().zip(record.first_offset..) {
        if needed.contains(offset) {
            payload.push_entries(entry, 1, messages);
        } else {
            payload.push_body(&[]);
            blanks += 1;
        }
    }
    record.payload = payload.finish();
    blanks
}
