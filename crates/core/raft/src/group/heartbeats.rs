//! A leader's heartbeats. Once every reachable replica has caught up, the leader quiesces the
//! group and sends no more. Followers then rely on the liveness of its node instead.

use fairtail_log::Millis;
use raft::eraftpb::{Message, MessageType};

use super::{Group, is_due};
use crate::driver::Turn;
use crate::message::Body;
use crate::{Machine, NodeId, Peers, ReplicaId, node_of};

pub(super) const BEAT: Millis = 200;
/// A leader whose sync has taken this long lets another lead.
const LEADER_STALL: Millis = 5000;
const BEATS_A_QUORUM_CHECK: u32 = 8;

#[derive(Default)]
pub(super) struct Heartbeats {
    /// The term that these belong to.
    term: u64,
    /// None while the group is quiesced.
    next_at: Option<Millis>,
    count: u32,
    /// A follower that has this much is keeping up.
    commit_at_last: u64,
    absent: Vec<ReplicaId>,
}

impl Heartbeats {
    pub(super) fn deadline(&self) -> Option<Millis> {
        self.next_at
    }

    pub(super) fn is_quiesced(&self) -> bool {
        self.next_at.is_none()
    }

    pub(super) fn is_absent(&self, replica: ReplicaId) -> bool {
        self.absent.contains(&replica)
    }

    pub(super) fn heard_from(&mut self, replica: ReplicaId) {
        self.absent.retain(|&absent| absent != replica);
    }
}

impl<M: Machine> Group<M> {
    pub(super) fn beat(&mut self, turn: &mut Turn) {
        let (term, committed) = (self.raft.raft.term, self.raft.raft.raft_log.committed);
        let is_stalled = !self.is_alone() && self.syncs.has_run_for(LEADER_STALL, turn.now);
        if self.leads()
            && (is_stalled || !self.reaches_majority(&self.members().voters, &turn.peers))
        {
            self.resign(turn);
        }
        if !self.leads() {
            if !std::mem::take(&mut self.heartbeats).is_quiesced() {
                self.election.request_leader();
            }
            return;
        }
        if self.raft.raft.prs().iter().len() == 1 {
            self.heartbeats = Heartbeats::default();
            return;
        }
        if self.heartbeats.term != term {
            self.heartbeats = Heartbeats { term, ..Heartbeats::default() };
        }
        if self.heartbeats.is_quiesced() && !self.is_quiet(turn) {
            (self.heartbeats.next_at, self.heartbeats.commit_at_last) =
                (Some(turn.now + BEAT), committed);
        }
        if !is_due(self.heartbeats.next_at, turn.now) {
            return;
        }
        let is_idle = self.heartbeats.commit_at_last == committed && self.is_quiet(turn);
        self.heartbeats.next_at = (!is_idle).then_some(turn.now + BEAT);
        self.heartbeats.commit_at_last = committed;
        self.raft.ping();
        // A follower's node can be live while its driver is stuck.
        self.heartbeats.count = if is_idle { 0 } else { self.heartbeats.count + 1 };
        if !is_idle && self.heartbeats.count.is_multiple_of(BEATS_A_QUORUM_CHECK) {
            let check = Message { msg_type: MessageType::MsgCheckQuorum, ..Message::default() };
            self.raft.raft.step(check).expect("a leader takes this message");
            self.check_leading();
        }
    }

    pub(super) fn is_quiet(&self, turn: &Turn) -> bool {
        let raft = &self.raft.raft;
        let last = raft.raft_log.last_index();
        let has_all = |(&id, progress): (&ReplicaId, &raft::Progress)| {
            id == raft.id
                || !self.is_reachable(id, &turn.peers)
                || progress.matched.min(progress.committed_index) == last
        };
        self.applied.end.index == last
            && raft.prs().iter().all(has_all)
            && !self.requests.is_confirming()
            && !self.handover.is_under_way()
            && self.successor(&turn.peers).is_none()
    }

    pub(super) fn is_keeping_up(&self, replica: ReplicaId, peers: &Peers) -> bool {
        self.is_reachable(replica, peers) && self.has_kept_up(replica)
    }

    fn has_kept_up(&self, replica: ReplicaId) -> bool {
        let committed = self.raft.raft.raft_log.committed;
        let mark =
            if self.heartbeats.is_quiesced() { committed } else { self.heartbeats.commit_at_last };
        self.raft.raft.prs().get(replica).is_some_and(|progress| progress.matched >= mark.max(1))
    }

    /// Of those that the log should have, whether or not they are members yet, or within reach.
    pub(super) fn replicas_behind(&self) -> Vec<(NodeId, Option<u64>)> {
        let raft = &self.raft.raft;
        let wanted = self.current_intent().map_or(&self.members().voters, |intent| &intent.voters);
        let lack = |&id: &ReplicaId| {
            let matched = raft.prs().get(id).map(|progress| progress.matched).filter(|&at| at > 0);
            (node_of(id), matched.map(|at| raft.raft_log.committed.saturating_sub(at)))
        };
        wanted.iter().filter(|&&id| id != raft.id && !self.has_kept_up(id)).map(lack).collect()
    }

    /// Sends the next heartbeat now, if this replica leads that one.
    pub(super) fn beat_for(&mut self, replica: ReplicaId, now: Millis) {
        if self.leads() && self.raft.raft.prs().get(replica).is_some() {
            if self.heartbeats.is_quiesced() {
                self.heartbeats.commit_at_last = self.raft.raft.raft_log.committed;
            }
            self.heartbeats.heard_from(replica);
            self.heartbeats.next_at = Some(now);
        }
    }

    pub(super) fn answer_inquiry(&mut self, from: ReplicaId, rewinds: bool, turn: &mut Turn) {
        self.beat_for(from, turn.now);
        let (term, index) = (self.raft.raft.term, self.raft.raft.raft_log.last_index());
        if rewinds && let Some(progress) = self.raft.raft.mut_prs().get_mut(from) {
            (progress.matched, progress.committed_index) = (0, 0);
            progress.become_probe();
            progress.next_idx = index + 1;
            self.tell(from, Body::Rewound { term, index }, turn);
        }
    }

    pub(super) fn note_absence(&mut self, replica: ReplicaId) {
        if self.raft.raft.prs().get(replica).is_some() && !self.heartbeats.is_absent(replica) {
            self.heartbeats.absent.push(replica);
            self.raft.report_unreachable(replica);
        }
    }

    /// What was on its way to a node that came or went may be lost.
    pub(super) fn greet_arrivals(&mut self, before: &Peers, turn: &Turn) {
        for replica in self.others() {
            match (before.is_live(node_of(replica)), turn.peers.is_live(node_of(replica))) {
                (false, true) => self.beat_for(replica, turn.now),
                (true, false) => self.raft.report_unreachable(replica),
                _ => {}
            }
        }
    }

    /// Gives up the lead with no successor. The next to have work holds an election.
    pub(super) fn resign(&mut self, turn: &mut Turn) {
        self.raft.raft.become_follower(self.raft.raft.term, raft::INVALID_ID);
        self.check_leading();
        for replica in self.others() {
            self.tell(replica, Body::NotLeading, turn);
        }
    }
}
