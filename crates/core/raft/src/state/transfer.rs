//! The progress of a transfer of leadership.

use fairtail_log::Millis;

use crate::peers::ReplicaId;

/// For draining the requests, and again for the successor to stand.
const STEP_TIMEOUT: Millis = 400;
const RETRY_AFTER: Millis = 3000;

#[derive(Default)]
pub(crate) struct TransferState {
    attempt: Option<TransferStep>,
    retry_at: Millis,
    /// A transfer is due, and its driver has no election permit free.
    pub is_waiting_for_permit: bool,
}

#[derive(Clone, Copy)]
struct TransferStep {
    successor: ReplicaId,
    step_deadline: Millis,
}

impl TransferState {
    pub(crate) fn is_under_way(&self) -> bool {
        self.attempt.is_some()
    }

    pub(crate) fn successor(&self) -> Option<ReplicaId> {
        self.attempt.map(|attempt| attempt.successor)
    }

    pub(crate) fn deadline(&self) -> Option<Millis> {
        self.attempt.map(|attempt| attempt.step_deadline)
    }

    pub(crate) fn may_begin(&self, now: Millis) -> bool {
        self.retry_at <= now
    }

    pub(crate) fn begin_step(&mut self, successor: ReplicaId, now: Millis) {
        self.attempt = Some(TransferStep { successor, step_deadline: now + STEP_TIMEOUT });
    }

    pub(crate) fn end(&mut self) {
        self.attempt = None;
    }

    pub(crate) fn give_up(&mut self, now: Millis) {
        self.attempt = None;
        self.retry_at = now + RETRY_AFTER;
    }
}
