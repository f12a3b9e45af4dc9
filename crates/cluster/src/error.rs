use std::sync::Arc;

use crate::NodeId;

/// Why a request to a log failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was done. Ask the leader.
    #[error("this node does not lead the log")]
    NotLeader { leader: Option<NodeId> },
    /// It may have taken effect, or may yet.
    #[error("the request was interrupted, and may or may not have taken effect")]
    Interrupted,
    #[error("the log has been deleted")]
    Gone,
    /// The log serves nothing until the node restarts. A request under way may have taken effect.
    #[error("the log has stopped: {0}")]
    Stopped(Arc<str>),
}
