//! Rewrites local segments without what the snapshot has made needless: a stream's stored offsets,
//! or a queue's deleted messages. Each replica does this on its own, after the snapshot is durable.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use fairtail_storage::{Span, Target};

use crate::archive::compaction::drop_deleted_bodies;
use crate::{LogView, SnapshotSummary, Tier, manifest};

impl Tier {
    /// This blocks. A segment that is skipped is compacted after the next snapshot.
    pub(crate) fn compact_local(&self, view: &Arc<LogView>, saved: &SnapshotSummary) {
        // Until the store's fragment is rewritten too, the segment is what repairs it.
        let backs_a_fragment = |span: &Span| {
            let fragment = manifest::find(&saved.manifest.root, Target::Index(span.first_index));
            self.store.is_some()
                && !span.offsets().is_empty()
                && fragment.is_none_or(|extent| extent.serial == 0)
        };
        let mut spans = Vec::from(view.state.read().sealed.clone());
        let mut bodies_left = view.bodies_left.lock();
        bodies_left.retain(|first, _| spans.binary_search_by_key(first, |s| s.first_index).is_ok());
        // With a store, a queue's old segments are evicted instead. The newest is still being consumed.
        let is_mostly_dead = |span: Span| {
            let bodies = bodies_left.get(&span.first_index).copied();
            self.store.is_none()
                && span.last_index < saved.end.index
                && saved
                    .is_mostly_dead(span, bodies.unwrap_or(span.next_offset - span.first_offset))
        };
        spans.retain(|&span| {
            is_mostly_dead(span) || (saved.is_mostly_overhead(span) && !backs_a_fragment(&span))
        });
        for span in spans {
            // A repair writes in place, and would put the old layout over the new one.
            let Ok(_no_repair) = self.repair_lock.try_lock() else { return };
            match self.compact_segment(view, saved, span) {
                Ok(()) => bodies_left
                    .extend(saved.needed_in(span.offsets()).map(|n| (span.first_index, n))),
                Err(error) => tracing::warn!(%error, "cannot compact a segment"),
            }
        }
    }

    fn compact_segment(
        &self,
        view: &Arc<LogView>,
        saved: &SnapshotSummary,
        old: Span,
    ) -> Result<(), fairtail_storage::Error> {
        let dir = view.dir();
        let new = dir.stage_compacted(old, |record| {
            drop_deleted_bodies(record, saved.needed.as_deref());
        })?;
        view.layout_version.fetch_add(1, SeqCst);
        let is_wanted = dir
            .install_compacted(old.first_index)
            .map(|()| self.local_cache.replace_span(view, old, new));
        view.layout_version.fetch_add(1, SeqCst);
        // The segment may have been evicted meanwhile.
        if is_wanted? { dir.sync() } else { dir.remove_segment(old.first_index) }
    }
}
