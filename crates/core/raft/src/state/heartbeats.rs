//! A leader's heartbeat timer, for one term.

use fairtail_log::Millis;

use crate::peers::ReplicaId;

pub(crate) const HEARTBEAT_INTERVAL: Millis = 200;
const HEARTBEATS_PER_QUORUM_CHECK: u32 = 8;

#[derive(Default)]
pub(crate) struct Heartbeats {
    term: u64,
    /// None while the group is quiesced.
    next_at: Option<Millis>,
    /// How many have been sent since the group was last quiesced.
    count: u32,
    commit_at_last_heartbeat: u64,
    /// The members whose nodes have answered that they are not running.
    absent: Vec<ReplicaId>,
}

impl Heartbeats {
    pub(crate) fn enter_term(&mut self, term: u64) {
        if self.term != term {
            *self = Self { term, ..Self::default() };
        }
    }

    pub(crate) fn deadline(&self) -> Option<Millis> {
        self.next_at
    }

    pub(crate) fn is_quiesced(&self) -> bool {
        self.next_at.is_none()
    }

    /// Brings the next heartbeat to `at`, and ends quiescence.
    pub(crate) fn schedule(&mut self, at: Millis, committed: u64) {
        if self.is_quiesced() {
            self.commit_at_last_heartbeat = committed;
        }
        self.next_at = Some(at);
    }

    /// Notes a round of heartbeats, and returns whether a quorum check is due. The round is the
    /// last if the log `is_quiet` and has committed nothing since the round before.
    pub(crate) fn note_sent(&mut self, committed: u64, is_quiet: bool, now: Millis) -> bool {
        let quiesces = is_quiet && self.commit_at_last_heartbeat == committed;
        self.next_at = (!quiesces).then_some(now + HEARTBEAT_INTERVAL);
        self.commit_at_last_heartbeat = committed;
        self.count = if quiesces { 0 } else { self.count + 1 };
        !quiesces && self.count.is_multiple_of(HEARTBEATS_PER_QUORUM_CHECK)
    }

    /// A follower that has this index is keeping up.
    pub(crate) fn expected_match(&self, committed: u64) -> u64 {
        if self.is_quiesced() { committed } else { self.commit_at_last_heartbeat }.max(1)
    }

    pub(crate) fn is_absent(&self, replica: ReplicaId) -> bool {
        self.absent.contains(&replica)
    }

    pub(crate) fn note_absent(&mut self, replica: ReplicaId) {
        self.absent.push(replica);
    }

    pub(crate) fn heard_from(&mut self, replica: ReplicaId) {
        self.absent.retain(|&absent| absent != replica);
    }
}
