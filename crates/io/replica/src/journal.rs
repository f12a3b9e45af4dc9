//! The node's journal, as its replicas use it: group commit across logs, and checkpoints.
//!
//! The journal only saves fsyncs. An append that it does not take, because it is full or has
//! failed, syncs its own segment.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use fairtail_log::LogId;
use fairtail_raft::DiskError;
use fairtail_storage::journal::{Entry, JournalFiles};
use fairtail_storage::{Error, LogDir};
use parking_lot::{Mutex, MutexGuard};

use crate::error::disk_error;
use crate::redo::redo;
use crate::writer::ReplicaWriter;

/// Bounds the memory of the entries that wait, and the time that one commit takes.
const MAX_PENDING_BYTES: usize = 4 << 20;
/// About what an entry takes beside its records.
const ENTRY_OVERHEAD_BYTES: usize = 256;

/// Is told whether the journal has made an entry durable.
pub type OnCommit = Box<dyn FnOnce(bool) + Send>;

pub struct Journal {
    files: Arc<JournalFiles>,
    pending: Mutex<Pending>,
    writers: Mutex<BTreeMap<LogId, Weak<ReplicaWriter>>>,
    /// Striped by log id. One is held while a log is checkpointed, opened or removed.
    locks: [Mutex<()>; 64],
}

#[derive(Default)]
struct Pending {
    entries: Vec<Entry>,
    on_commit: Vec<OnCommit>,
    bytes: usize,
}

/// A commit that has ended. Its appends wait for [`Self::notify`].
#[must_use]
pub struct JournalCommit {
    outcome: Result<bool, Error>,
    on_commit: Vec<OnCommit>,
}

impl JournalCommit {
    /// Tells each append whether it is durable.
    pub fn notify(self) -> Result<(), Error> {
        let is_durable = matches!(self.outcome, Ok(true));
        self.on_commit.into_iter().for_each(|on_commit| on_commit(is_durable));
        self.outcome.map(drop)
    }
}

impl Journal {
    pub fn new(files: JournalFiles) -> Self {
        Self {
            files: Arc::new(files),
            pending: Mutex::default(),
            writers: Mutex::default(),
            locks: std::array::from_fn(|_| Mutex::default()),
        }
    }

    pub fn files(&self) -> &Arc<JournalFiles> {
        &self.files
    }

    /// Queues an entry, and never blocks. Returns true if it is the first since a commit began:
    /// the caller must then have [`Self::commit`] called.
    pub fn append(&self, entry: Entry, on_commit: OnCommit) -> bool {
        let mut pending = self.pending.lock();
        if pending.bytes >= MAX_PENDING_BYTES {
            drop(pending);
            on_commit(false);
            return false;
        }
        pending.bytes += ENTRY_OVERHEAD_BYTES + entry.records.len();
        pending.entries.push(entry);
        pending.on_commit.push(on_commit);
        pending.entries.len() == 1
    }

    /// Makes every queued entry durable, with one fsync. This blocks, and only one thread may call it.
    pub fn commit(&self) -> JournalCommit {
        let Pending { mut entries, on_commit, .. } = std::mem::take(&mut *self.pending.lock());
        JournalCommit { outcome: self.files.commit(&mut entries), on_commit }
    }

    pub(crate) fn lock(&self, log: LogId) -> MutexGuard<'_, ()> {
        self.locks[log.0 as usize % self.locks.len()].lock()
    }

    pub(crate) fn add_writer(&self, log: LogId, writer: &Arc<ReplicaWriter>) {
        self.writers.lock().insert(log, Arc::downgrade(writer));
    }

    /// Makes a log's own files hold its entries durably, and releases those.
    pub(crate) fn checkpoint(&self, dir: &LogDir) -> Result<(), DiskError> {
        let log = dir.id();
        let _lock = self.lock(log);
        let writer = self.writers.lock().get(&log).and_then(Weak::upgrade);
        // After a writer has gone, the page cache may show what a failed fsync has lost.
        let Some(writer) = writer else { return self.recover(dir).map_err(disk_error) };
        let Some(through) = self.files.last_entry(log) else { return Ok(()) };
        writer.sync_all()?;
        writer.save_vote().map_err(disk_error)?;
        self.files.release(log, through);
        Ok(())
    }

    /// A checkpoint of a log that is not running, from the journal's copies. The caller has its lock.
    pub(crate) fn recover(&self, dir: &LogDir) -> Result<(), Error> {
        let Some(through) = self.files.last_entry(dir.id()) else { return Ok(()) };
        redo(dir, self.files.read(dir.id())?)?;
        self.files.release(dir.id(), through);
        Ok(())
    }

    /// Removes the files of a replica that is not running.
    pub(crate) fn remove(&self, dir: &LogDir) -> Result<(), Error> {
        let log = dir.id();
        let _lock = self.lock(log);
        self.writers.lock().remove(&log);
        dir.remove()?;
        if let Some(through) = self.files.last_entry(log) {
            self.files.release(log, through);
        }
        Ok(())
    }
}
