//! The part of a term in which this replica serves as the leader, and its machine may propose.

use fairtail_log::Millis;
use fairtail_machine::{Machine, ReplicaError};

use super::{Group, earliest};
use crate::applied::Applied;
use crate::context::Context;
use crate::leader::{GroupLeader, LeaderState};
use crate::message::Body;
use crate::output::{OpenTail, Output};

impl<M: Machine> Group<M> {
    pub(super) fn begin_leading(&mut self, context: &Context) {
        if self.is_ready_leader()
            || !self.raft.is_leader()
            || !self.has_applied_all()
            || self.transfer.is_under_way()
        {
            return;
        }
        let term = self.raft.term();
        self.leader_state =
            Some(LeaderState::new(term, self.view().open_span().bytes, context.now));
        self.led_term = Some(term);
        self.applied.machine.lead(context.now);
        tracing::debug!(log = %self.id(), term, "leading");
    }

    pub(super) fn has_applied_all(&self) -> bool {
        self.applied.end.index == self.raft.last_index()
    }

    /// Runs `action` if this replica is serving as the leader.
    pub(super) fn as_leader(
        &mut self,
        context: &Context,
        action: impl FnOnce(&mut M, &mut GroupLeader<'_>),
    ) {
        let Some(state) = &mut self.leader_state else { return };
        let Applied { machine, view, .. } = &mut self.applied;
        let mut leader = GroupLeader {
            raft: &mut self.raft,
            state,
            view,
            tier: &self.config.tier,
            catalogue: &*context.catalogue,
            now: context.now,
            own_record_time: if machine.is_backdating() { 0 } else { context.now },
            is_write_in_flight: self.writes.is_running(),
            segment_bytes: machine.segment_bytes(),
        };
        action(machine, &mut leader);
        self.check_leading();
    }

    /// Stops serving as soon as Raft has stepped down, so that the machine never takes another
    /// term's record for its own proposal.
    pub(super) fn check_leading(&mut self) {
        let Some(state) = &self.leader_state else { return };
        if state.term == self.raft.term() && self.raft.is_leader() {
            if !state.has_lost_proposal {
                return;
            }
            self.raft.become_leaderless_follower();
        }
        self.end_leading(&ReplicaError::Interrupted);
    }

    pub(super) fn end_leading(&mut self, cause: &ReplicaError) {
        self.leader_state = None;
        self.applied.machine.step_down(cause);
        self.applied.maintenance.step_down();
        // Unconfirmed reads have had no effect, so they can wait for the next leader.
        self.reads.abandon().for_each(|request| self.held.push(request));
    }

    /// Gives up the lead with no successor. The next replica to have work holds an election.
    pub(super) fn resign(&mut self, context: &mut Context) {
        self.raft.become_leaderless_follower();
        self.check_leading();
        for replica in self.other_members() {
            self.send(replica, Body::NotLeader, context);
        }
    }

    /// When to seal the open segment, though it is not full.
    pub(super) fn seal_at(&self) -> Option<Millis> {
        let last_seal = self.leader_state.as_ref().map_or(0, |state| state.last_seal);
        if last_seal > self.applied.end.index {
            return None;
        }
        let maintenance = &self.applied.maintenance;
        let shared_segment = self.leader_state.as_ref().map_or(0, |state| state.shared_segment);
        maintenance.seal_at(&self.applied.machine, shared_segment == maintenance.last_seal() + 1)
    }

    /// Leaves the upload of the open segment to the node, once a client has changed it.
    pub(super) fn share_tail(&mut self, context: &mut Context) {
        let Applied { maintenance, view, .. } = &self.applied;
        let segment = maintenance.last_seal() + 1;
        if let Some(state) = self.leader_state.as_mut().filter(|state| state.shared_segment != segment)
            && let Some(changed_at) = maintenance.changed_at()
            && self.config.shares_uploads
            // The node takes a tail only from a replica that it knows to lead.
            && self.reported_leader == Some(self.config.node)
        {
            state.shared_segment = segment;
            let tail = OpenTail { view: view.clone(), segment, changed_at };
            context.outputs.push(Output::ShareTail(tail));
        }
    }

    pub(crate) fn seal_soon(&mut self) {
        self.applied.maintenance.seal_now_through(u64::MAX);
    }

    /// When a leader has work that no request brings.
    pub(super) fn leader_deadline(&self) -> Option<Millis> {
        let Applied { machine, maintenance, .. } = &self.applied;
        earliest([machine.deadline(), self.seal_at(), maintenance.archive_at()])
    }
}
