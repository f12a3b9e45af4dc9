//! The order of a driver's clean stop: every tail is uploaded, and only then do its logs close.
//!
//! A log that closed early could no longer help another node to finish the same upload.

use std::collections::BTreeSet;

use fairtail_log::LogId;
use tokio::sync::watch;

/// Thousands of seals at once would queue for so long that leaders took their disks for hung.
const MAX_CONCURRENT_UPLOADS: usize = 128;
/// Enough for a few changes of leader. Elections that never end must not hold a stop for ever.
const MAX_COUNTED_JOBS_PER_LOG: usize = 8;

/// How a driver's stop stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StopStatus {
    /// It grows whenever a log gets closer to being stored or synced.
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
    /// Their uploads have not been started. Every node takes them in the same order.
    queued: BTreeSet<LogId>,
    /// They are being uploaded or, once `has_closed`, synced.
    active: BTreeSet<LogId>,
    /// How many more jobs of queued logs may count as progress.
    countable_jobs: usize,
    pub has_closed: bool,
    pub status: StopStatus,
    report: watch::Sender<StopStatus>,
}

impl Shutdown {
    pub(crate) fn new(logs: BTreeSet<LogId>, report: watch::Sender<StopStatus>) -> Self {
        let (active, status) = (BTreeSet::new(), StopStatus::default());
        let countable_jobs = logs.len() * MAX_COUNTED_JOBS_PER_LOG;
        Self { queued: logs, active, countable_jobs, has_closed: false, status, report }
    }

    /// A stop begins with a change of leader for many logs. The first uploads wait behind the syncs
    /// of those elections, so each of them that ends is progress.
    pub(crate) fn note_job_done(&mut self, log: LogId) {
        if self.is_queued(log) && self.countable_jobs > 0 {
            self.countable_jobs -= 1;
            self.status.progress += 1;
        }
    }

    /// The next log to upload, if there is room for one.
    pub(crate) fn next_upload(&mut self) -> Option<LogId> {
        let has_room = self.active.len() < MAX_CONCURRENT_UPLOADS;
        let log = has_room.then(|| self.queued.pop_first())??;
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
        (self.queued, self.active, self.has_closed) = (BTreeSet::new(), logs, true);
    }

    pub(crate) fn publish(&mut self) {
        self.status.remaining = self.queued.len() + self.active.len();
        self.status.is_done = self.has_closed && self.is_drained();
        if *self.report.borrow() != self.status {
            self.report.send_replace(self.status.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_so_many_jobs_of_queued_logs_count_as_progress() {
        let logs = BTreeSet::from([LogId(1), LogId(2)]);
        let mut shutdown = Shutdown::new(logs, watch::channel(StopStatus::default()).0);
        assert_eq!(shutdown.next_upload(), Some(LogId(1)));
        let before = shutdown.status.progress;

        // A failed upload is a job too.
        shutdown.note_job_done(LogId(1));
        assert_eq!(shutdown.status.progress, before);

        (0..100).for_each(|_| shutdown.note_job_done(LogId(2)));
        assert_eq!(shutdown.status.progress, before + 2 * MAX_COUNTED_JOBS_PER_LOG as u64);
    }
}
