//! Requests that cannot go to the machine yet.

use std::collections::VecDeque;

use fairtail_log::Millis;
use fairtail_machine::{Machine, RequestId};
use raft::ReadState;

/// After this long with no leader, the caller had better try another replica.
pub(crate) const HOLD_TIMEOUT: Millis = 1000;

/// What only a leader's machine can take.
pub(crate) enum LeaderInput<M: Machine> {
    Request(RequestId, M::Request),
    Event(M::Event),
}

impl<M: Machine> LeaderInput<M> {
    pub(crate) fn id(&self) -> Option<RequestId> {
        match self {
            Self::Request(id, _) => Some(*id),
            Self::Event(_) => None,
        }
    }

    pub(crate) fn needs_read_index(&self) -> bool {
        matches!(self, Self::Request(_, request) if M::needs_read_index(request))
    }
}

/// Requests that wait for a leader, for the end of a transfer, or for the disk.
pub(crate) struct HeldRequests<R> {
    requests: VecDeque<R>,
    deadline: Option<Millis>,
}

impl<R> HeldRequests<R> {
    pub(crate) fn new() -> Self {
        Self { requests: VecDeque::new(), deadline: None }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub(crate) fn deadline(&self) -> Option<Millis> {
        self.deadline
    }

    pub(crate) fn push(&mut self, request: R) {
        self.requests.push_back(request);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &R> {
        self.requests.iter()
    }

    pub(crate) fn take_all(&mut self) -> VecDeque<R> {
        self.deadline = None;
        std::mem::take(&mut self.requests)
    }

    /// Starts the timeout, unless it is running, and returns whether it has passed.
    pub(crate) fn has_timed_out(&mut self, now: Millis) -> bool {
        *self.deadline.get_or_insert(now + HOLD_TIMEOUT) <= now
    }

    pub(crate) fn cancel_timeout(&mut self) {
        self.deadline = None;
    }
}

/// Reads that wait for a ReadIndex round, in which a majority confirms the leader.
pub(crate) struct PendingReads<R> {
    /// The reads that came before the running round began.
    in_round: Vec<R>,
    for_next_round: Vec<R>,
    round: u64,
    /// Set once the round is confirmed: the commit index that its reads must see applied.
    read_index: Option<u64>,
}

impl<R> PendingReads<R> {
    pub(crate) fn new() -> Self {
        Self { in_round: Vec::new(), for_next_round: Vec::new(), round: 0, read_index: None }
    }

    pub(crate) fn is_round_running(&self) -> bool {
        !self.in_round.is_empty()
    }

    pub(crate) fn push(&mut self, request: R) {
        self.for_next_round.push(request);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &R> {
        self.in_round.iter().chain(&self.for_next_round)
    }

    /// Returns the context for Raft's request, if a round should begin.
    pub(crate) fn begin_round(&mut self) -> Option<Vec<u8>> {
        if self.is_round_running() || self.for_next_round.is_empty() {
            return None;
        }
        std::mem::swap(&mut self.in_round, &mut self.for_next_round);
        self.round += 1;
        Some(self.round.to_be_bytes().into())
    }

    pub(crate) fn note_confirmed(&mut self, confirmed: &[ReadState]) {
        let round = self.round.to_be_bytes();
        if let Some(state) = confirmed.iter().find(|state| state.request_ctx == round) {
            self.read_index = Some(state.index);
        }
    }

    /// A quorum can commit records before the leader has applied them, and a follower may have
    /// shown those to a client already. So confirmed reads also wait for `applied`.
    pub(crate) fn take_ready(&mut self, applied: u64) -> Vec<R> {
        match self.read_index.take_if(|index| *index <= applied) {
            Some(_) => std::mem::take(&mut self.in_round),
            None => Vec::new(),
        }
    }

    /// Gives all reads back. A late answer to the running round will confirm nothing.
    pub(crate) fn abandon(&mut self) -> impl Iterator<Item = R> {
        self.read_index = None;
        self.round += 1;
        self.in_round.drain(..).chain(self.for_next_round.drain(..))
    }
}
