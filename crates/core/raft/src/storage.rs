//! The Raft log as `raft-rs` sees it. All of this is in memory, and runs ahead of the disk.
//!
//! `raft-rs` panics if it cannot get an unapplied entry, so each stays here until it is applied.
//! An older entry or a snapshot may be "temporarily unavailable" until a job has read it.

use std::collections::VecDeque;

use fairtail_log::{Position, RaftConfig, Record};
use raft::eraftpb::{self, Entry, HardState};
use raft::{GetEntriesContext, RaftState, StorageError};

use crate::catch_up::CatchUpCache;
use crate::entry;
use crate::message::raft_members;

pub(crate) struct Storage {
    /// The end of the durable snapshot.
    base: Position,
    applied: Position,
    end: Position,
    /// The last index that is known to be durable.
    synced: u64,
    /// The terms that begin after `base`.
    terms: Vec<TermStart>,
    unapplied: VecDeque<Record>,
    pub catch_up: CatchUpCache,
    /// The members that Raft has been told of.
    pub members: RaftConfig,
    /// False while the snapshot rests on segments that only this disk has.
    pub can_send_snapshot: bool,
    /// Read only when the Raft node is created.
    pub initial: HardState,
}

struct TermStart {
    index: u64,
    term: u64,
}

impl Storage {
    /// A log with no records after its snapshot.
    pub(crate) fn new(base: Position, members: RaftConfig) -> Self {
        Self {
            base,
            applied: base,
            end: base,
            synced: base.index,
            terms: Vec::new(),
            unapplied: VecDeque::new(),
            catch_up: CatchUpCache::default(),
            members,
            can_send_snapshot: false,
            initial: HardState::default(),
        }
    }

    /// Starts again from a snapshot that the leader sent.
    pub(crate) fn reset(&mut self, base: Position, members: RaftConfig) {
        self.catch_up.clear();
        *self = Self { catch_up: std::mem::take(&mut self.catch_up), ..Self::new(base, members) };
    }

    pub(crate) fn base(&self) -> Position {
        self.base
    }

    pub(crate) fn end(&self) -> Position {
        self.end
    }

    pub(crate) fn synced(&self) -> u64 {
        self.synced
    }

    pub(crate) fn unapplied(&self) -> &VecDeque<Record> {
        &self.unapplied
    }

    pub(crate) fn term_at(&self, index: u64) -> Option<u64> {
        if !(self.base.index..=self.end.index).contains(&index) {
            return None;
        }
        let start = self.terms.iter().rfind(|start| start.index <= index);
        Some(start.map_or(self.base.term, |start| start.term))
    }

    pub(crate) fn push(&mut self, record: Record) {
        if record.term != self.end.term {
            self.terms.push(TermStart { index: record.index, term: record.term });
        }
        self.end = record.end();
        self.unapplied.push_back(record);
    }

    /// Drops the records after `index`.
    pub(crate) fn truncate(&mut self, index: u64) {
        assert!(index >= self.applied.index, "an applied record is never replaced");
        while self.unapplied.pop_back_if(|record| record.index > index).is_some() {}
        self.end = self.unapplied.back().map_or(self.applied, Record::end);
        self.terms.retain(|start| start.index <= index);
        self.synced = self.synced.min(index);
    }

    /// The next record to apply, if it is not past `committed`.
    pub(crate) fn pop_committed(&mut self, committed: u64) -> Option<Record> {
        let record = self.unapplied.pop_front_if(|record| record.index <= committed)?;
        self.applied = record.end();
        Some(record)
    }

    pub(crate) fn note_synced(&mut self, index: u64) {
        self.synced = self.synced.max(index);
    }

    /// Forgets what a durable snapshot covers.
    pub(crate) fn purge(&mut self, base: Position) {
        self.terms.retain(|start| start.index > base.index);
        self.base = base;
    }

    pub(crate) fn shrink(&mut self) {
        self.unapplied.shrink_to_fit();
        self.catch_up.shrink();
    }
}

/// The entries before `high`: about `max_bytes` of them, and at least one.
fn take_entries<'a>(
    records: impl Iterator<Item = &'a Record>,
    high: u64,
    max_bytes: Option<u64>,
) -> Vec<Entry> {
    let mut room = max_bytes.unwrap_or(u64::MAX).max(1);
    let is_wanted = |record: &&Record| {
        let has_room = room > 0;
        room = room.saturating_sub(record.size());
        record.index < high && has_room
    };
    records.take_while(is_wanted).cloned().map(entry::from_record).collect()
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
        let max_bytes = max_size.into();
        if low <= self.base.index {
            Err(StorageError::Compacted.into())
        } else if let Some(skipped) = low.checked_sub(self.applied.index + 1) {
            Ok(take_entries(self.unapplied.iter().skip(skipped as usize), high, max_bytes))
        } else if let Some(recent) = self.catch_up.recent_from(low) {
            Ok(take_entries(recent.chain(&self.unapplied), high, max_bytes))
        } else if let Some(fetched) = self.catch_up.fetched_from(low) {
            Ok(take_entries(fetched.iter(), high, max_bytes))
        } else {
            self.catch_up.note_missed_index(low);
            Err(StorageError::LogTemporarilyUnavailable.into())
        }
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let is_purged = index < self.base.index;
        let absent = if is_purged { StorageError::Compacted } else { StorageError::Unavailable };
        self.term_at(index).ok_or(absent.into())
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.end.index)
    }

    fn snapshot(&self, _: u64, to: u64) -> raft::Result<eraftpb::Snapshot> {
        let snapshot = self.can_send_snapshot.then(|| self.catch_up.snapshot_for(to)).flatten();
        snapshot.ok_or(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
