//! Transfers leadership with no request left in doubt: new requests are held, those under way are
//! finished, and only then does the successor stand.

use fairtail_log::Millis;
use fairtail_machine::{Machine, ReplicaError};

use super::{Group, is_due};
use crate::context::Context;
use crate::election_permits::Urgency;
use crate::peers::{Peers, Presence, ReplicaId, node_of};
use crate::state::election::ElectionPermit;

/// Nodes learn of a new placement at different moments, and must not pass the lead to and fro.
const MIN_LEADER_TIME: Millis = 300;

impl<M: Machine> Group<M> {
    /// The replica that should lead in this one's place, and could now.
    pub(super) fn successor(&self, peers: &Peers) -> Option<ReplicaId> {
        let me = self.replica();
        let assignment = self.current_assignment();
        let is_assigned = |id| assignment.is_none_or(|wanted| wanted.voters.contains(&id));
        let is_replaced = !is_assigned(me)
            && assignment.is_some_and(|wanted| wanted.has_all_voters_in(self.members()));
        let must_go = is_replaced || peers.is(self.config.node, Presence::Stopping);
        let is_preferred = |id| assignment.and_then(|wanted| wanted.leader) == Some(node_of(id));
        let is_fit = |&id: &ReplicaId| {
            id != me
                && (must_go || is_preferred(id))
                && (is_assigned(id) || is_assigned(me))
                && peers.is(node_of(id), Presence::Serving)
                && self.is_keeping_up(id, peers)
        };
        let merit = |&id: &ReplicaId| {
            let matched = self.raft.follower(id).map(|follower| follower.matched);
            // The log's id breaks ties, so that a node's logs spread over the other nodes.
            (is_assigned(id), is_preferred(id), matched, id ^ self.id().0)
        };
        self.members().voters.iter().copied().filter(is_fit).max_by_key(merit)
    }

    pub(super) fn transfer_leadership(&mut self, context: &mut Context) {
        if !self.transfer.is_under_way() {
            self.begin_transfer(context);
        }
        let Some(successor) = self.transfer.successor() else { return };
        if !self.raft.is_leader() {
            self.transfer.end();
        } else if self.is_ready_leader() && self.is_drained_to(successor) {
            self.end_leading(&ReplicaError::NotLeader { leader: Some(node_of(successor)) });
            self.raft.transfer_leader(successor);
            self.transfer.begin_step(successor, context.now);
        } else if is_due(self.transfer.deadline(), context.now) {
            self.transfer.give_up(context.now);
            // The successor may yet stand, so this term cannot go on.
            if !self.is_ready_leader() {
                self.resign(context);
            }
            self.drain_waiting_requests(context);
            self.as_leader(context, |machine, leader| machine.poll(leader));
        }
    }

    fn begin_transfer(&mut self, context: &mut Context) {
        self.transfer.is_waiting_for_permit = false;
        let Some(leader_since) = self.leader_state.as_ref().map(|state| state.since) else {
            return;
        };
        let Some(successor) = self.successor(&context.peers) else { return };
        self.as_leader(context, |machine, leader| machine.flush(leader));
        let is_stopping = context.peers.is(self.config.node, Presence::Stopping);
        let is_idle = self.heartbeats.is_quiesced()
            && self.has_answered_all()
            && !self.applied.maintenance.has_tail_to_upload();
        if is_stopping && is_idle {
            self.end_leading(&ReplicaError::NotLeader { leader: None });
            return self.resign(context);
        }
        let is_too_soon = !is_stopping && context.now < leader_since + MIN_LEADER_TIME;
        if is_too_soon || !self.transfer.may_begin(context.now) {
            return;
        }
        // The stop of a busy log refuses its clients until another node leads.
        let is_busy = !self.heartbeats.is_quiesced();
        let urgency = if is_stopping && is_busy { Urgency::High } else { Urgency::Normal };
        if context.elections.acquire(self.id(), urgency) {
            self.election_permit =
                Some(ElectionPermit { since: context.now, is_for_transfer: true });
            self.transfer.begin_step(successor, context.now);
        } else {
            self.transfer.is_waiting_for_permit = true;
        }
    }

    /// The machine has just been flushed, so with no write running it has proposed all it had.
    fn has_answered_all(&self) -> bool {
        self.has_applied_all() && !self.writes.is_running() && !self.reads.is_round_running()
    }

    fn is_drained_to(&self, successor: ReplicaId) -> bool {
        let follower = self.raft.follower(successor);
        self.has_answered_all()
            && follower.is_some_and(|follower| follower.has_committed(self.applied.end.index))
    }
}
