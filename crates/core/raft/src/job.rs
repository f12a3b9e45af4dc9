//! The disk work that a group asks for, and what comes back. These are plain values: the node
//! carries them out on other threads.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use fairtail_log::envelope::Stored;
use fairtail_log::{Damage, Position, RaftConfig, Record};
use fairtail_machine::Capture;
use fairtail_tier::{ArchiveOutcome, LocalMetadata, Manifest, SnapshotSummary};

use crate::proto::Vote;

impl Stored for Vote {
    const MAGIC: [u8; 4] = *b"FTVO";
}

/// A machine's state with its type erased, so that all machines have the same jobs.
pub type AnyState = Box<dyn Any + Send>;

pub enum Job {
    Append(Append),
    /// Reads about `bytes` of applied records for a follower. `term` is echoed.
    FetchRecords {
        first: u64,
        bytes: u64,
        term: u64,
    },
    /// Loads the snapshot for a follower. It is sent with the current members, because a replica
    /// ignores a snapshot that does not name it.
    FetchSnapshot(Box<RaftConfig>),
    SaveSnapshot(Box<SaveSnapshot>),
    InstallSnapshot(Box<InstallSnapshot>),
    /// Makes the records up to this index durable, although no client waits for that.
    Sync {
        through: u64,
    },
    /// Removes or compacts the segments that this durable snapshot does not need.
    FreeSegments(Box<SnapshotSummary>),
    /// The log is idle, and gives up its file descriptors until the next append.
    CloseFiles,
}

/// All that Raft needs stored, in the order of the fields.
///
/// One log's batches must reach its file in the order in which they were put out. Their fsyncs
/// may overlap, and may be shared with other logs.
pub struct Append {
    /// Echoed by [`Completion::Appended`].
    pub id: u64,
    pub batch: RecordBatch,
    /// Whether to make the log durable through this batch, with all earlier ones.
    pub sync: bool,
    /// Saved durably, in both durability modes.
    pub vote: Option<Vote>,
}

#[derive(Default)]
pub struct RecordBatch {
    /// The records after this index, if there are any, are dropped first.
    pub truncate_after: Option<u64>,
    pub records: Vec<Record>,
    /// Noted in the records, so that recovery knows how far it may apply.
    pub committed: u64,
    /// The records up to this index are durable already.
    pub synced: u64,
}

pub struct SaveSnapshot {
    /// The records up to this index are made durable first.
    pub sync_through: u64,
    /// The state at a seal. With none, the last snapshot only gets the newer manifest and members.
    pub capture: Option<(Position, Capture)>,
    pub consumed: Option<Consumed>,
    pub manifest: Arc<Manifest>,
    pub members: RaftConfig,
    pub local_metadata: LocalMetadata,
}

/// Messages that were deleted after a capture, and before their segments were uploaded.
pub struct Consumed {
    pub offsets: Range<u64>,
    /// The index by which all of them were deleted.
    pub as_of: u64,
}

/// Replaces the whole log by a snapshot from the leader.
pub struct InstallSnapshot {
    /// The snapshot in its envelope.
    pub snapshot: Bytes,
    pub vote: Vote,
    pub local_metadata: LocalMetadata,
    pub decode: fn(Bytes) -> Result<AnyState, Damage>,
}

pub type JobResult = Result<Completion, DiskError>;

pub enum Completion {
    Appended {
        id: u64,
    },
    /// A failure counts only if the leader still needs those records: a snapshot or a truncation
    /// may have removed them during the read.
    RecordsFetched {
        first: u64,
        term: u64,
        records: Result<Vec<Record>, DiskError>,
    },
    /// `snapshot` is in its envelope.
    SnapshotFetched {
        snapshot: Bytes,
        end: Position,
        members: Box<RaftConfig>,
    },
    SnapshotSaved {
        synced: u64,
        saved: Box<SnapshotSummary>,
        state_bytes: u64,
    },
    SnapshotInstalled {
        state: AnyState,
        snapshot: Box<LoadedSnapshot>,
    },
    Synced {
        through: u64,
    },
    SegmentsFreed,
    FilesClosed,
    /// A round of archiving that began in `term` has ended.
    Archived {
        term: u64,
        outcome: Box<ArchiveOutcome>,
    },
}

/// What a group keeps of a snapshot whose state its machine has taken.
pub struct LoadedSnapshot {
    pub saved: SnapshotSummary,
    pub members: RaftConfig,
    pub state_bytes: u64,
}

/// Any such error stops the replica: after a failed fsync, the page cache may show what the disk
/// does not hold.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct DiskError {
    pub message: Arc<str>,
    /// Space or descriptors ran out, so the replica can be opened again when there are some.
    pub is_shortage: bool,
}

/// Jobs of one priority should never wait for those of a lower one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// Clients wait for it.
    Append,
    /// A follower waits for it, or it is quick.
    Fetch,
    Maintenance,
}

impl Job {
    /// Whether it begins by adding records to the page cache, which seldom blocks.
    pub fn has_buffered_write(&self) -> bool {
        matches!(self, Self::Append(append) if append.batch.truncate_after.is_none())
    }

    pub fn priority(&self) -> Priority {
        match self {
            Self::Append(_) => Priority::Append,
            Self::FetchRecords { .. } | Self::CloseFiles => Priority::Fetch,
            _ => Priority::Maintenance,
        }
    }

    /// Whether it includes an fsync that clients wait for.
    pub fn is_commit_sync(&self) -> bool {
        matches!(self, Self::Append(append) if append.sync || append.vote.is_some())
    }
}
