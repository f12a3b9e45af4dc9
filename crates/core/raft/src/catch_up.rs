//! What a leader holds for followers that are behind, so that Raft never has to read the disk.
//!
//! Raft asks through a shared reference. What is not in memory is noted as a miss, which the group
//! turns into a job.

use std::cell::RefCell;
use std::collections::VecDeque;

use fairtail_log::Record;
use raft::eraftpb::Snapshot;

use crate::peers::ReplicaId;

#[derive(Default)]
pub(crate) struct CatchUpCache {
    /// The newest applied records, with no gap before the unapplied ones.
    recent: VecDeque<Record>,
    recent_bytes: u64,
    /// Older records, from the last read.
    fetched: Vec<Record>,
    fetched_bytes: u64,
    is_fetching: bool,
    missed_indexes: RefCell<VecDeque<u64>>,
    /// Set only while it is being handed to the followers that wait for it.
    snapshot: Option<Snapshot>,
    waiting_for_snapshot: RefCell<Vec<ReplicaId>>,
}

impl CatchUpCache {
    pub(crate) fn bytes(&self) -> u64 {
        self.recent_bytes + self.fetched_bytes
    }

    pub(crate) fn push_applied(&mut self, record: Record) {
        self.recent_bytes += record.size();
        self.recent.push_back(record);
    }

    /// Keeps at most `max_bytes` of the recent records, and none up to the index `unneeded`.
    pub(crate) fn trim_recent(&mut self, unneeded: u64, max_bytes: u64) {
        while let Some(oldest) = (self.recent)
            .pop_front_if(|oldest| oldest.index <= unneeded || self.recent_bytes > max_bytes)
        {
            self.recent_bytes -= oldest.size();
        }
    }

    /// The applied records from `index` on, if they are all in memory.
    pub(crate) fn recent_from(&self, index: u64) -> Option<impl Iterator<Item = &Record>> {
        let skipped = index.checked_sub(self.recent.front()?.index)?;
        Some(self.recent.range(skipped as usize..))
    }

    /// Some records from `index` on, if the last read brought that one.
    pub(crate) fn fetched_from(&self, index: u64) -> Option<&[Record]> {
        let skipped = index.checked_sub(self.fetched.first()?.index)?;
        self.fetched.get(skipped as usize..).filter(|records| !records.is_empty())
    }

    pub(crate) fn note_missed_index(&self, index: u64) {
        let mut missed = self.missed_indexes.borrow_mut();
        if !missed.contains(&index) {
            missed.push_back(index);
        }
    }

    /// The index to read from next. A log has one read under way at most.
    pub(crate) fn next_missed_index(&mut self) -> Option<u64> {
        if self.is_fetching { None } else { self.missed_indexes.get_mut().pop_front() }
    }

    pub(crate) fn begin_fetch(&mut self) {
        self.is_fetching = true;
    }

    pub(crate) fn end_fetch(&mut self) {
        self.is_fetching = false;
    }

    pub(crate) fn has_fetched(&self) -> bool {
        !self.fetched.is_empty()
    }

    pub(crate) fn set_fetched(&mut self, records: Vec<Record>) {
        self.fetched_bytes = records.iter().map(Record::size).sum();
        self.fetched = records;
    }

    pub(crate) fn snapshot_for(&self, follower: ReplicaId) -> Option<Snapshot> {
        let mut waiting = self.waiting_for_snapshot.borrow_mut();
        if self.snapshot.is_none() && !waiting.contains(&follower) {
            waiting.push(follower);
        }
        self.snapshot.clone()
    }

    pub(crate) fn is_snapshot_wanted(&self) -> bool {
        !self.waiting_for_snapshot.borrow().is_empty()
    }

    pub(crate) fn take_waiting_for_snapshot(&mut self) -> Vec<ReplicaId> {
        self.waiting_for_snapshot.take()
    }

    pub(crate) fn set_snapshot(&mut self, snapshot: Option<Snapshot>) {
        self.snapshot = snapshot;
    }

    /// Frees the records. A read that is under way still ends with [`Self::end_fetch`].
    pub(crate) fn clear(&mut self) {
        *self = Self { is_fetching: self.is_fetching, ..Self::default() };
    }

    pub(crate) fn shrink(&mut self) {
        self.recent.shrink_to_fit();
    }
}
