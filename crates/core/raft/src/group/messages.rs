//! Messages to and from the other replicas. One reaches Raft only if this replica may act on it.

use fairtail_log::{Damage, Millis};
use fairtail_machine::Machine;
use raft::eraftpb::{Message, MessageType};

use super::Group;
use crate::context::Context;
use crate::job::DiskError;
use crate::message::{Body, PeerMessage};
use crate::output::Output;

/// A follower whose write has taken this long takes no more records until it ends.
const FOLLOWER_STALL_TIMEOUT: Millis = 2000;
/// How many later messages are searched for one that makes a message needless.
const MAX_LOOK_AHEAD: usize = 8;

impl<M: Machine> Group<M> {
    pub(crate) fn step(
        &mut self,
        message: PeerMessage,
        context: &mut Context,
    ) -> Result<(), DiskError> {
        let from = message.from;
        if message.to != self.replica() || self.has_closed() {
            context
                .outputs
                .extend(message.absent_reply().map(|absent| Output::Send(self.id(), absent)));
            return Ok(());
        }
        match message.body {
            Body::Raft(raft) if self.has_forked_from(&raft) => {
                let damage = Damage::Invalid("its records are not those of the other replicas");
                return Err(self.damaged(damage));
            }
            Body::Raft(raft) => self.step_raft(*raft, false, context),
            Body::Quiesce(raft) => self.step_raft(*raft, true, context),
            Body::FindLeader { resets_progress } if self.raft.is_leader() => {
                self.answer_inquiry(from, resets_progress, context);
            }
            Body::FindLeader { resets_progress } => {
                // The intact replicas must elect a leader before the recovering one has to vote.
                if resets_progress {
                    self.check_for_leader(context.now);
                    self.election.note_recovering_peer(context.now);
                }
                self.send(from, Body::NotLeader, context);
            }
            Body::ProgressReset { term, index } => {
                if term >= self.raft.term() {
                    self.follower.note_progress_reset(term, index);
                }
            }
            Body::Absent if self.raft.is_leader() => self.note_absent(from),
            Body::Absent | Body::NotLeader => self.forget_leader(from),
            Body::Upload { index } => {
                self.is_quorum_leaving = self.loses_quorum_to_a_stop(&context.peers);
                self.applied.maintenance.seal_now_through(index);
            }
            Body::Stored { index } => self.applied.maintenance.note_stored(index),
        }
        Ok(())
    }

    fn step_raft(&mut self, mut message: Message, is_quiesce: bool, context: &Context) {
        use MessageType::*;
        let Message { from, term, msg_type, .. } = message;
        let is_current = term >= self.raft.term();
        let is_admitted = match msg_type {
            MsgRequestPreVote | MsgRequestVote => self.consider_candidate(from, context),
            MsgTimeoutNow => !self.follower.is_recovering() && !self.is_sole_voter(),
            MsgAppendResponse if term == self.raft.term() => {
                message.index <= self.raft.last_index()
            }
            // The records would pile up in memory. The leader sends them again later.
            MsgAppend if self.is_disk_behind(context) => {
                message.entries.is_empty() && message.log_term > 0
            }
            // Raft takes the term of an index that it lacks to be zero.
            MsgAppend => message.log_term > 0 || message.index == 0,
            MsgHeartbeat if is_current => {
                self.clamp_heartbeat_commit(&mut message);
                true
            }
            _ => true,
        };
        self.heartbeats.heard_from(from);
        if is_admitted && let Err(error) = self.raft.step(message) {
            tracing::debug!(log = %self.id(), %error, "ignoring a peer's message");
        }
        if is_current && matches!(msg_type, MsgAppend | MsgHeartbeat | MsgSnapshot) {
            self.follower.heard_from_leader(context.now, is_quiesce);
        }
        self.check_leading();
    }

    fn is_disk_behind(&self, context: &Context) -> bool {
        self.writes.has_run_for(FOLLOWER_STALL_TIMEOUT, context.now)
            || self.is_write_backlog_full(context)
    }

    pub(super) fn send_raft_messages(&mut self, messages: Vec<Message>, context: &mut Context) {
        let mut messages = messages.into_iter();
        while let Some(message) = messages.next() {
            let mut later = messages.as_slice().iter().take(MAX_LOOK_AHEAD);
            if later.any(|later| supersedes(later, &message)) {
                continue;
            }
            // If the snapshot is lost, the follower's next rejection asks for another.
            if message.msg_type == MessageType::MsgSnapshot {
                self.raft.report_snapshot_sent(message.to);
            }
            let is_quiesce =
                message.msg_type == MessageType::MsgHeartbeat && self.heartbeats.is_quiesced();
            let body = if is_quiesce { Body::Quiesce } else { Body::Raft };
            self.send(message.to, body(Box::new(message)), context);
        }
    }
}

/// Whether `later` says all that `message` does.
fn supersedes(later: &Message, message: &Message) -> bool {
    let is_alike =
        (later.to, later.term, later.msg_type) == (message.to, message.term, message.msg_type);
    is_alike
        && match message.msg_type {
            MessageType::MsgAppend => message.entries.is_empty(),
            MessageType::MsgAppendResponse => {
                !message.reject && !later.reject && later.index >= message.index
            }
            _ => false,
        }
}
