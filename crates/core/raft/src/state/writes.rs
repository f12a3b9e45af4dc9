//! Group commit. A log has one append job that Raft waits for, and the next one covers all that
//! Raft made ready in the meantime.
//!
//! A large batch need not wait for a running fsync before it is written. It goes out as an *early
//! write*, which promises nothing: the next job's fsync covers it.

use fairtail_log::{Millis, Position, Record};
use raft::eraftpb::Message;

use crate::job::{Append, RecordBatch};
use crate::proto::Vote;

/// What one or more of Raft's `Ready`s wait for.
#[derive(Default)]
pub(crate) struct PendingWrite {
    pub ready_number: u64,
    pub writes_records: bool,
    pub syncs_records: bool,
    pub saves_vote: bool,
    /// Acknowledgements and votes, which may be sent only once this is stored.
    pub messages: Vec<Message>,
}

impl PendingWrite {
    pub(crate) fn needs_disk(&self) -> bool {
        self.writes_records || self.syncs_records || self.saves_vote
    }
}

pub(crate) struct RunningWrite {
    id: u64,
    bytes: u64,
    pub pending: PendingWrite,
    pub started_at: Millis,
    /// Where the log ended then.
    pub end: Position,
}

#[derive(Default)]
pub(crate) struct Writes {
    /// The records that no job has taken yet.
    batch: RecordBatch,
    batch_bytes: u64,
    next: Option<PendingWrite>,
    running: Option<RunningWrite>,
    /// The size of the early write that is under way.
    early_bytes: Option<u64>,
    last_id: u64,
}

impl Writes {
    pub(crate) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub(crate) fn has_run_for(&self, time: Millis, now: Millis) -> bool {
        self.running.as_ref().is_some_and(|running| running.started_at + time <= now)
    }

    /// Whether any job, even an early write, may be changing the files.
    pub(crate) fn has_jobs(&self) -> bool {
        self.running.is_some() || self.early_bytes.is_some()
    }

    /// Whether all that Raft has made ready is stored.
    pub(crate) fn is_idle(&self) -> bool {
        self.running.is_none() && self.next.is_none()
    }

    pub(crate) fn unwritten_bytes(&self) -> u64 {
        let running = self.running.as_ref().map_or(0, |running| running.bytes);
        self.batch_bytes + running + self.early_bytes.unwrap_or(0)
    }

    pub(crate) fn push_record(&mut self, record: Record, committed: u64) {
        self.batch_bytes += record.size();
        self.batch.records.push(record);
        self.batch.committed = committed;
    }

    /// Drops the records after `index`, from the batch now and from the disk with the next job.
    pub(crate) fn truncate(&mut self, index: u64) {
        while let Some(record) = self.batch.records.pop_if(|record| record.index > index) {
            self.batch_bytes -= record.size();
        }
        let earlier = self.batch.truncate_after.unwrap_or(index);
        self.batch.truncate_after = Some(earlier.min(index));
    }

    /// A snapshot is about to replace the whole log.
    pub(crate) fn discard_batch(&mut self) {
        self.batch = RecordBatch::default();
        self.batch_bytes = 0;
    }

    pub(crate) fn add(&mut self, pending: PendingWrite) {
        let next = self.next.get_or_insert_default();
        next.ready_number = next.ready_number.max(pending.ready_number);
        next.writes_records |= pending.writes_records;
        next.syncs_records |= pending.syncs_records;
        next.saves_vote |= pending.saves_vote;
        next.messages.extend(pending.messages);
    }

    /// What can start now. Give it to [`Self::start`] if it needs the disk.
    pub(crate) fn take_next(&mut self) -> Option<PendingWrite> {
        self.next.take_if(|_| self.running.is_none())
    }

    pub(crate) fn start(
        &mut self,
        pending: PendingWrite,
        vote: Option<Vote>,
        end: Position,
        synced: u64,
        now: Millis,
    ) -> Append {
        let bytes = self.batch_bytes;
        let append = Append { sync: pending.syncs_records, vote, ..self.take_batch(synced) };
        self.running = Some(RunningWrite { id: append.id, bytes, pending, started_at: now, end });
        append
    }

    pub(crate) fn start_early_write(&mut self, min_bytes: u64, synced: u64) -> Option<Append> {
        let is_syncing = self.running.as_ref().is_some_and(|running| running.pending.syncs_records);
        if !is_syncing || self.early_bytes.is_some() || self.batch_bytes < min_bytes {
            return None;
        }
        self.early_bytes = Some(self.batch_bytes);
        Some(self.take_batch(synced))
    }

    fn take_batch(&mut self, synced: u64) -> Append {
        self.last_id += 1;
        self.batch_bytes = 0;
        let batch = RecordBatch { synced, ..std::mem::take(&mut self.batch) };
        Append { id: self.last_id, batch, sync: false, vote: None }
    }

    /// None if the job was an early write.
    pub(crate) fn finish(&mut self, id: u64) -> Option<RunningWrite> {
        let finished = self.running.take_if(|running| running.id == id);
        if finished.is_none() {
            self.early_bytes = None;
        }
        finished
    }
}
