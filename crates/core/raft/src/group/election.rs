//! When a replica with no leader stands for election, and when it votes.

use fairtail_log::Millis;

use super::{Group, is_due};
use crate::driver::Turn;
use crate::{Machine, ReplicaId, node_of};

/// Replicas stand one after another, this far apart, so that votes seldom split.
const STAGGER: Millis = 40;
const FIRST_RETRY: Millis = 80;
const MAX_BACKOFF: Millis = 800;
/// The time for a candidate to win and be heard from, which takes three syncs in a row.
const AFTER_VOTING: Millis = 400;
/// If the others cannot elect a leader in this time, a recovering replica votes after all.
/// After twice this it also stands, so one that is not recovering is preferred.
const ABSTENTION: Millis = 3000;

#[derive(Default)]
pub(super) struct Election {
    /// The log was busy, or another replica wants a leader.
    wants_leader: bool,
    search: Option<Search>,
    wake_at: Option<Millis>,
    not_before: Option<Millis>,
}

#[derive(Clone, Copy)]
struct Search {
    since: Millis,
    next_at: Millis,
    attempts: u32,
}

impl Election {
    pub(super) fn request_leader(&mut self) {
        self.wants_leader = true;
    }

    /// To stand now would depose the winner, and leave its first writes in doubt.
    pub(super) fn voted(&mut self, now: Millis) {
        self.not_before = Some(now + AFTER_VOTING);
    }

    pub(super) fn deadline(&self) -> Option<Millis> {
        self.wake_at
    }

    fn has_lasted(&self, time: Millis, now: Millis) -> bool {
        is_due(self.search.map(|search| search.since + time), now)
    }
}

impl<M: Machine> Group<M> {
    fn is_blank(&self) -> bool {
        self.members().voters.is_empty()
    }

    fn needs_leader(&self, now: Millis) -> bool {
        self.election.wants_leader
            || self.requests.has_held()
            || self.is_blank()
            || self.following.is_recovering()
            || !self.raft.store().unapplied.is_empty()
            || self.intent.as_ref().is_some_and(|intent| intent.is_moving || intent.is_always_led)
            || is_due(self.leader_deadline(), now)
    }

    pub(super) fn seek_leader(&mut self, turn: &mut Turn) {
        let now = turn.now;
        if self.leader().is_some() || self.has_closed() {
            self.election = Election::default();
            return;
        }
        let has_hope = !self.is_queued_for_upload()
            && (self.is_blank() || self.reaches_majority(&self.members().voters, &turn.peers));
        if !has_hope || !self.needs_leader(now) {
            self.election.search = None;
            self.election.wake_at = has_hope.then(|| self.leader_deadline()).flatten();
            return;
        }
        let mut search = self.election.search.unwrap_or_else(|| Search {
            since: now,
            next_at: now + STAGGER * self.rank(turn),
            attempts: 0,
        });
        if search.attempts == 0 && self.requests.has_held() && self.would_lead(turn) {
            search.next_at = now;
        }
        if let Some(not_before) = self.election.not_before {
            search.next_at = search.next_at.max(not_before + STAGGER * self.rank(turn));
        }
        // Raft wants a candidate's log on disk. The end of that work brings another turn.
        let is_busy = !self.syncs.is_idle() || self.raft.has_ready();
        if search.next_at <= now && !is_busy {
            let pause = (FIRST_RETRY << search.attempts.min(4)).min(MAX_BACKOFF);
            search.next_at = now + turn.rng.u64(pause..2 * pause);
            search.attempts += 1;
            self.stand(turn);
        }
        self.election.search = Some(search);
        self.election.wake_at = Some(search.next_at).filter(|&at| at > now);
    }

    /// Whether the log has no leader, and this replica would be the first to stand.
    pub(super) fn would_stand_first(&self, turn: &Turn) -> bool {
        self.leader().is_none() && self.rank(turn) == 0
    }

    /// How many replicas should stand before this one.
    fn rank(&self, turn: &Turn) -> u64 {
        let voters = &self.members().voters;
        if !self.would_lead(turn) {
            return 2 * voters.len() as u64;
        }
        let preferred = self.intent.as_ref().and_then(|intent| intent.leader);
        let order = |id: ReplicaId| (Some(node_of(id)) != preferred, node_of(id));
        let is_ahead = |&&id: &&ReplicaId| {
            order(id) < order(self.replica()) && self.is_reachable(id, &turn.peers)
        };
        voters.iter().filter(is_ahead).count() as u64
    }

    fn stand(&mut self, turn: &mut Turn) {
        let is_recovering = self.following.is_recovering();
        if !self.raft.raft.promotable()
            || (is_recovering && !self.election.has_lasted(2 * ABSTENTION, turn.now))
        {
            return self.inquire_of_all(turn);
        }
        if is_recovering {
            self.warn_of_early_vote();
        }
        self.raft.campaign().expect("a voter may campaign");
    }

    /// Returns whether Raft is to see the request for a vote.
    pub(super) fn consider_candidate(&mut self, candidate: ReplicaId, turn: &Turn) -> bool {
        self.forget_leader(candidate);
        if self.leads() {
            self.beat_for(candidate, turn.now);
        } else if self.leader().is_none() || self.members().voters.contains(&candidate) {
            // The candidate may lack records, and then another must stand.
            self.check_for_leader(turn.now);
        }
        if self.following.is_recovering() {
            let gives_in = self.election.has_lasted(ABSTENTION, turn.now);
            return gives_in.then(|| self.warn_of_early_vote()).is_some();
        }
        if self.leader().is_none() {
            let (since, next_at) = (turn.now, turn.now + FIRST_RETRY + STAGGER * self.rank(turn));
            self.election.search.get_or_insert(Search { since, next_at, attempts: 1 });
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
