//! Requests that cannot go to the machine at once: those that wait for a leader, and reads that
//! wait for a majority to confirm this one.

use std::collections::{BTreeSet, VecDeque};

use fairtail_log::Millis;
use fairtail_machine::RequestId;
use raft::ReadState;

use super::Group;
use crate::driver::Turn;
use crate::{Error, Machine, Presence, node_of};

/// After this long with no leader, the asker had better try another replica.
const MAX_HOLD: Millis = 1000;

/// What only a leader's machine can take.
pub(crate) enum Incoming<M: Machine> {
    Request(RequestId, M::Request),
    Event(M::Event),
}

pub(super) struct Waiting<R> {
    held: VecDeque<R>,
    held_until: Option<Millis>,
    /// Reads that came before the round of heartbeats under way, and those that came since.
    confirming: Vec<R>,
    unconfirmed: Vec<R>,
    /// Set once that round is confirmed: the commit index that its reads must see applied.
    read_index: Option<u64>,
    rounds: u64,
    /// The waiting requests whose callers have gone.
    cancelled: BTreeSet<RequestId>,
}

impl<R> Default for Waiting<R> {
    fn default() -> Self {
        Self {
            held: VecDeque::new(),
            held_until: None,
            confirming: Vec::new(),
            unconfirmed: Vec::new(),
            read_index: None,
            rounds: 0,
            cancelled: BTreeSet::new(),
        }
    }
}

impl<R> Waiting<R> {
    pub(super) fn has_held(&self) -> bool {
        !self.held.is_empty()
    }

    pub(super) fn is_confirming(&self) -> bool {
        !self.confirming.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Millis> {
        self.held_until
    }
}

impl<M: Machine> Group<M> {
    fn is_stopping(&self) -> bool {
        self.stop.is_some() || self.is_quorum_leaving
    }

    fn takes_requests(&self) -> bool {
        self.is_serving() && !self.handover.is_under_way() && !self.is_stopping()
    }

    pub(crate) fn request(&mut self, request: Incoming<M>, turn: &Turn) {
        let is_read = matches!(&request, Incoming::Request(_, request) if M::is_read(request));
        if !self.takes_requests() || self.requests.has_held() {
            self.requests.held.push_back(request);
        } else if is_read && !self.is_alone() {
            self.requests.unconfirmed.push(request);
        } else {
            self.deliver(request, turn);
        }
    }

    fn deliver(&mut self, incoming: Incoming<M>, turn: &Turn) {
        if !self.is_serving() {
            return self.requests.held.push_back(incoming);
        }
        if let Incoming::Request(id, _) = incoming
            && self.requests.cancelled.remove(&id)
        {
            return self.applied.machine.effects().fail(id, Error::Interrupted);
        }
        self.as_leader(turn, |machine, leader| match incoming {
            Incoming::Request(id, request) => machine.request(id, request, leader),
            Incoming::Event(event) => machine.handle(event, leader),
        });
    }

    /// The caller of a request has gone.
    pub(crate) fn cancel(&mut self, id: RequestId, now: Millis) {
        let is_it = |incoming: &Incoming<M>| matches!(incoming, Incoming::Request(other, _) if *other == id);
        // A read that waits for its ReadIndex round would go on to wait in the machine.
        let Waiting { held, confirming, unconfirmed, cancelled, .. } = &mut self.requests;
        if held.iter().chain(&*confirming).chain(&*unconfirmed).any(is_it) {
            cancelled.insert(id);
        } else {
            self.applied.machine.cancel(id, now);
        }
    }

    /// Whether a request is worth keeping until this replica has tried to become the leader.
    pub(super) fn would_lead(&self, turn: &Turn) -> bool {
        let (me, voters) = (self.replica(), &self.members().voters);
        let is_relieved = turn.peers.is(self.host.node, Presence::Stopping)
            && voters.iter().any(|&voter| turn.peers.is(node_of(voter), Presence::Serving));
        let is_wanted = self.intent.as_ref().is_none_or(|intent| intent.voters.contains(&me));
        let is_stalled = self.syncs.has_run_for(MAX_HOLD, turn.now);
        self.is_alone() || (voters.contains(&me) && is_wanted && !is_relieved && !is_stalled)
    }

    pub(super) fn release_requests(&mut self, turn: &mut Turn) {
        if self.requests.has_held() {
            self.release_held(turn);
        }
        let Waiting { confirming, unconfirmed, rounds, .. } = &mut self.requests;
        if confirming.is_empty() && !unconfirmed.is_empty() {
            std::mem::swap(confirming, unconfirmed);
            *rounds += 1;
            self.raft.read_index(rounds.to_be_bytes().into());
        }
    }

    fn release_held(&mut self, turn: &mut Turn) {
        if self.takes_requests() {
            self.requests.held_until = None;
            for request in std::mem::take(&mut self.requests.held) {
                self.request(request, turn);
            }
        } else if let Some(leader) = self.leader().filter(|_| !self.leads()) {
            // The asker may have come here because the leader failed it.
            self.following.unquiesce(turn.now);
            self.refuse_held(&Error::NotLeader { leader: Some(node_of(leader)) });
        } else if self.is_stopping() {
            self.refuse_held(&Error::NotLeader { leader: None });
        } else if self.is_alone() || self.is_serving() {
            self.requests.held_until = None;
        } else {
            let has_hope = self.reaches_majority(&self.members().voters, &turn.peers)
                && (self.leads() || self.would_lead(turn));
            let until = *self.requests.held_until.get_or_insert(turn.now + MAX_HOLD);
            if !has_hope || until <= turn.now {
                self.refuse_held(&Error::NotLeader { leader: None });
            }
        }
    }

    pub(super) fn refuse_held(&mut self, cause: &Error) {
        self.requests.held_until = None;
        for request in std::mem::take(&mut self.requests.held) {
            if let Incoming::Request(id, _) = request {
                self.requests.cancelled.remove(&id);
                self.applied.machine.effects().fail(id, cause.clone());
            }
        }
    }

    /// A quorum can commit records before this replica has synced and applied them, and a
    /// follower may have shown those to a client already. So the reads wait for them.
    pub(super) fn serve_confirmed(&mut self, confirmed: &[ReadState], turn: &Turn) {
        let Waiting { read_index, rounds, .. } = &mut self.requests;
        if let Some(round) =
            confirmed.iter().find(|state| state.request_ctx == rounds.to_be_bytes())
        {
            *read_index = Some(round.index);
        }
        if read_index.take_if(|index| *index <= self.applied.end.index).is_none() {
            return;
        }
        for request in std::mem::take(&mut self.requests.confirming) {
            self.deliver(request, turn);
        }
    }

    /// This replica no longer leads. Its unconfirmed reads have had no effect, and can be retried.
    pub(super) fn hold_unconfirmed(&mut self) {
        let Waiting { held, confirming, unconfirmed, read_index, rounds, .. } = &mut self.requests;
        // A late answer to the round under way confirms nothing.
        (*read_index, *rounds) = (None, *rounds + 1);
        held.extend(confirming.drain(..).chain(unconfirmed.drain(..)));
    }
}
