//! A follower's watch on its leader, and its way back after it may have lost part of its log.
//!
//! A *recovering* replica may lack records that it acknowledged, so its vote could elect a leader
//! that lacks them too. It has the leader forget those acknowledgements, and stays out of
//! elections until it has all that the leader had then.

use fairtail_log::Millis;
use raft::eraftpb::{Message, MessageType};

use super::{Group, earliest, is_due};
use crate::driver::Turn;
use crate::message::Body;
use crate::syncs::PendingSync;
use crate::{Machine, ReplicaId};

const INQUIRE_INTERVAL: Millis = 600;
/// A leader that owes a heartbeat and is silent this long is given up.
const HEARTBEAT_TIMEOUT: Millis = 1500;

pub(super) struct Following {
    /// None while the group is quiesced.
    heard_at: Option<Millis>,
    inquire_at: Option<Millis>,
    recovering: Option<Recovering>,
    has_greeted: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Recovering {
    Unheard,
    /// It ends when this index is applied.
    Rewound {
        term: u64,
        index: u64,
    },
}

impl Following {
    pub(super) fn new(is_recovering: bool) -> Self {
        let recovering = is_recovering.then_some(Recovering::Unheard);
        Self { heard_at: None, inquire_at: None, recovering, has_greeted: false }
    }

    pub(super) fn is_recovering(&self) -> bool {
        self.recovering.is_some()
    }

    pub(super) fn heard(&mut self, now: Millis, is_quiesce: bool) {
        self.heard_at = (!is_quiesce).then_some(now);
        if self.recovering != Some(Recovering::Unheard) {
            self.inquire_at = self.heard_at.map(|at| at + INQUIRE_INTERVAL);
        }
    }

    /// Expects heartbeats again, to find out whether the leader is still there.
    pub(super) fn unquiesce(&mut self, now: Millis) {
        if self.heard_at.is_none() {
            (self.heard_at, self.inquire_at) = (Some(now), Some(now));
        }
    }

    pub(super) fn deadline(&self) -> Option<Millis> {
        earliest([self.inquire_at, self.heard_at.map(|at| at + HEARTBEAT_TIMEOUT)])
    }
}

impl<M: Machine> Group<M> {
    pub(super) fn follow(&mut self, turn: &mut Turn) {
        if !std::mem::replace(&mut self.following.has_greeted, true) {
            self.inquire_of_all(turn);
        }
        self.check_recovered();
        let silent_until = self.following.heard_at.map(|at| at + HEARTBEAT_TIMEOUT);
        if let Some(leader) = self.leader().filter(|_| is_due(silent_until, turn.now)) {
            self.forget_leader(leader);
        }
        let Some(leader) = self.leader().filter(|_| !self.leads() && !self.has_closed()) else {
            (self.following.heard_at, self.following.inquire_at) = (None, None);
            return;
        };
        let is_unheard = self.following.recovering == Some(Recovering::Unheard);
        if self.following.inquire_at.map_or(is_unheard, |at| at <= turn.now) {
            let goes_on = is_unheard || self.following.heard_at.is_some();
            self.following.inquire_at = goes_on.then_some(turn.now + INQUIRE_INTERVAL);
            self.tell(leader, Body::Inquire { rewinds: is_unheard }, turn);
        }
    }

    pub(super) fn inquire_of_all(&self, turn: &mut Turn) {
        let rewinds = self.following.recovering == Some(Recovering::Unheard);
        let mut others = self.others();
        if self.members().voters.is_empty() {
            others.extend(self.intent.iter().flat_map(|intent| &intent.hosted));
        }
        for replica in others.into_iter().filter(|&id| id != self.replica()) {
            self.tell(replica, Body::Inquire { rewinds }, turn);
        }
    }

    /// A log that was busy elects another leader. An idle one waits until it needs one.
    pub(super) fn forget_leader(&mut self, leader: ReplicaId) {
        if self.leader() == Some(leader) && !self.leads() {
            self.raft.raft.leader_id = raft::INVALID_ID;
            if self.following.heard_at.take().is_some() {
                self.election.request_leader();
            }
        }
    }

    /// A heartbeat's commit is what the leader takes this replica to have.
    pub(super) fn check_commit(&mut self, commit: &mut u64) {
        let log = &self.raft.raft.raft_log;
        if *commit > log.last_index() && !self.following.is_recovering() {
            tracing::warn!(log = %self.id(), "records that this replica acknowledged are missing");
            (self.following.recovering, self.following.inquire_at) =
                (Some(Recovering::Unheard), None);
        }
        if *commit > log.last_index() {
            *commit = log.committed;
        }
    }

    /// Whether the leader has other records where this replica has committed ones. That follows
    /// from an election in which a recovering replica had to vote, and Raft would not notice.
    pub(super) fn has_forked_from(&self, append: &Message) -> bool {
        let differs = |(index, term)| {
            index <= self.applied.end.index
                && self.log().term(index).is_some_and(|ours| ours != term)
        };
        let entries = append.entries.iter().map(|entry| (entry.index, entry.term));
        append.msg_type == MessageType::MsgAppend
            && append.term >= self.raft.raft.term
            && entries.chain([(append.index, append.log_term)]).any(differs)
    }

    /// Asks after the leader, or seeks one if none is known.
    pub(super) fn check_for_leader(&mut self, now: Millis) {
        if self.leader().is_some() {
            self.following.unquiesce(now)
        } else {
            self.election.request_leader()
        }
    }

    pub(super) fn rewound(&mut self, term: u64, index: u64) {
        if term >= self.raft.raft.term && self.following.recovering == Some(Recovering::Unheard) {
            self.following.recovering = Some(Recovering::Rewound { term, index });
        }
    }

    fn check_recovered(&mut self) {
        let is_over = match self.following.recovering {
            None => return,
            Some(_) if self.leads() || self.is_alone() => true,
            Some(Recovering::Unheard) => false,
            Some(Recovering::Rewound { term, index }) => {
                if term < self.raft.raft.term {
                    self.following.recovering = Some(Recovering::Unheard);
                }
                index <= self.applied.end.index
            }
        };
        if is_over {
            self.following.recovering = None;
            self.vote.power_cuts = self.host.power_cuts;
            self.syncs.add(PendingSync { entries: true, vote: true, ..PendingSync::default() });
        }
    }
}
