//! The timers of a replica that knows no leader.

use fairtail_log::Millis;

/// Replicas stand one after another, this far apart, so that votes seldom split.
const STAGGER: Millis = 40;
const FIRST_RETRY: Millis = 80;
const MAX_RETRY: Millis = 800;
/// The time for a candidate to win and be heard from, if its disk is as quick as the voter's.
const WAIT_AFTER_VOTING: Millis = 400;
/// Each vote that elected no one doubles a further wait, in case another replica's disk is slow.
const FIRST_BACKOFF: Millis = 200;
const MAX_BACKOFF: Millis = 6400;

/// Reset whenever a leader is known.
#[derive(Default)]
pub(crate) struct Election {
    /// The log was busy, or another replica has asked for a leader.
    pub wants_leader: bool,
    /// A recovering replica will soon have to vote, unless the others elect a leader first.
    pub has_recovering_peer: bool,
    campaign: Option<Campaign>,
    /// Standing before this would spoil an election in which this replica has voted.
    not_before: Option<Millis>,
    votes_cast: u32,
    wake_at: Option<Millis>,
}

#[derive(Clone, Copy)]
struct Campaign {
    since: Millis,
    next_attempt_at: Millis,
    attempts: u32,
}

impl Election {
    pub(crate) fn deadline(&self) -> Option<Millis> {
        self.wake_at
    }

    pub(crate) fn has_lasted(&self, time: Millis, now: Millis) -> bool {
        self.campaign.is_some_and(|campaign| campaign.since + time <= now)
    }

    /// No leader is needed, or none can be elected, at least until `wake_at`.
    pub(crate) fn suspend(&mut self, wake_at: Option<Millis>) {
        self.campaign = None;
        self.wake_at = wake_at;
    }

    /// Whether it is time to stand. `rank` replicas should stand before this one, unless it is
    /// `eager` because a client is waiting here.
    pub(crate) fn is_due(&mut self, rank: u64, is_eager: bool, now: Millis) -> bool {
        let first = Campaign { since: now, next_attempt_at: now + STAGGER * rank, attempts: 0 };
        let campaign = self.campaign.get_or_insert(first);
        if is_eager && campaign.attempts == 0 {
            campaign.next_attempt_at = now;
        }
        let not_before = self.not_before.map_or(0, |at| at + STAGGER * rank);
        self.wake_at = Some(campaign.next_attempt_at.max(not_before)).filter(|&at| at > now);
        self.wake_at.is_none()
    }

    pub(crate) fn note_attempt(&mut self, now: Millis, rng: &mut fastrand::Rng) {
        let Some(campaign) = &mut self.campaign else { return };
        let pause = (FIRST_RETRY << campaign.attempts.min(4)).min(MAX_RETRY);
        campaign.next_attempt_at = now + rng.u64(pause..2 * pause);
        campaign.attempts += 1;
        self.wake_at = Some(campaign.next_attempt_at);
    }

    /// Gives another candidate time for one attempt.
    pub(crate) fn defer_to_candidate(&mut self, rank: u64, now: Millis) {
        let next_attempt_at = now + FIRST_RETRY + STAGGER * rank;
        self.campaign.get_or_insert(Campaign { since: now, next_attempt_at, attempts: 1 });
    }

    /// Starts the wait for the outcome of a vote. Only now, when the vote is durable, does any
    /// other replica hear of it. `took` is the time to save it, and the others may be as slow.
    pub(crate) fn note_vote_saved(
        &mut self,
        is_candidate: bool,
        took: Millis,
        now: Millis,
        rng: &mut fastrand::Rng,
    ) {
        let usual =
            if is_candidate { rng.u64(FIRST_RETRY..2 * FIRST_RETRY) } else { WAIT_AFTER_VOTING };
        let backoff = (FIRST_BACKOFF << self.votes_cast.min(8)) - FIRST_BACKOFF;
        self.not_before = Some(now + usual + (backoff + 2 * took).min(MAX_BACKOFF));
        self.votes_cast += 1;
    }

    pub(crate) fn note_recovering_peer(&mut self, now: Millis) {
        self.has_recovering_peer = true;
        self.not_before = self.not_before.map(|at| at.min(now + WAIT_AFTER_VOTING));
    }
}

/// A group's hold on one of its driver's election permits.
#[derive(Clone, Copy)]
pub(crate) struct ElectionPermit {
    pub since: Millis,
    pub is_for_transfer: bool,
}
