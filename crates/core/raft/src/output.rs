//! What a driver asks its node to do.

use std::sync::Arc;

use fairtail_log::{LogId, Millis};
use fairtail_machine::NodeId;
use fairtail_tier::{ArchiveRound, LogView};

use crate::job::Job;
use crate::message::PeerMessage;
use crate::shutdown::StopStatus;

/// An open segment that a client has changed.
pub struct OpenTail {
    pub view: Arc<LogView>,
    /// Its first index.
    pub segment: u64,
    pub changed_at: Millis,
}

pub enum Output {
    Send(LogId, PeerMessage),
    /// Disk work. Its result must come back as an input.
    Run(LogId, Job),
    /// A round of work on the object store. Its result must come back as an input.
    Archive(Box<ArchiveRound>),
    /// For as long as this replica leads and the segment is open and small, the node is to upload
    /// its records in shared objects, and in the end have it sealed.
    ShareTail(OpenTail),
    /// A value that may take too long to free on the driver's thread.
    Drop(Box<dyn Send>),
    /// The node that this replica takes to lead has changed.
    LeaderChanged(LogId, Option<NodeId>),
    /// The log's members are those of this version of its assignment.
    MoveCompleted(LogId, u64),
    /// The replica has failed, and its jobs have ended. After a shortage of space or of
    /// descriptors it can be opened and added again.
    Stopped {
        log: LogId,
        is_shortage: bool,
    },
    /// The driver has let the log go, and no job is using its files.
    Removed(LogId),
    /// The driver's clean stop has moved on.
    StopStatus(Box<StopStatus>),
}
