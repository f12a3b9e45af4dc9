//! The order of a driver's clean stop: every tail is uploaded, and only then do its logs close.
//!
//! A log that closed early could no longer help another node to finish the same upload.

use std::collections::BTreeSet;

use fairtail_log::LogId;

/// Thousands of seals at once would queue for so long that leaders took their disks for hung.
const MAX_CONCURRENT_UPLOADS: usize = 128;
/// While a quorum of a log stays, its upload is only a precaution, and clients are being served.
const MAX_OPTIONAL_UPLOADS: usize = 8;

/// How a driver's stop stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StopStatus {
    /// Grows whenever a log gets closer to being stored or synced.
    pub progress: u64,
    /// The logs that are still being uploaded or synced.
    pub remaining: usize,
    /// The logs that closed with changes that the store lacks, and no quorum left to upload them.
    pub unstored: Vec<LogId>,
    /// The logs whose replicas had failed, so that nothing is known of their tails.
    pub failed: Vec<LogId>,
    pub is_done: bool,
}

pub(crate) struct Shutdown {
    /// The logs whose uploads have not started. Every node takes them in the same order.
    queued: BTreeSet<LogId>,
    /// The logs that are being uploaded or, once `has_closed`, synced.
    active: BTreeSet<LogId>,
    /// Those of `active` whose uploads are optional.
    optional: BTreeSet<LogId>,
    pub has_closed: bool,
    pub status: StopStatus,
    /// The `progress`, `remaining` and `is_done` that were last reported.
    reported: Option<(u64, usize, bool)>,
}

impl Shutdown {
    pub(crate) fn new(logs: BTreeSet<LogId>) -> Self {
        Self {
            queued: logs,
            active: BTreeSet::new(),
            optional: BTreeSet::new(),
            has_closed: false,
            status: StopStatus::default(),
            reported: None,
        }
    }

    /// The next log to upload, if there is room for one.
    pub(crate) fn next_upload(&mut self, is_optional: impl Fn(LogId) -> bool) -> Option<LogId> {
        let log = *self.queued.first().filter(|_| self.active.len() < MAX_CONCURRENT_UPLOADS)?;
        if is_optional(log) {
            self.optional.retain(|log| self.active.contains(log));
            if self.optional.len() >= MAX_OPTIONAL_UPLOADS {
                return None;
            }
            self.optional.insert(log);
        }
        self.queued.remove(&log);
        self.active.insert(log);
        self.status.progress += 1;
        Some(log)
    }

    pub(crate) fn is_queued(&self, log: LogId) -> bool {
        self.queued.contains(&log)
    }

    pub(crate) fn is_active(&self, log: LogId) -> bool {
        self.active.contains(&log)
    }

    pub(crate) fn set_finished(&mut self, log: LogId, is_finished: bool) {
        if !is_finished {
            self.active.insert(log);
        } else if self.active.remove(&log) && self.has_closed {
            self.status.progress += 1;
        }
    }

    /// The log has been removed from this node.
    pub(crate) fn forget(&mut self, log: LogId) {
        self.queued.remove(&log);
        self.active.remove(&log);
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.queued.is_empty() && self.active.is_empty()
    }

    /// No upload is waited for any more, and `logs` are to be synced.
    pub(crate) fn close(&mut self, logs: BTreeSet<LogId>) {
        self.queued.clear();
        self.active = logs;
        self.has_closed = true;
        self.reported = None;
    }

    /// The status, if it has changed since the last call.
    pub(crate) fn changed_status(&mut self) -> Option<StopStatus> {
        self.status.remaining = self.queued.len() + self.active.len();
        self.status.is_done = self.has_closed && self.is_drained();
        let summary = Some((self.status.progress, self.status.remaining, self.status.is_done));
        (std::mem::replace(&mut self.reported, summary) != summary).then(|| self.status.clone())
    }
}
