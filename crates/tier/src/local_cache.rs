//! Removes local segments: those past retention, and the oldest of those that the store holds
//! when the node has more of them than `--local-cache` allows.

use std::collections::BTreeMap;
use std::sync::Arc;

use fairtail_log::{LogId, Millis, Span};
use parking_lot::Mutex;

use crate::{LogView, Manifest, Tier};

/// A small segment is counted as this much, which bounds the number of files.
const LEAST_CHARGE: u64 = 64 * 1024;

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
            self.bytes += span.bytes.max(LEAST_CHARGE);
        }
        is_new
    }

    fn remove(&mut self, log: LogId, span: Span) {
        if self.by_age.remove(&(span.last_time, log, span.first_index)).is_some() {
            self.bytes -= span.bytes.max(LEAST_CHARGE);
        }
    }
}

impl Tier {
    /// Frees what a log's durable snapshot, at `index` and with `manifest`, no longer needs on
    /// disk. This blocks, and may evict the segments of any log.
    pub fn tidy(&self, view: &Arc<LogView>, index: u64, manifest: &Manifest) {
        let mut unneeded = Vec::new();
        {
            let mut held = self.local.held.lock();
            let mut state = view.state.write();
            let gone = manifest.start.after_index.min(index);
            while let Some(span) = state.sealed.pop_front_if(|span| span.last_index <= gone) {
                held.remove(view.id(), span);
                unneeded.push((view.clone(), span));
            }
            let stored = manifest.end_index().min(index);
            let count = state.sealed.partition_point(|span| span.last_index <= stored);
            for &span in state.sealed.range(..count).rev() {
                if view.is_closed() || !held.insert(view, span) {
                    break;
                }
            }
            drop(state);
            while held.bytes > self.local.budget
                && let Some((owner, span)) = held.by_age.values().next().cloned()
            {
                held.remove(owner.id(), span);
                owner.state.write().sealed.pop_front_if(|oldest| *oldest == span);
                unneeded.push((owner, span));
            }
        }
        for (owner, span) in unneeded {
            if let Err(error) = owner.dir().remove_segment(span.first_index) {
                tracing::warn!(%error, "a segment that is no longer needed stays on disk");
            }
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
