//! When a replica with no leader stands for election, and when it votes.

use fairtail_log::Millis;
use fairtail_machine::Machine;
use raft::StateRole;

use super::{Group, is_due};
use crate::context::Context;
use crate::election_permits::Urgency;
use crate::peers::{Presence, ReplicaId, node_of};
use crate::state::election::{Election, ElectionPermit};
use crate::state::requests::HOLD_TIMEOUT;

/// If the others cannot elect a leader in this time, a recovering replica votes after all.
/// After twice this it also stands, so one that is not recovering is preferred.
const ABSTENTION: Millis = 3000;
/// A pre-vote needs no disk, so one that takes longer than this is going unanswered.
const PRE_VOTE_PERMIT_TIMEOUT: Millis = 250;
/// Elections that are stuck, as on a hung disk, must not keep all others from starting.
const PERMIT_TIMEOUT: Millis = 5000;

impl<M: Machine> Group<M> {
    /// Whether this is a new replica that has not been sent a snapshot yet.
    pub(super) fn is_blank(&self) -> bool {
        self.members().voters.is_empty()
    }

    fn needs_leader(&self, now: Millis) -> bool {
        let assignment = self.assignment.as_ref();
        self.election.wants_leader
            || !self.held.is_empty()
            || self.is_blank()
            || self.follower.is_recovering()
            || !self.raft.storage().unapplied().is_empty()
            || assignment.is_some_and(|wanted| wanted.is_moving || wanted.is_always_led)
            || is_due(self.leader_deadline(), now)
    }

    pub(super) fn seek_leader(&mut self, context: &mut Context) {
        let now = context.now;
        if self.raft.leader().is_some() || self.has_closed() {
            self.election = Election::default();
            return;
        }
        if self.is_queued_for_upload() || !(self.is_blank() || self.reaches_quorum(&context.peers))
        {
            return self.election.suspend(None);
        }
        if !self.needs_leader(now) {
            return self.election.suspend(self.leader_deadline());
        }
        let is_eager = !self.held.is_empty() && self.is_fit_to_lead(context);
        let is_due = self.election.is_due(self.rank(context), is_eager, now);
        // Raft wants a candidate's log on disk. The end of that work brings another turn.
        if is_due && self.writes.is_idle() && !self.raft.has_ready() {
            self.stand(context);
        }
    }

    fn stand(&mut self, context: &mut Context) {
        let is_recovering = self.follower.is_recovering();
        if !self.raft.is_voter()
            || (is_recovering && !self.election.has_lasted(2 * ABSTENTION, context.now))
        {
            self.inquire_of_all(context);
        } else if context.elections.acquire(self.id(), self.election_urgency()) {
            if is_recovering {
                self.warn_of_early_vote();
            }
            self.election_permit =
                Some(ElectionPermit { since: context.now, is_for_transfer: false });
            self.raft.campaign();
        } else {
            // Held requests may time out meanwhile, and their callers will be back.
            self.election.wants_leader = true;
            return;
        }
        self.election.note_attempt(context.now, &mut context.rng);
    }

    fn election_urgency(&self) -> Urgency {
        let is_always_led = self.assignment.as_ref().is_some_and(|wanted| wanted.is_always_led);
        if self.election.has_recovering_peer {
            // A wait that outlasted that peer's abstention could lose acknowledged writes.
            Urgency::Immediate
        } else if !self.held.is_empty() || self.stop.is_some() || is_always_led {
            Urgency::High
        } else {
            Urgency::Normal
        }
    }

    pub(crate) fn holds_election_permit(&self) -> bool {
        self.election_permit.is_some()
    }

    pub(super) fn election_permit_expiry(&self) -> Option<Millis> {
        let is_pre_vote = self.raft.role() == StateRole::PreCandidate;
        let timeout = if is_pre_vote { PRE_VOTE_PERMIT_TIMEOUT } else { PERMIT_TIMEOUT };
        self.election_permit.map(|permit| permit.since + timeout)
    }

    /// Gives the permit up once its election is over, or has taken too long.
    pub(super) fn update_election_permit(&mut self, now: Millis) {
        let Some(permit) = self.election_permit else { return };
        let is_running = if permit.is_for_transfer {
            self.transfer.is_under_way() || self.raft.leader().is_none()
        } else {
            self.raft.role() != StateRole::Follower && !self.is_ready_leader()
        };
        if !is_running || self.has_closed() || is_due(self.election_permit_expiry(), now) {
            self.election_permit = None;
        }
    }

    /// Whether a request is worth holding until this replica has tried to become the leader.
    pub(super) fn is_fit_to_lead(&self, context: &Context) -> bool {
        let voters = &self.members().voters;
        let is_leaving = context.peers.is(self.config.node, Presence::Stopping)
            && voters.iter().any(|&voter| context.peers.is(node_of(voter), Presence::Serving));
        let is_assigned =
            self.assignment.as_ref().is_none_or(|wanted| wanted.voters.contains(&self.replica()));
        let is_stalled = self.writes.has_run_for(HOLD_TIMEOUT, context.now);
        self.is_sole_voter()
            || (voters.contains(&self.replica()) && is_assigned && !is_leaving && !is_stalled)
    }

    /// Whether the log has no leader, and this replica would be the first to stand.
    pub(super) fn would_stand_first(&self, context: &Context) -> bool {
        self.raft.leader().is_none() && self.rank(context) == 0
    }

    /// How many replicas should stand before this one.
    fn rank(&self, context: &Context) -> u64 {
        let voters = &self.members().voters;
        if !self.is_fit_to_lead(context) {
            return 2 * voters.len() as u64;
        }
        let preferred = self.assignment.as_ref().and_then(|wanted| wanted.leader);
        let order = |id: ReplicaId| (Some(node_of(id)) != preferred, node_of(id));
        let is_ahead = |&&id: &&ReplicaId| {
            order(id) < order(self.replica()) && self.is_reachable(id, &context.peers)
        };
        voters.iter().filter(is_ahead).count() as u64
    }

    /// Returns whether Raft is to see the request for a vote.
    pub(super) fn consider_candidate(&mut self, candidate: ReplicaId, context: &Context) -> bool {
        self.forget_leader(candidate);
        if self.raft.is_leader() {
            self.heartbeat_now(candidate, context.now);
        } else if self.raft.leader().is_none() || self.members().voters.contains(&candidate) {
            // The candidate may lack records, and then another replica must stand.
            self.check_for_leader(context.now);
        }
        if self.follower.is_recovering() {
            let must_vote = self.election.has_lasted(ABSTENTION, context.now);
            if must_vote {
                self.warn_of_early_vote();
            }
            return must_vote;
        }
        if self.raft.leader().is_none() {
            self.election.defer_to_candidate(self.rank(context), context.now);
        }
        true
    }

    fn warn_of_early_vote(&self) {
        tracing::warn!(
            log = %self.id(),
            "voting after a power cut, since no majority can form otherwise: writes that were not synced may be lost"
        );
    }
}
