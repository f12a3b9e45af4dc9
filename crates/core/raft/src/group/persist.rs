//! Hands what Raft has made ready to the disk, and tells Raft when it is stored.

use fairtail_log::Millis;
use fairtail_machine::Machine;
use raft::StateRole;
use raft::eraftpb::{Entry, EntryType, MessageType};

use super::Group;
use crate::config::Durability;
use crate::context::Context;
use crate::entry;
use crate::job::{DiskError, Job};
use crate::proto::Vote;
use crate::state::writes::{PendingWrite, RunningWrite};

/// After this long without a write, a log gives up its file descriptors and buffers.
const IDLE_AFTER: Millis = 2000;

impl<M: Machine> Group<M> {
    pub(super) fn handle_ready(&mut self, context: &mut Context) -> Result<(), DiskError> {
        let mut ready = self.raft.ready();
        // A leader replicates while its own write is under way.
        self.send_raft_messages(ready.take_messages(), context);
        self.append(ready.entries(), context.now)?;
        if let Some(last) = ready.committed_entries().last() {
            self.applicable = last.index;
        }
        self.reads.note_confirmed(ready.read_states());

        // The answer to a heartbeat promises nothing about the disk, so it need not wait.
        let (heartbeat_answers, messages) = (ready.take_persisted_messages().into_iter())
            .partition(|message| message.msg_type == MessageType::MsgHeartbeatResponse);
        self.send_raft_messages(heartbeat_answers, context);
        let must_sync = |entry: &Entry| {
            self.config.durability == Durability::Fsync
                || entry.entry_type != EntryType::EntryNormal
        };
        self.writes.add(PendingWrite {
            ready_number: ready.number(),
            writes_records: !ready.entries().is_empty(),
            syncs_records: ready.entries().iter().any(must_sync),
            saves_vote: self.raft.term() != self.vote.term
                || self.raft.voted_for() != self.vote.voted_for,
            messages,
        });
        self.raft.advance_append(ready);
        Ok(())
    }

    /// Adds entries to the log in memory and to the next write, in the place of any that conflict.
    fn append(&mut self, entries: &[Entry], now: Millis) -> Result<(), DiskError> {
        let Some(first) = entries.first() else { return Ok(()) };
        if first.index <= self.raft.storage().end().index {
            self.raft.storage_mut().truncate(first.index - 1);
            self.writes.truncate(first.index - 1);
        }
        for entry in entries {
            let record = entry::to_record(entry, self.raft.storage().end());
            let record = record.map_err(|damage| self.damaged(damage))?;
            self.writes.push_record(record.clone(), self.raft.committed());
            self.raft.storage_mut().push(record);
        }
        self.idle_at = Some(now + IDLE_AFTER);
        Ok(())
    }

    /// Starts the next write, if it can. Returns true if none was needed, so Raft has moved on.
    pub(super) fn start_write(&mut self, context: &mut Context) -> bool {
        let synced = self.raft.storage().synced();
        let Some(pending) = self.writes.take_next() else {
            let min_bytes = context.limits.early_write_bytes;
            if let Some(append) = self.writes.start_early_write(min_bytes, synced) {
                context.start_job(self.id(), Job::Append(append));
            }
            return false;
        };
        if !pending.needs_disk() {
            self.note_persisted(pending, context);
            return true;
        }
        let end = self.raft.storage().end();
        let synced_after = if pending.syncs_records { end.index } else { synced };
        let vote = pending.saves_vote.then(|| self.next_vote(synced_after));
        let append = self.writes.start(pending, vote, end, synced, context.now);
        context.start_job(self.id(), Job::Append(append));
        false
    }

    /// The vote to save, once the records up to `synced` are durable.
    pub(super) fn next_vote(&mut self, synced: u64) -> Vote {
        self.vote = Vote {
            term: self.raft.term(),
            voted_for: self.raft.voted_for(),
            durable: synced.min(self.applied.end.index),
            ..self.vote
        };
        self.vote
    }

    pub(super) fn finish_write(&mut self, id: u64, context: &mut Context) {
        let Some(RunningWrite { pending, started_at, end, .. }) = self.writes.finish(id) else {
            return;
        };
        // The term differs if those records have been replaced since.
        if pending.syncs_records && self.raft.storage().term_at(end.index) == Some(end.term) {
            self.raft.storage_mut().note_synced(end.index);
        }
        if pending.saves_vote && self.vote.voted_for != 0 {
            let is_candidate = self.raft.role() == StateRole::Candidate;
            let took = context.now.saturating_sub(started_at);
            self.election.note_vote_saved(is_candidate, took, context.now, &mut context.rng);
        }
        self.note_persisted(pending, context);
    }

    fn note_persisted(&mut self, pending: PendingWrite, context: &mut Context) {
        self.raft.note_persisted(pending.ready_number);
        self.send_raft_messages(pending.messages, context);
    }

    /// Whether so much waits for the disk that this log should take no more records for now.
    /// A log with nothing waiting always may, so a slow disk under other logs cannot starve it.
    pub(super) fn is_write_backlog_full(&self, context: &Context) -> bool {
        let own = self.writes.unwritten_bytes();
        own >= context.limits.unwritten_bytes_per_log
            || (own > 0 && context.memory.unwritten >= context.limits.unwritten_bytes)
    }
}
