//! What a driver asks its node to do.

use fairtail_log::LogId;
use fairtail_machine::NodeId;
use fairtail_tier::ArchiveRound;

use crate::job::Job;
use crate::message::PeerMessage;
use crate::shutdown::StopStatus;

pub enum Output {
    Send(LogId, PeerMessage),
    /// Disk work. Its result must come back as an input.
    Run(LogId, Job),
    /// A round of work on the object store. Its result must come back as an input.
    Archive(Box<ArchiveRound>),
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
