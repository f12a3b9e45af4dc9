//! Passes the lead to another replica, with no request left in doubt: new ones are held, those
//! under way are finished, and only then does the successor stand.

use fairtail_log::Millis;

use super::Group;
use crate::driver::Turn;
use crate::{Error, Machine, Peers, Presence, ReplicaId, node_of};

/// For each of the two steps.
const STEP_TIMEOUT: Millis = 400;
/// Nodes learn of a new placement at different moments, and must not pass the lead to and fro.
const MIN_LEADER_TIME: Millis = 300;
const RETRY_AFTER: Millis = 3000;

#[derive(Default)]
pub(super) struct Handover {
    attempt: Option<Attempt>,
    retry_at: Millis,
}

#[derive(Clone, Copy)]
struct Attempt {
    successor: ReplicaId,
    until: Millis,
}

impl Handover {
    pub(super) fn is_under_way(&self) -> bool {
        self.attempt.is_some()
    }

    pub(super) fn deadline(&self) -> Option<Millis> {
        self.attempt.map(|attempt| attempt.until)
    }
}

impl<M: Machine> Group<M> {
    /// The replica that should lead in this one's place, and could now.
    pub(super) fn successor(&self, peers: &Peers) -> Option<ReplicaId> {
        let (me, members, intent) = (self.replica(), self.members(), self.current_intent());
        let is_wanted = |id| intent.is_none_or(|intent| intent.voters.contains(&id));
        let must_go = peers.is(self.host.node, Presence::Stopping)
            || (!is_wanted(me) && intent.is_some_and(|intent| intent.has_its_voters(members)));
        let preferred = intent.and_then(|intent| intent.leader);
        let is_fit = |&id: &ReplicaId| {
            id != me
                && (must_go || Some(node_of(id)) == preferred)
                && (is_wanted(id) || is_wanted(me))
                && peers.is(node_of(id), Presence::Serving)
                && self.is_keeping_up(id, peers)
        };
        let merit = |&id: &ReplicaId| {
            let matched = self.raft.raft.prs().get(id).map(|progress| progress.matched);
            // Among equals, each log of a node takes another.
            (is_wanted(id), Some(node_of(id)) == preferred, matched, id ^ self.id().0)
        };
        members.voters.iter().copied().filter(is_fit).max_by_key(merit)
    }

    pub(super) fn hand_over(&mut self, turn: &mut Turn) {
        let Some(Attempt { successor, until }) = self.handover.attempt.or_else(|| self.begin(turn))
        else {
            return;
        };
        if !self.leads() {
            self.handover.attempt = None;
        } else if self.is_serving() && self.has_finished(successor) {
            self.end_leading(&Error::NotLeader { leader: Some(node_of(successor)) });
            self.raft.transfer_leader(successor);
            self.handover.attempt = Some(Attempt { successor, until: turn.now + STEP_TIMEOUT });
        } else if until <= turn.now {
            self.handover = Handover { attempt: None, retry_at: turn.now + RETRY_AFTER };
            // The successor may yet stand, so this term cannot go on.
            if !self.is_serving() {
                self.resign(turn);
            }
            self.release_requests(turn);
            self.as_leader(turn, |machine, leader| machine.poll(leader));
        }
    }

    fn begin(&mut self, turn: &mut Turn) -> Option<Attempt> {
        let began = self.leader_state.as_ref()?.began;
        let successor = self.successor(&turn.peers)?;
        self.as_leader(turn, |machine, leader| machine.flush(leader));
        let is_stopping = turn.peers.is(self.host.node, Presence::Stopping);
        if is_stopping && self.heartbeats.is_quiesced() && self.is_idle() {
            self.end_leading(&Error::NotLeader { leader: None });
            self.resign(turn);
            return None;
        }
        let not_before = if is_stopping { 0 } else { began + MIN_LEADER_TIME };
        let is_time = turn.now >= not_before.max(self.handover.retry_at);
        let attempt = Attempt { successor, until: turn.now + STEP_TIMEOUT };
        self.handover.attempt = is_time.then_some(attempt);
        self.handover.attempt
    }

    /// The machine has just been polled and flushed, so with no sync running it has proposed all it had.
    fn has_answered_all(&self) -> bool {
        self.applied.end.index == self.raft.raft.raft_log.last_index()
            && !self.syncs.is_running()
            && !self.requests.is_confirming()
    }

    fn is_idle(&self) -> bool {
        self.has_answered_all() && !self.applied.maintenance.has_tail_to_upload()
    }

    fn has_finished(&self, successor: ReplicaId) -> bool {
        let has_all =
            |p: &raft::Progress| p.matched.min(p.committed_index) == self.applied.end.index;
        self.has_answered_all() && self.raft.raft.prs().get(successor).is_some_and(has_all)
    }
}
