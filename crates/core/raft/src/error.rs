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
    /// It was under way when this replica stopped, and may have taken effect.
    #[error("the log has stopped: {0}")]
    Failed(Arc<str>),
    /// Nothing was done, and this replica serves nothing.
    #[error("the log has stopped: {0}")]
    Stopped(Arc<str>),
}
