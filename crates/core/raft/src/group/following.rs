//! How a follower finds and watches its leader, and how it recovers after losing part of its log.
//!
//! A *recovering* replica may lack records that it acknowledged, so its vote could elect a leader
//! that lacks them too. It has the leader forget those acknowledgements, and stays out of
//! elections until it has all that the leader had then.

use fairtail_log::Millis;
use fairtail_machine::Machine;
use raft::eraftpb::{Message, MessageType};

use super::Group;
use crate::context::Context;
use crate::message::Body;
use crate::peers::ReplicaId;
use crate::state::writes::PendingWrite;

impl<M: Machine> Group<M> {
    pub(super) fn follow(&mut self, context: &mut Context) {
        if self.follower.take_announcement() {
            self.inquire_of_all(context);
        }
        self.check_recovered();
        if let Some(leader) = self.raft.leader()
            && self.follower.has_leader_timed_out(context.now)
        {
            self.forget_leader(leader);
        }
        match self.raft.leader() {
            Some(leader) if !self.raft.is_leader() && !self.has_closed() => {
                if self.follower.take_due_inquiry(context.now) {
                    self.send(leader, self.inquiry(), context);
                }
            }
            _ => self.follower.clear_timers(),
        }
    }

    fn inquiry(&self) -> Body {
        Body::FindLeader { resets_progress: self.follower.needs_progress_reset() }
    }

    pub(super) fn inquire_of_all(&self, context: &mut Context) {
        let mut others = self.other_members();
        if self.is_blank() {
            others.extend(self.assignment.iter().flat_map(|wanted| &wanted.hosted));
        }
        for replica in others.into_iter().filter(|&id| id != self.replica()) {
            self.send(replica, self.inquiry(), context);
        }
    }

    /// A log that was busy then elects another leader. An idle one waits until it needs one.
    pub(super) fn forget_leader(&mut self, leader: ReplicaId) {
        if self.raft.leader() == Some(leader) && !self.raft.is_leader() {
            self.raft.become_leaderless_follower();
            self.election.wants_leader |= self.follower.stop_expecting_heartbeats();
        }
    }

    /// Asks the leader for a heartbeat, or seeks a leader if none is known.
    pub(super) fn check_for_leader(&mut self, now: Millis) {
        if self.raft.leader().is_some() {
            self.follower.unquiesce(now);
        } else {
            self.election.wants_leader = true;
        }
    }

    /// A heartbeat's commit index is never past what this replica has acknowledged. If it is past
    /// the log's end, records have been lost, and Raft would panic.
    pub(super) fn clamp_heartbeat_commit(&mut self, heartbeat: &mut Message) {
        if heartbeat.commit <= self.raft.last_index() {
            return;
        }
        if !self.follower.is_recovering() {
            tracing::warn!(log = %self.id(), "records that this replica acknowledged are missing");
            self.follower.begin_recovery();
        }
        heartbeat.commit = self.raft.committed();
    }

    /// Whether the leader has other records where this replica has committed ones. That follows
    /// from an election in which a recovering replica had to vote, and Raft would not notice.
    pub(super) fn has_forked_from(&self, append: &Message) -> bool {
        let differs = |(index, term)| {
            index <= self.applicable
                && self.raft.storage().term_at(index).is_some_and(|ours| ours != term)
        };
        let entries = append.entries.iter().map(|entry| (entry.index, entry.term));
        append.msg_type == MessageType::MsgAppend
            && append.term >= self.raft.term()
            && entries.chain([(append.index, append.log_term)]).any(differs)
    }

    fn check_recovered(&mut self) {
        if self.follower.is_recovering()
            && (self.raft.is_leader()
                || self.is_sole_voter()
                || self.follower.has_caught_up(self.raft.term(), self.applied.end.index))
        {
            self.follower.end_recovery();
            self.vote.power_cuts = self.config.power_cuts;
            self.writes.add(PendingWrite {
                syncs_records: true,
                saves_vote: true,
                ..PendingWrite::default()
            });
        }
    }
}
