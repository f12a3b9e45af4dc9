//! Removes local segments: those past retention, and the oldest of those that the store holds
//! when the node has more of them than `--local-cache` allows.

use std::collections::BTreeMap;
use std::sync::Arc;

use fairtail_log::{LogId, Millis};
use fairtail_storage::{LogDir, Span};
use parking_lot::Mutex;

use crate::{LogView, Saved, Tier};

/// A small segment is counted as this much, which bounds the number of files.
const MIN_CHARGE: u64 = 64 * 1024;

pub(crate) struct LocalCache {
    budget: u64,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    by_age: BTreeMap<(Millis, LogId, u64), (Arc<LogView>, Span)>,
    bytes: u64,
}

impl LocalCache {
    pub(crate) fn new(budget: u64) -> Self {
        Self { budget, held: Mutex::default() }
    }
}

impl Held {
    /// Returns false if the segment was here already.
    fn insert(&mut self, view: &Arc<LogView>, span: Span) -> bool {
        let key = (span.last_time, view.id(), span.first_index);
        let is_new = self.by_age.insert(key, (view.clone(), span)).is_none();
        if is_new {
            self.bytes += span.bytes.max(MIN_CHARGE);
        }
        is_new
    }

    /// Returns false if the segment was not here.
    fn remove(&mut self, log: LogId, span: Span) -> bool {
        let was_here = self.by_age.remove(&(span.last_time, log, span.first_index)).is_some();
        if was_here {
            self.bytes -= span.bytes.max(MIN_CHARGE);
        }
        was_here
    }
}

impl Tier {
    /// Frees what a log's durable snapshot no longer needs on disk. This blocks, and may evict
    /// the segments of any log.
    pub fn tidy(&self, view: &Arc<LogView>, saved: &Saved) {
        let gone = saved.manifest.start.index.min(saved.end.index);
        let stored = saved.manifest.end_index().min(saved.end.index);
        let mut unneeded = Vec::new();
        {
            let mut held = self.local.held.lock();
            let state = &mut *view.state.write();
            let unstored_from = state.manifest.end_index();
            while let Some(span) = state.sealed.pop_front_if(|span| span.last_index <= gone) {
                unneeded.push(span);
            }
            // While any segment stays, so does the last. A repair of the snapshot would
            // otherwise take an earlier one for the log's end.
            let any_stays = state.sealed.iter().any(|&span| !saved.is_dead(span));
            let last = state.sealed.back().copied().filter(|_| any_stays);
            let goes = |span: &Span| saved.is_dead(*span) && Some(*span) != last;
            unneeded.extend(state.sealed.iter().copied().filter(goes));
            state.sealed.retain(|span| !goes(span));
            for &span in &unneeded {
                held.remove(view.id(), span);
                state.unstored_bytes -=
                    if span.last_index > unstored_from { span.bytes } else { 0 };
            }
            let count = state.sealed.partition_point(|span| span.last_index <= stored);
            for &span in state.sealed.range(..count).rev() {
                if view.is_closed() || !held.insert(view, span) {
                    break;
                }
            }
        }
        unneeded.into_iter().for_each(|span| remove(view.dir(), span));
        self.evict(|_| self.local.budget);
        self.compact_local(view, saved);
    }

    /// Notes that a segment has been compacted. Returns false if the log no longer has it.
    pub(crate) fn replace_local_span(&self, view: &Arc<LogView>, old: Span, new: Span) -> bool {
        let mut held = self.local.held.lock();
        let state = &mut *view.state.write();
        let Some(span) = state.sealed.iter_mut().rfind(|span| **span == old) else { return false };
        *span = new;
        if old.last_index > state.manifest.end_index() {
            state.unstored_bytes -= old.bytes - new.bytes;
        }
        if held.remove(view.id(), old) {
            held.insert(view, new);
        }
        true
    }

    pub fn has_cached(&self) -> bool {
        self.local.held.lock().bytes > 0
    }

    /// Gives up about `bytes` of the cache, because the disk needs them. This blocks.
    pub fn release(&self, bytes: u64) {
        self.evict(|held| held.saturating_sub(bytes));
    }

    fn evict(&self, target: impl FnOnce(u64) -> u64) {
        let mut evicted = Vec::new();
        let mut held = self.local.held.lock();
        let target = target(held.bytes);
        while held.bytes > target
            && let Some((owner, span)) = held.by_age.values().next().cloned()
        {
            held.remove(owner.id(), span);
            owner.state.write().sealed.pop_front_if(|oldest| *oldest == span);
            evicted.push((owner, span));
        }
        drop(held);
        evicted.into_iter().for_each(|(owner, span)| remove(owner.dir(), span));
    }

    /// Evicts a segment out of turn, if it is only a cached one.
    pub(crate) async fn discard(&self, view: &LogView, span: Span) {
        if self.local.held.lock().remove(view.id(), span) {
            view.state.write().sealed.retain(|&other| other != span);
            let dir = view.dir().clone();
            tracing::warn!(file = ?dir.segment_path(span.first_index), "evicted a damaged segment");
            crate::blocking(move || remove(&dir, span)).await;
        }
    }

    /// Stops counting a log's segments, before they are all removed.
    pub fn forget(&self, view: &LogView) {
        let mut held = self.local.held.lock();
        for &span in &view.state.read().sealed {
            held.remove(view.id(), span);
        }
    }
}

fn remove(dir: &LogDir, span: Span) {
    if let Err(error) = dir.remove_segment(span.first_index) {
        tracing::warn!(%error, "a segment that is no longer needed stays on disk");
    }
}
