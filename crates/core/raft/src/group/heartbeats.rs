//! A leader's heartbeats. Once every reachable replica has caught up, the leader quiesces the
//! group and sends no more. Followers then rely on the liveness of its node instead.

use fairtail_log::Millis;
use fairtail_machine::{Machine, NodeId};

use super::{Group, is_due};
use crate::context::Context;
use crate::message::Body;
use crate::peers::{PeerChanges, Peers, ReplicaId, node_of};
use crate::raft_node::FollowerProgress;
use crate::state::heartbeats::{HEARTBEAT_INTERVAL, Heartbeats};

/// A leader whose write has taken this long lets another replica lead.
const LEADER_STALL_TIMEOUT: Millis = 5000;

impl<M: Machine> Group<M> {
    pub(super) fn send_heartbeats(&mut self, context: &mut Context) {
        let now = context.now;
        let is_stalled =
            !self.is_sole_voter() && self.writes.has_run_for(LEADER_STALL_TIMEOUT, now);
        if self.raft.is_leader() && (is_stalled || !self.reaches_quorum(&context.peers)) {
            self.resign(context);
        }
        if !self.raft.is_leader() {
            // A log that was busy when this replica lost the lead needs another leader.
            self.election.wants_leader |= !std::mem::take(&mut self.heartbeats).is_quiesced();
            return;
        }
        if self.raft.followers().next().is_none() {
            self.heartbeats = Heartbeats::default();
            return;
        }
        let committed = self.raft.committed();
        self.heartbeats.enter_term(self.raft.term());
        if self.heartbeats.is_quiesced() && !self.is_quiet(&context.peers) {
            self.heartbeats.schedule(now + HEARTBEAT_INTERVAL, committed);
        }
        if !is_due(self.heartbeats.deadline(), now) {
            return;
        }
        let is_quiet = self.is_quiet(&context.peers);
        let checks_quorum = self.heartbeats.note_sent(committed, is_quiet, now);
        self.raft.send_heartbeats();
        // A follower's node can be live while its driver is stuck.
        if checks_quorum {
            self.raft.check_quorum();
            self.check_leading();
        }
    }

    /// Whether the leader has nothing to tell its followers, and nothing to hear from them.
    pub(super) fn is_quiet(&self, peers: &Peers) -> bool {
        let is_done = |follower: FollowerProgress| {
            follower.has_committed(self.applied.end.index) || !self.is_reachable(follower.id, peers)
        };
        self.has_applied_all()
            && self.raft.followers().all(is_done)
            && !self.reads.is_round_running()
            && !self.transfer.is_under_way()
            && (self.transfer.is_waiting_for_permit || self.successor(peers).is_none())
    }

    pub(super) fn is_keeping_up(&self, replica: ReplicaId, peers: &Peers) -> bool {
        self.is_reachable(replica, peers) && !self.is_lagging(replica)
    }

    fn is_lagging(&self, replica: ReplicaId) -> bool {
        let expected = self.heartbeats.expected_match(self.raft.committed());
        self.raft.follower(replica).is_none_or(|follower| follower.matched < expected)
    }

    /// The assigned voters that lag, and by how many entries, if known. This includes those that
    /// are unreachable, or not members yet.
    pub(super) fn lagging_replicas(&self) -> Vec<(NodeId, Option<u64>)> {
        let assignment = self.current_assignment();
        let voters = assignment.map_or(&self.members().voters, |wanted| &wanted.voters);
        let lag = |&id: &ReplicaId| {
            let follower = self.raft.follower(id).filter(|follower| follower.matched > 0);
            let lag = follower.map(|known| self.raft.committed().saturating_sub(known.matched));
            (node_of(id), lag)
        };
        voters.iter().filter(|&&id| id != self.replica() && self.is_lagging(id)).map(lag).collect()
    }

    /// Sends the next heartbeats at once, if `replica` is a follower of this leader.
    pub(super) fn heartbeat_now(&mut self, replica: ReplicaId, now: Millis) {
        if self.raft.is_leader() && self.raft.follower(replica).is_some() {
            self.heartbeats.heard_from(replica);
            self.heartbeats.schedule(now, self.raft.committed());
        }
    }

    pub(super) fn answer_inquiry(
        &mut self,
        from: ReplicaId,
        resets_progress: bool,
        context: &mut Context,
    ) {
        self.heartbeat_now(from, context.now);
        if resets_progress && self.raft.reset_progress(from) {
            let answer =
                Body::ProgressReset { term: self.raft.term(), index: self.raft.last_index() };
            self.send(from, answer, context);
        }
    }

    pub(super) fn note_absent(&mut self, replica: ReplicaId) {
        if self.raft.follower(replica).is_some() && !self.heartbeats.is_absent(replica) {
            self.heartbeats.note_absent(replica);
            self.raft.report_unreachable(replica);
        }
    }

    /// Messages that were on their way to a node whose link came or went may be lost.
    pub(super) fn probe_reconnected(&mut self, changes: &PeerChanges<'_>, context: &Context) {
        for replica in self.other_members() {
            let node = node_of(replica);
            if changes.was_lost(node) {
                self.raft.report_unreachable(replica);
            }
            if changes.was_found(node) && context.peers.is_live(node) {
                self.heartbeat_now(replica, context.now);
            }
        }
    }
}
