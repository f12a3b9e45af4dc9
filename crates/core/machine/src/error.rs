//! Why a request fails.

use std::fmt::Display;
use std::sync::Arc;

use crate::NodeId;

/// Why an operation failed, by what the client should do about it.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("it does not exist")]
    NotFound,
    #[error("{0}")]
    OverLimit(String),
    #[error("{0}")]
    Invalid(String),
    /// Worth retrying. A write may or may not have taken effect.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    pub fn unavailable(cause: impl Display) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

/// Why one replica could not serve a request.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReplicaError {
    /// Nothing was done. Ask the leader.
    #[error("this node does not lead the log")]
    NotLeader { leader: Option<NodeId> },
    /// The request may have taken effect, or may yet.
    #[error("the request was interrupted, and may or may not have taken effect")]
    Interrupted,
    /// The request was under way when this replica stopped, and may have taken effect.
    #[error("the log has stopped: {0}")]
    Failed(Arc<str>),
    /// Nothing was done, and this replica serves nothing.
    #[error("the log has stopped: {0}")]
    Stopped(Arc<str>),
}

/// The failure of one attempt at a request.
#[derive(Debug)]
pub enum Failure {
    /// Another node, or a later attempt, may do better.
    Replica(ReplicaError),
    Final(Error),
}

impl Failure {
    pub const NOT_LEADER: Self = Self::Replica(ReplicaError::NotLeader { leader: None });
}

impl From<ReplicaError> for Failure {
    fn from(error: ReplicaError) -> Self {
        Self::Replica(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl From<ReplicaError> for Error {
    fn from(error: ReplicaError) -> Self {
        Self::unavailable(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Replica(error) => error.into(),
            Failure::Final(error) => error,
        }
    }
}
