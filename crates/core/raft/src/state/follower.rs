//! A follower's watch on its leader, and its recovery after it may have lost part of its log.

use fairtail_log::Millis;

const INQUIRE_INTERVAL: Millis = 600;
/// A leader that owes a heartbeat is given up after this long.
const HEARTBEAT_TIMEOUT: Millis = 1500;

pub(crate) struct FollowerState {
    /// None while the group is quiesced.
    heard_at: Option<Millis>,
    inquire_at: Option<Millis>,
    recovery: Option<Recovery>,
    has_announced_itself: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Recovery {
    /// The leader may still count on acknowledgements from before the loss.
    AwaitingReset,
    /// The leader of `term` has reset this replica's progress. Its log then ended at `index`.
    CatchingUp { term: u64, index: u64 },
}

impl FollowerState {
    pub(crate) fn new(is_recovering: bool) -> Self {
        let recovery = is_recovering.then_some(Recovery::AwaitingReset);
        Self { heard_at: None, inquire_at: None, recovery, has_announced_itself: false }
    }

    pub(crate) fn deadline(&self) -> Option<Millis> {
        self.inquire_at.into_iter().chain(self.heard_at.map(|at| at + HEARTBEAT_TIMEOUT)).min()
    }

    /// True only at the first call: a replica that starts tells the others that it is there.
    pub(crate) fn take_announcement(&mut self) -> bool {
        !std::mem::replace(&mut self.has_announced_itself, true)
    }

    pub(crate) fn heard_from_leader(&mut self, now: Millis, is_quiesce: bool) {
        self.heard_at = (!is_quiesce).then_some(now);
        if !self.needs_progress_reset() {
            self.inquire_at = self.heard_at.map(|at| at + INQUIRE_INTERVAL);
        }
    }

    /// Expects heartbeats again, to find out whether the leader is still there.
    pub(crate) fn unquiesce(&mut self, now: Millis) {
        if self.heard_at.is_none() {
            self.heard_at = Some(now);
            self.inquire_at = Some(now);
        }
    }

    pub(crate) fn has_leader_timed_out(&self, now: Millis) -> bool {
        self.heard_at.is_some_and(|at| at + HEARTBEAT_TIMEOUT <= now)
    }

    /// Returns whether heartbeats were expected, which means that the log was busy.
    pub(crate) fn stop_expecting_heartbeats(&mut self) -> bool {
        self.heard_at.take().is_some()
    }

    pub(crate) fn clear_timers(&mut self) {
        self.heard_at = None;
        self.inquire_at = None;
    }

    /// Whether to ask the leader for a heartbeat now. If so, the next inquiry is scheduled.
    pub(crate) fn take_due_inquiry(&mut self, now: Millis) -> bool {
        let is_due = self.inquire_at.map_or(self.needs_progress_reset(), |at| at <= now);
        if is_due {
            let repeats = self.needs_progress_reset() || self.heard_at.is_some();
            self.inquire_at = repeats.then_some(now + INQUIRE_INTERVAL);
        }
        is_due
    }

    pub(crate) fn is_recovering(&self) -> bool {
        self.recovery.is_some()
    }

    pub(crate) fn needs_progress_reset(&self) -> bool {
        self.recovery == Some(Recovery::AwaitingReset)
    }

    pub(crate) fn begin_recovery(&mut self) {
        self.recovery = Some(Recovery::AwaitingReset);
        self.inquire_at = None;
    }

    pub(crate) fn note_progress_reset(&mut self, term: u64, index: u64) {
        if self.needs_progress_reset() {
            self.recovery = Some(Recovery::CatchingUp { term, index });
        }
    }

    /// Whether this replica has applied all that the leader had at the reset. If it has not, and
    /// that leader's term is over, it asks the next leader for a reset.
    pub(crate) fn has_caught_up(&mut self, current_term: u64, applied: u64) -> bool {
        let Some(Recovery::CatchingUp { term, index }) = self.recovery else { return false };
        if term < current_term {
            self.recovery = Some(Recovery::AwaitingReset);
        }
        index <= applied
    }

    pub(crate) fn end_recovery(&mut self) {
        self.recovery = None;
    }
}
