//! A log's segment writer, shared by that log's jobs.
//!
//! Batches are queued in the group's order, and whichever job comes first writes all that are
//! queued. So jobs may run on any thread and in any order. No lock is held during an fsync, so a
//! slow one holds up no write.

use std::collections::VecDeque;

use fairtail_raft::{DiskError, RecordBatch};
use fairtail_storage::{Error, Flush, Log};
use parking_lot::Mutex;

use crate::error::disk_error;

pub(crate) struct SegmentWriter {
    /// Never held during I/O, because the driver's thread takes it.
    queued: Mutex<VecDeque<RecordBatch>>,
    /// After a failure, every job gets the same error: its records may be among those lost.
    log: Mutex<Result<Log, DiskError>>,
}

impl SegmentWriter {
    pub(crate) fn new(log: Log) -> Self {
        Self { queued: Mutex::default(), log: Mutex::new(Ok(log)) }
    }

    pub(crate) fn enqueue(&self, batch: RecordBatch) {
        self.queued.lock().push_back(batch);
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

    /// Writes every queued batch. With `sync`, it then makes the whole log durable.
    pub(crate) fn write_queued(&self, sync: bool) -> Result<(), DiskError> {
        let flush = self.with_log(|log| {
            while let Some(batch) = self.next_batch() {
                if let Some(index) = batch.truncate_after {
                    log.truncate(index)?;
                }
                log.append(&batch.records, batch.committed)?;
            }
            Ok(if sync { log.flush(log.end().index) } else { None })
        })?;
        flush.map_or(Ok(()), |flush| self.run_flush(&flush))
    }

    fn next_batch(&self) -> Option<RecordBatch> {
        self.queued.lock().pop_front()
    }

    /// Makes the records up to `index` durable. They must have been written.
    pub(crate) fn sync_through(&self, index: u64) -> Result<(), DiskError> {
        let flush = self.with_log(|log| Ok(log.flush(index)))?;
        flush.map_or(Ok(()), |flush| self.run_flush(&flush))
    }

    fn run_flush(&self, flush: &Flush) -> Result<(), DiskError> {
        let outcome = flush.run();
        self.with_log(|log| outcome.map(|()| log.flushed(flush)))
    }

    pub(crate) fn close_files(&self) -> Result<(), DiskError> {
        self.queued.lock().shrink_to_fit();
        self.with_log(|log| {
            log.close_files();
            Ok(())
        })
    }
}
