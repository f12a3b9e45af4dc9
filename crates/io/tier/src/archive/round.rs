//! The input and the outcome of one round of archiving.

use std::sync::Arc;

use bytes::Bytes;
use fairtail_log::Millis;
use fairtail_machine::Retention;
use fairtail_storage::Span;

use crate::manifest::Extent;
use crate::{Edit, Error, LogView, SnapshotSummary};

/// Bounds the extents that one round drops or deletes, and so the size of its edit.
pub(super) const MAX_STEPS_PER_ROUND: usize = 1000;

/// Decides what a log uploads, compacts and drops.
#[derive(Clone)]
pub struct ArchivePolicy {
    /// The durable snapshot. Its manifest must include every edit that dropped something.
    pub saved: SnapshotSummary,
    pub retention: Retention,
    /// The log is truncated before this offset.
    pub first_offset: u64,
    /// The bodies of the messages that were deleted before this index are to be erased.
    pub erase_through: u64,
    pub segment_bytes: u64,
    pub upload_interval: Millis,
    /// Sealed segments wait until then, in the hope that their messages will all be deleted.
    pub upload_at: Millis,
    /// The node is stopping, so the store should get the latest snapshot.
    pub is_last: bool,
}

/// One round that a log's leader asks for.
pub struct ArchiveRound {
    pub view: Arc<LogView>,
    pub rules: ArchivePolicy,
    pub term: u64,
    pub now: Millis,
    /// Nothing past this index is uploaded, or the store could hold what a power cut takes back.
    pub synced: u64,
    /// An earlier leader or an unfinished round may have left objects that no manifest lists.
    pub suspects_orphans: bool,
}

#[derive(Default)]
pub struct ArchiveOutcome {
    /// For the leader to commit.
    pub edit: Option<Edit>,
    /// A step that fails does not stop the others, so there may be an edit too.
    pub failure: Option<Error>,
    /// A segment was freed during the round, so the edit lacks the fragments uploaded after it.
    pub has_left_orphans: bool,
    /// No orphan is left.
    pub has_swept: bool,
}

impl ArchiveOutcome {
    /// If not, the store may hold objects that no manifest lists, and a later round must sweep.
    pub fn is_complete(&self) -> bool {
        self.failure.is_none() && !self.has_left_orphans
    }
}

impl ArchiveRound {
    /// The extent of a new object that is made from others.
    pub(super) fn derived(&self, span: Span, level: u32, bytes: &Bytes) -> Extent {
        Extent {
            span,
            level,
            term: self.term,
            serial: self.now.max(1),
            size: bytes.len() as u64,
            blanks: 0,
        }
    }
}
