//! Removes local segments: those past retention, and the oldest of those that the store holds
//! when the node has more of them than `--local-cache` allows.

use std::collections::BTreeMap;
use std::sync::Arc;

use fairtail_log::{LogId, Millis};
use fairtail_storage::{LogDir, Span};
use parking_lot::Mutex;

use crate::{LogView, SnapshotSummary, blocking};

/// A small segment is counted as this much, which bounds the number of files.
const MIN_CHARGED_BYTES: u64 = 64 * 1024;

pub(crate) struct LocalCache {
    budget: u64,
    evictable: Mutex<Evictable>,
}

/// The local segments that the store also holds.
#[derive(Default)]
struct Evictable {
    by_age: BTreeMap<(Millis, LogId, u64), (Arc<LogView>, Span)>,
    bytes: u64,
}

impl Evictable {
    /// Returns false if the segment was here already.
    fn insert(&mut self, view: &Arc<LogView>, span: Span) -> bool {
        let key = (span.last_time, view.id(), span.first_index);
        let is_new = self.by_age.insert(key, (view.clone(), span)).is_none();
        if is_new {
            self.bytes += span.bytes.max(MIN_CHARGED_BYTES);
        }
        is_new
    }

    /// Returns false if the segment was not here.
    fn remove(&mut self, log: LogId, span: Span) -> bool {
        let was_here = self.by_age.remove(&(span.last_time, log, span.first_index)).is_some();
        if was_here {
            self.bytes -= span.bytes.max(MIN_CHARGED_BYTES);
        }
        was_here
    }
}

impl LocalCache {
    pub(crate) fn new(budget: u64) -> Self {
        Self { budget, evictable: Mutex::default() }
    }

    /// Removes the segments that the durable snapshot no longer needs, and makes those that the
    /// store holds evictable. Then evicts to the budget, from any log. This blocks.
    pub(crate) fn truncate(&self, view: &Arc<LogView>, saved: &SnapshotSummary) {
        let dropped = saved.manifest.start.index.min(saved.end.index);
        let stored = saved.manifest.end_index().min(saved.end.index);
        let mut unneeded = Vec::new();
        {
            let mut evictable = self.evictable.lock();
            let state = &mut *view.state.write();
            let unstored_from = state.manifest.end_index();
            while let Some(span) = state.sealed.pop_front_if(|span| span.last_index <= dropped) {
                unneeded.push(span);
            }
            // The last segment stays as long as any other does. Otherwise a repair of the
            // snapshot would take an earlier segment for the log's end.
            let any_stays = state.sealed.iter().any(|&span| !saved.is_dead(span));
            let last = state.sealed.back().copied().filter(|_| any_stays);
            let is_unneeded = |span: &Span| saved.is_dead(*span) && Some(*span) != last;
            unneeded.extend(state.sealed.iter().copied().filter(is_unneeded));
            state.sealed.retain(|span| !is_unneeded(span));
            for &span in &unneeded {
                evictable.remove(view.id(), span);
                state.unstored_bytes -=
                    if span.last_index > unstored_from { span.bytes } else { 0 };
            }
            let count = state.sealed.partition_point(|span| span.last_index <= stored);
            for &span in state.sealed.range(..count).rev() {
                if view.is_closed() || !evictable.insert(view, span) {
                    break;
                }
            }
        }
        unneeded.into_iter().for_each(|span| remove(view.dir(), span));
        self.evict(|_| self.budget);
    }

    /// Notes that a segment has been compacted. Returns false if the log no longer has it.
    pub(crate) fn replace_span(&self, view: &Arc<LogView>, old: Span, new: Span) -> bool {
        let mut evictable = self.evictable.lock();
        let state = &mut *view.state.write();
        let Some(span) = state.sealed.iter_mut().rfind(|span| **span == old) else { return false };
        *span = new;
        if old.last_index > state.manifest.end_index() {
            state.unstored_bytes -= old.bytes - new.bytes;
        }
        if evictable.remove(view.id(), old) {
            evictable.insert(view, new);
        }
        true
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.evictable.lock().bytes == 0
    }

    /// Evicts about `bytes`. This blocks.
    pub(crate) fn release(&self, bytes: u64) {
        self.evict(|evictable| evictable.saturating_sub(bytes));
    }

    fn evict(&self, target: impl FnOnce(u64) -> u64) {
        let mut evicted = Vec::new();
        let mut evictable = self.evictable.lock();
        let target = target(evictable.bytes);
        while evictable.bytes > target
            && let Some((owner, span)) = evictable.by_age.values().next().cloned()
        {
            evictable.remove(owner.id(), span);
            owner.state.write().sealed.pop_front_if(|oldest| *oldest == span);
            evicted.push((owner, span));
        }
        drop(evictable);
        evicted.into_iter().for_each(|(owner, span)| remove(owner.dir(), span));
    }

    /// Evicts a damaged segment at once, if the store holds its records.
    pub(crate) async fn discard(&self, view: &LogView, span: Span) {
        if self.evictable.lock().remove(view.id(), span) {
            view.state.write().sealed.retain(|&other| other != span);
            let dir = view.dir().clone();
            tracing::warn!(file = ?dir.segment_path(span.first_index), "evicted a damaged segment");
            blocking(move || remove(&dir, span)).await;
        }
    }

    /// Stops counting a log's segments, before they are all removed.
    pub(crate) fn forget(&self, view: &LogView) {
        let mut evictable = self.evictable.lock();
        for &span in &view.state.read().sealed {
            evictable.remove(view.id(), span);
        }
    }
}

fn remove(dir: &LogDir, span: Span) {
    if let Err(error) = dir.remove_segment(span.first_index) {
        tracing::warn!(%error, "a segment that is no longer needed stays on disk");
    }
}
