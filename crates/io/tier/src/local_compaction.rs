//! Rewrites a stream's local segments without the records that its snapshot has replaced, such as
//! stored offsets. Each replica does this on its own, after the snapshot is durable.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use fairtail_storage::{Span, Target};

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
        let spans: Vec<Span> = (view.state.read().sealed.iter().copied())
            .filter(|&span| saved.is_mostly_overhead(span))
            .filter(|span| !backs_a_fragment(span))
            .collect();
        for span in spans {
            // A repair writes in place, and would put the old layout over the new one.
            let Ok(_no_repair) = self.repair_lock.try_lock() else { return };
            if let Err(error) = self.compact_segment(view, span) {
                tracing::warn!(%error, "cannot compact a segment");
            }
        }
    }

    fn compact_segment(
        &self,
        view: &Arc<LogView>,
        old: Span,
    ) -> Result<(), fairtail_storage::Error> {
        let dir = view.dir();
        let new = dir.stage_compacted(old)?;
        view.layout_version.fetch_add(1, SeqCst);
        let is_wanted = dir
            .install_compacted(old.first_index)
            .map(|()| self.local_cache.replace_span(view, old, new));
        view.layout_version.fetch_add(1, SeqCst);
        // The segment may have been evicted meanwhile.
        if is_wanted? { dir.sync() } else { dir.remove_segment(old.first_index) }
    }
}
