//! What comes from the other replicas. A message reaches Raft only if this replica may act on it.

use fairtail_log::{Damage, Millis};
use fairtail_storage::Error as LogError;
use raft::eraftpb::{Message, MessageType};

use super::Group;
use crate::Machine;
use crate::driver::{Output, Turn};
use crate::message::{Body, PeerMessage};

/// A follower whose sync has taken this long takes no more records until it ends.
const FOLLOWER_STALL: Millis = 2000;

impl<M: Machine> Group<M> {
    pub(crate) fn step(&mut self, message: PeerMessage, turn: &mut Turn) -> Result<(), LogError> {
        let from = message.from;
        if message.to != self.replica() || self.has_closed() {
            turn.outputs.extend(message.bounce().map(|absent| Output::Send(self.id(), absent)));
            return Ok(());
        }
        match message.body {
            Body::Raft(raft) if self.has_forked_from(&raft) => {
                return Err(self
                    .damaged(Damage::Invalid("its records are not those of the other replicas")));
            }
            Body::Raft(raft) => self.step_raft(*raft, false, turn),
            Body::Quiesce(raft) => self.step_raft(*raft, true, turn),
            Body::Inquire { rewinds } if self.leads() => self.answer_inquiry(from, rewinds, turn),
            Body::Inquire { rewinds } => {
                // The sound replicas must elect a leader before the recovering one has to vote.
                if rewinds {
                    self.check_for_leader(turn.now);
                }
                self.tell(from, Body::NotLeading, turn);
            }
            Body::Rewound { term, index } => self.rewound(term, index),
            Body::Absent if self.leads() => self.note_absence(from),
            Body::Absent | Body::NotLeading => self.forget_leader(from),
            Body::Upload { index } => {
                self.is_quorum_leaving = self.loses_quorum_to_a_stop(&turn.peers);
                self.applied.maintenance.hurry(index);
            }
        }
        Ok(())
    }

    fn step_raft(&mut self, mut message: Message, is_quiesce: bool, turn: &mut Turn) {
        use MessageType::*;
        let (from, term, kind) = (message.from, message.term, message.msg_type);
        let last_index = self.raft.raft.raft_log.last_index();
        let is_current = term >= self.raft.raft.term;
        let is_admitted = match kind {
            MsgRequestPreVote | MsgRequestVote => self.consider_candidate(from, turn),
            MsgTimeoutNow => !self.following.is_recovering() && !self.is_alone(),
            MsgAppendResponse if term == self.raft.raft.term => message.index <= last_index,
            // What cannot be synced would pile up in memory.
            MsgAppend if self.syncs.has_run_for(FOLLOWER_STALL, turn.now) => {
                message.entries.is_empty() && message.log_term > 0
            }
            // Raft takes the term of an index that it lacks to be zero.
            MsgAppend => message.log_term > 0 || message.index == 0,
            MsgHeartbeat if is_current => {
                self.check_commit(&mut message.commit);
                true
            }
            _ => true,
        };
        self.heartbeats.heard_from(from);
        if is_admitted && let Err(error) = self.raft.step(message) {
            tracing::debug!(log = %self.id(), %error, "ignoring a peer's message");
        }
        if kind == MsgRequestVote && (term, from) == (self.raft.raft.term, self.raft.raft.vote) {
            self.election.voted(turn.now);
        }
        if is_current && matches!(kind, MsgAppend | MsgHeartbeat | MsgSnapshot) {
            self.following.heard(turn.now, is_quiesce);
        }
        self.check_leading();
    }
}
