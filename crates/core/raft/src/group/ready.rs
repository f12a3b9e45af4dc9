//! Carries out what Raft has made ready: writes, syncs, sends, applies, and installs snapshots.

use std::time::Duration;

use fairtail_log::{Kind, Millis, envelope};
use fairtail_storage::{Error as LogError, Log};
use fairtail_tier::{LocalMetadata, Members, Saved, Snapshot};
use raft::SnapshotStatus;
use raft::eraftpb::{EntryType, Message, MessageType};

use super::Group;
use crate::driver::Turn;
use crate::job::{AnyState, Work};
use crate::message::Body;
use crate::syncs::PendingSync;
use crate::vote::Vote;
use crate::{Durability, Machine};

/// After this long without a write, a log gives up its file descriptor and buffers.
const IDLE_AFTER: Millis = 2000;

impl<M: Machine> Group<M> {
    pub(super) fn handle_ready(&mut self, turn: &mut Turn) -> Result<(), LogError> {
        let mut ready = self.raft.ready();
        self.send(ready.take_messages(), turn);
        let committed = self.raft.raft.raft_log.committed;
        self.raft.mut_store().append(ready.entries(), committed)?;
        if !ready.entries().is_empty() {
            self.rest_at = Some(turn.now + IDLE_AFTER);
        }
        let apply_through = ready.committed_entries().last().map(|entry| entry.index);
        let confirmed = ready.take_read_states();

        // The answer to a heartbeat promises nothing about the disk, so it waits for none.
        let (answers, persisted_messages) = (ready.take_persisted_messages().into_iter())
            .partition(|message| message.msg_type == MessageType::MsgHeartbeatResponse);
        self.send(answers, turn);
        let must_sync = |entry: &raft::eraftpb::Entry| {
            self.host.durability == Durability::Fsync || entry.entry_type != EntryType::EntryNormal
        };
        let vote = (self.raft.raft.term, self.raft.raft.vote);
        self.syncs.add(PendingSync {
            ready_number: ready.number(),
            entries: ready.entries().iter().any(must_sync),
            vote: vote != (self.vote.term, self.vote.voted_for),
            messages: persisted_messages,
        });
        self.raft.advance_append_async(ready);
        if let Some(index) = apply_through {
            self.apply_through(index, turn)?;
        }
        self.serve_confirmed(&confirmed, turn);
        Ok(())
    }

    fn apply_through(&mut self, index: u64, turn: &mut Turn) -> Result<(), LogError> {
        let now = turn.now;
        while let Some(record) = self.raft.mut_store().unapplied.pop_front_if(|r| r.index <= index)
        {
            if self.is_serving() && record.kind == Kind::Command {
                turn.commits.record(Duration::from_millis(now.saturating_sub(record.time)));
            }
            self.applied.apply(&record, now).map_err(|damage| self.damaged(damage))?;
        }
        self.raft.advance_apply_to(index);
        self.applied.view.wake_readers();
        self.adopt_members();
        Ok(())
    }

    /// Starts the sync that is owed. Returns true if none was needed, so Raft has moved on.
    pub(super) fn sync(&mut self, turn: &mut Turn) -> bool {
        let Some(pending) = self.syncs.take_next() else { return false };
        if !pending.needs_disk() {
            self.persisted(pending, turn);
            return true;
        }
        let flush = pending.entries.then(|| self.log().flush(self.log().end().index)).flatten();
        let vote = pending.vote.then(|| self.next_vote(self.log().synced()));
        self.syncs.start(pending, turn.now);
        self.start(Work::Sync { flush, vote }, turn);
        false
    }

    pub(super) fn next_vote(&mut self, synced: u64) -> Vote {
        let raft = &self.raft.raft;
        let durable = synced.min(self.applied.end.index);
        self.vote = Vote { term: raft.term, voted_for: raft.vote, durable, ..self.vote };
        self.vote
    }

    pub(super) fn persisted(&mut self, pending: PendingSync, turn: &mut Turn) {
        self.raft.on_persist_ready(pending.ready_number);
        self.send(pending.messages, turn);
    }

    fn send(&mut self, messages: Vec<Message>, turn: &mut Turn) {
        let mut messages = messages.into_iter();
        while let Some(message) = messages.next() {
            if messages.as_slice().iter().take(8).any(|later| supersedes(later, &message)) {
                continue;
            }
            // If it is lost, the follower's next rejection asks for another.
            if message.msg_type == MessageType::MsgSnapshot {
                self.raft.report_snapshot(message.to, SnapshotStatus::Finish);
            }
            let is_quiesce =
                message.msg_type == MessageType::MsgHeartbeat && self.heartbeats.is_quiesced();
            let body = if is_quiesce { Body::Quiesce } else { Body::Raft };
            self.tell(message.to, body(Box::new(message)), turn);
        }
    }

    /// Returns true while a snapshot from the leader is not yet on disk. Nothing else moves then.
    pub(super) fn install_snapshot(&mut self, turn: &mut Turn) -> Result<bool, LogError> {
        let Some(sent) = self.raft.snap() else { return Ok(false) };
        let index = sent.get_metadata().index;
        if index == self.log().base().index {
            return Ok(false);
        }
        if self.syncs.is_running() || self.applied.maintenance.is_job_running() {
            return Ok(true);
        }
        let snapshot = envelope::open(sent.data.clone()).map_err(|damage| self.damaged(damage))?;
        // What follows the snapshot here conflicts with it, and must not outlive it.
        self.raft.mut_store().truncate(index)?;
        let local_metadata =
            LocalMetadata { stale_through: index, ..self.applied.maintenance.local_metadata() };
        let work = Work::Install {
            vote: self.next_vote(0),
            snapshot: Box::new(Snapshot { local_metadata, ..snapshot }),
            decode: |bytes| Ok(Box::new(M::decode(bytes)?)),
            tier: self.host.tier.clone(),
            view: self.applied.view.clone(),
        };
        self.is_installing = true;
        self.start(work, turn);
        Ok(true)
    }

    pub(super) fn installed(
        &mut self,
        state: AnyState,
        state_bytes: u64,
        saved: Saved,
        members: Members,
    ) {
        let state = state.downcast().expect("this machine decoded the state");
        let old_state = self.applied.machine.restore(*state);
        self.replaced_state = Some(Box::new(old_state));
        let end = saved.end;
        self.applied.end = end;
        self.applied.maintenance.installed(saved, state_bytes, &self.applied.machine);
        self.applied.machine.members_changed(&members);
        self.applied.members = members.clone();
        let storage = self.raft.mut_store();
        storage.log = Log::empty(storage.log.dir().clone(), end);
        storage.unapplied.clear();
        storage.members = members;
        // Raft looks for unapplied entries from here, and those before the snapshot are gone.
        self.raft.raft.raft_log.applied = end.index;
        self.is_installing = false;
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
