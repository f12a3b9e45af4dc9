//! A log's segments as the storage of the `raft` crate.
//!
//! That crate panics on most storage errors. So entries stay in memory until they are applied,
//! and a failed read for a follower looks like a delay and leaves a fault for the group to find.

use std::cell::RefCell;
use std::collections::VecDeque;

use fairtail_log::{Record, envelope};
use fairtail_storage::{Error, Log};
use fairtail_tier::{Members, Snapshot};
use raft::eraftpb::{self, Entry, HardState};
use raft::{GetEntriesContext, RaftState, StorageError};

use crate::entry;
use crate::message::{raft_members, raft_snapshot};

pub(crate) struct Storage {
    pub log: Log,
    /// The records after the last one applied.
    pub unapplied: VecDeque<Record>,
    /// As Raft has them.
    pub members: Members,
    /// False while the snapshot rests on segments that only this disk has.
    pub is_snapshot_whole: bool,
    pub initial: HardState,
    pub fault: RefCell<Option<Error>>,
}

impl Storage {
    /// Writes entries, in the place of any that they conflict with.
    pub(crate) fn append(&mut self, entries: &[Entry], committed: u64) -> Result<(), Error> {
        let Some(first) = entries.first() else { return Ok(()) };
        self.truncate(first.index - 1)?;
        let mut end = self.log.end();
        let mut records = Vec::with_capacity(entries.len());
        for entry in entries {
            let record = entry::to_record(entry, end)
                .map_err(|damage| Error::damaged(self.log.dir().path(), 0, damage))?;
            end = record.end();
            records.push(record);
        }
        self.log.append(&records, committed)?;
        self.unapplied.extend(records);
        Ok(())
    }

    pub(crate) fn truncate(&mut self, index: u64) -> Result<(), Error> {
        while self.unapplied.pop_back_if(|record| record.index > index).is_some() {}
        self.log.truncate(index)
    }

    fn fail<T>(&self, fault: Error, as_seen: StorageError) -> raft::Result<T> {
        self.fault.replace(Some(fault));
        Err(as_seen.into())
    }
}

impl raft::Storage for Storage {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.initial.clone(), raft_members(&self.members)))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.log.base().index {
            return Err(StorageError::Compacted.into());
        }
        let mut room = max_size.into().unwrap_or(u64::MAX).max(1);
        let bytes = room;
        let wanted = |record: &Record| {
            let has_room = room > 0;
            room = room.saturating_sub(record.size());
            record.index < high && has_room
        };
        if let Some(first) = self.unapplied.front().filter(|first| first.index <= low) {
            let records = self.unapplied.range((low - first.index) as usize..).cloned();
            return Ok(records.take_while(wanted).map(entry::from_record).collect());
        }
        match self.log.read(low, bytes) {
            Ok(records) => {
                Ok(records.into_iter().take_while(wanted).map(entry::from_record).collect())
            }
            Err(fault) => self.fail(fault, StorageError::LogTemporarilyUnavailable),
        }
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let is_purged = index < self.log.base().index;
        let absent = if is_purged { StorageError::Compacted } else { StorageError::Unavailable };
        self.log.term(index).ok_or(absent.into())
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.log.base().index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.log.end().index)
    }

    /// It goes with today's members, since a replica discards a snapshot that does not name it.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<eraftpb::Snapshot> {
        if !self.is_snapshot_whole {
            return Err(StorageError::SnapshotTemporarilyUnavailable.into());
        }
        let snapshot = match Snapshot::load(self.log.dir()) {
            Ok(snapshot) => Snapshot { members: self.members.clone(), ..snapshot },
            Err(fault) => return self.fail(fault, StorageError::SnapshotTemporarilyUnavailable),
        };
        Ok(raft_snapshot(&snapshot, envelope::wrap(&snapshot)))
    }
}
