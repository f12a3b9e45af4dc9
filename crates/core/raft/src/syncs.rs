//! Group commit. A log has one sync under way at most, and the next covers all that Raft made
//! ready in the meantime.

use fairtail_log::Millis;
use raft::eraftpb::Message;

/// What one or more of Raft's `Ready`s wait for.
#[derive(Default)]
pub(crate) struct PendingSync {
    pub ready_number: u64,
    pub entries: bool,
    pub vote: bool,
    /// Promises to other replicas, held until they are true.
    pub messages: Vec<Message>,
}

impl PendingSync {
    pub(crate) fn needs_disk(&self) -> bool {
        self.entries || self.vote
    }
}

#[derive(Default)]
pub(crate) struct Syncs {
    running: Option<PendingSync>,
    started_at: Millis,
    next: Option<PendingSync>,
}

impl Syncs {
    pub(crate) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub(crate) fn has_run_for(&self, time: Millis, now: Millis) -> bool {
        self.is_running() && self.started_at + time <= now
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.running.is_none() && self.next.is_none()
    }

    pub(crate) fn add(&mut self, pending: PendingSync) {
        let next = self.next.get_or_insert_default();
        next.ready_number = next.ready_number.max(pending.ready_number);
        next.entries |= pending.entries;
        next.vote |= pending.vote;
        next.messages.extend(pending.messages);
    }

    /// What can start now. Give it to [`Self::start`] if it needs the disk.
    pub(crate) fn take_next(&mut self) -> Option<PendingSync> {
        self.next.take_if(|_| self.running.is_none())
    }

    pub(crate) fn start(&mut self, pending: PendingSync, now: Millis) {
        (self.running, self.started_at) = (Some(pending), now);
    }

    pub(crate) fn finish(&mut self) -> PendingSync {
        self.running.take().expect("a sync was started")
    }
}
