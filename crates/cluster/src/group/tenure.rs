//! A tenure: the part of a term in which this replica leads and its machine may propose.

use super::Group;
use crate::driver::Turn;
use crate::machine::Tenure;
use crate::recovery::Applied;
use crate::{Error, Leader, Machine};

impl<M: Machine> Group<M> {
    pub(super) fn begin_tenure(&mut self, turn: &mut Turn) {
        let raft = &self.raft.raft;
        let has_applied_all = self.applied.end.index == raft.raft_log.last_index();
        if self.is_serving() || !self.leads() || !has_applied_all || self.handover.is_under_way() {
            return;
        }
        self.tenure = Some(Tenure::new(raft.term, self.log().open_segment_bytes(), turn.now));
        self.applied.machine.lead(turn.now);
    }

    /// Runs `action` if this replica is serving as the leader.
    pub(super) fn as_leader(&mut self, turn: &Turn, action: impl FnOnce(&mut M, &mut Leader<'_>)) {
        let Some(tenure) = &mut self.tenure else { return };
        let Applied { machine, view, .. } = &mut self.applied;
        let (is_syncing, segment_bytes) = (self.syncs.is_running(), machine.segment_bytes());
        let (raft, now) = (&mut self.raft, turn.now);
        action(machine, &mut Leader { raft, tenure, view, now, is_syncing, segment_bytes });
        self.check_tenure();
    }

    /// Ends the tenure as soon as Raft has, so that an index is never matched across terms.
    pub(super) fn check_tenure(&mut self) {
        let Some(tenure) = &self.tenure else { return };
        let is_current = tenure.term == self.raft.raft.term && self.leads();
        if is_current && tenure.is_broken {
            self.raft.raft.become_follower(tenure.term, raft::INVALID_ID);
        } else if is_current {
            return;
        }
        self.end_tenure(&Error::Interrupted);
    }

    pub(super) fn end_tenure(&mut self, cause: &Error) {
        self.tenure = None;
        self.applied.machine.step_down(cause);
        self.applied.upkeep.step_down();
        self.hold_unconfirmed();
    }
}
