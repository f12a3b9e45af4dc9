//! The part of a term in which this replica serves as the leader, and its machine may propose.

use super::Group;
use crate::driver::Turn;
use crate::leader::{GroupLeader, LeaderState};
use crate::recovery::Applied;
use crate::{Error, Machine};

impl<M: Machine> Group<M> {
    pub(super) fn begin_leading(&mut self, turn: &mut Turn) {
        let raft = &self.raft.raft;
        let has_applied_all = self.applied.end.index == raft.raft_log.last_index();
        if self.is_serving() || !self.leads() || !has_applied_all || self.handover.is_under_way() {
            return;
        }
        self.leader_state =
            Some(LeaderState::new(raft.term, self.log().open_segment_bytes(), turn.now));
        self.led_term = Some(raft.term);
        self.applied.machine.lead(turn.now);
    }

    /// Runs `action` if this replica is serving as the leader.
    pub(super) fn as_leader(
        &mut self,
        turn: &Turn,
        action: impl FnOnce(&mut M, &mut GroupLeader<'_>),
    ) {
        let Some(leader_state) = &mut self.leader_state else { return };
        let Applied { machine, view, .. } = &mut self.applied;
        let mut leader = GroupLeader {
            raft: &mut self.raft,
            leader_state,
            view,
            tier: &self.host.tier,
            find_queue: &turn.find_queue,
            now: turn.now,
            is_syncing: self.syncs.is_running(),
            segment_bytes: machine.segment_bytes(),
        };
        action(machine, &mut leader);
        self.check_leading();
    }

    /// Stops serving as soon as Raft has stepped down, so that an index is never matched across terms.
    pub(super) fn check_leading(&mut self) {
        let Some(leader_state) = &self.leader_state else { return };
        let is_current = leader_state.term == self.raft.raft.term && self.leads();
        if is_current && leader_state.is_broken {
            self.raft.raft.become_follower(leader_state.term, raft::INVALID_ID);
        } else if is_current {
            return;
        }
        self.end_leading(&Error::Interrupted);
    }

    pub(super) fn end_leading(&mut self, cause: &Error) {
        self.leader_state = None;
        self.applied.machine.step_down(cause);
        self.applied.maintenance.step_down();
        self.hold_unconfirmed();
    }
}
