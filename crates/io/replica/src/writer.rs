//! Writes one replica's segments and its vote, for all of that replica's jobs.
//!
//! Batches are queued in the group's order, and whichever job comes first writes all that are
//! queued. So jobs may run on any thread and in any order. No lock that a write needs is held
//! during an fsync, so a slow one holds up no write.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fairtail_log::record::WriteMarks;
use fairtail_log::{Kind, Record};
use fairtail_raft::{Append, DiskError, RecordBatch, ReplicaId, Vote};
use fairtail_storage::journal::{Entry, EntryHeader, JournalFiles};
use fairtail_storage::{Error, Flush, Log, LogDir};
use parking_lot::Mutex;
use prost::Message;

use crate::error::disk_error;
use crate::vote;

/// A larger batch is worth an fsync of its own, which saves writing it twice.
const MAX_JOURNALED_BYTES: u64 = 128 * 1024;

pub(crate) struct ReplicaWriter {
    dir: LogDir,
    replica: ReplicaId,
    journal: Arc<JournalFiles>,
    /// By the ids of their appends. Never held during I/O, because the driver's thread takes it.
    queued: Mutex<VecDeque<(u64, RecordBatch)>>,
    /// After a failure, every job gets the same error: its records may be among those lost.
    log: Mutex<Result<Log, DiskError>>,
    /// The latest vote, which may be only in the journal.
    vote: Mutex<Vote>,
    /// What the vote's file holds. Held while that is written.
    saved_vote: Mutex<Vote>,
    /// A sole voter starts with no file. Its first vote makes one, so that a missing file is known
    /// to be lost once there are other voters.
    has_vote_file: AtomicBool,
    /// Held during an fsync and until its outcome is noted. Linux reports a failure to only one
    /// of two fsyncs that overlap, and the other must not count.
    syncing: Mutex<()>,
}

impl ReplicaWriter {
    pub(crate) fn new(
        log: Log,
        replica: ReplicaId,
        vote: Option<Vote>,
        journal: Arc<JournalFiles>,
    ) -> Self {
        Self {
            dir: log.dir().clone(),
            replica,
            journal,
            queued: Mutex::default(),
            log: Mutex::new(Ok(log)),
            vote: Mutex::new(vote.unwrap_or_default()),
            saved_vote: Mutex::new(vote.unwrap_or_default()),
            has_vote_file: vote.is_some().into(),
            syncing: Mutex::default(),
        }
    }

    pub(crate) fn enqueue(&self, id: u64, batch: RecordBatch) {
        self.queued.lock().push_back((id, batch));
    }

    pub(crate) fn with_log<T>(
        &self,
        action: impl FnOnce(&mut Log) -> Result<T, Error>,
    ) -> Result<T, DiskError> {
        let mut log = self.log.lock();
        let outcome = action(log.as_mut().map_err(|error| error.clone())?).map_err(disk_error);
        if let Err(error) = &outcome {
            *log = Err(error.clone());
        }
        outcome
    }

    /// Writes every queued batch. If a journal entry would be enough to complete `append`, it
    /// returns that.
    pub(crate) fn write_queued(&self, append: &Append) -> Result<Option<Entry>, DiskError> {
        let truncates = self.queued.lock().iter().any(|(_, batch)| batch.truncate_after.is_some());
        let _syncing = truncates.then(|| self.syncing.lock());
        self.with_log(|log| {
            let mut entry = None;
            while let Some((id, batch)) = self.next_batch(truncates) {
                if let Some(index) = batch.truncate_after {
                    self.truncate(log, index)?;
                }
                let marks = WriteMarks { synced: batch.synced, committed: batch.committed };
                if id == append.id {
                    entry = self.journal_entry(log, append, &batch.records, marks);
                }
                log.append(&batch.records, marks)?;
            }
            Ok(entry)
        })
    }

    fn next_batch(&self, may_truncate: bool) -> Option<(u64, RecordBatch)> {
        self.queued.lock().pop_front_if(|(_, batch)| may_truncate || batch.truncate_after.is_none())
    }

    fn journal_entry(
        &self,
        log: &Log,
        append: &Append,
        records: &[Record],
        marks: WriteMarks,
    ) -> Option<Entry> {
        let records = if append.sync { records } else { &[] };
        // A sealed segment is about to be synced anyway, for its snapshot.
        let fits = records.iter().map(Record::size).sum::<u64>() <= MAX_JOURNALED_BYTES
            && records.iter().all(|record| record.kind != Kind::Seal);
        let is_enough = match append.sync {
            true => fits && marks.synced == log.end().index,
            false => append.vote.is_some(),
        };
        if !is_enough || (append.vote.is_some() && !self.has_vote_file.load(SeqCst)) {
            return None;
        }
        self.note_vote(append.vote.unwrap_or_default());
        let write = log.encode_append(records, marks);
        let header = EntryHeader {
            log: self.dir.id().0,
            replica: self.replica,
            truncations: self.vote.lock().truncations,
            segment: write.segment,
            segment_position: write.position,
            vote: append.vote.map(|vote| vote.encode_to_vec().into()),
            ..EntryHeader::default()
        };
        Some(Entry { header, records: write.records })
    }

    /// Drops the records after `index`, and then runs `action`.
    pub(crate) fn with_truncated_log<T>(
        &self,
        index: u64,
        action: impl FnOnce(&mut Log) -> Result<T, Error>,
    ) -> Result<T, DiskError> {
        let _syncing = self.syncing.lock();
        self.with_log(|log| self.truncate(log, index).and_then(|()| action(log)))
    }

    /// The journal's copies would bring the records back after a crash, so those are first made
    /// obsolete.
    fn truncate(&self, log: &mut Log, index: u64) -> Result<(), Error> {
        if index < log.end().index {
            if let Some(flush) = log.flush(log.end().index) {
                flush.run()?;
                log.flushed(&flush);
            }
            self.vote.lock().truncations += 1;
            self.save_vote()?;
        }
        log.truncate(index)
    }

    pub(crate) fn note_vote(&self, vote: Vote) {
        let latest = &mut *self.vote.lock();
        *latest = vote::merge(*latest, vote);
    }

    pub(crate) fn save_vote(&self) -> Result<(), Error> {
        let mut saved = self.saved_vote.lock();
        let latest = *self.vote.lock();
        if latest != *saved {
            vote::save(&self.dir, latest)?;
            *saved = latest;
            self.has_vote_file.store(true, SeqCst);
        }
        Ok(())
    }

    /// Syncs every record that has been written, so that the journal's copies can go.
    pub(crate) fn sync_all(&self) -> Result<(), DiskError> {
        let last_entry = self.journal.last_entry(self.dir.id());
        self.sync(|log| log.flush(log.end().index))?;
        if let Some(through) = last_entry {
            self.journal.release_records(self.dir.id(), through);
        }
        Ok(())
    }

    /// Syncs the records up to `index`. They must have been written.
    pub(crate) fn sync_through(&self, index: u64) -> Result<(), DiskError> {
        self.sync(|log| log.flush(index))
    }

    fn sync(&self, plan: impl FnOnce(&Log) -> Option<Flush>) -> Result<(), DiskError> {
        let _syncing = self.syncing.lock();
        let Some(flush) = self.with_log(|log| Ok(plan(log)))? else { return Ok(()) };
        let outcome = flush.run();
        self.with_log(|log| outcome.map(|()| log.flushed(&flush)))
    }

    pub(crate) fn close_files(&self) -> Result<(), DiskError> {
        self.queued.lock().shrink_to_fit();
        self.with_log(|log| {
            log.close_files();
            Ok(())
        })
    }
}
