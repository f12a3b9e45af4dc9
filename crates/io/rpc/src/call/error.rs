use std::{fmt, io};

use crate::proto::{CallError, CallErrorKind};

impl CallError {
    pub fn new(kind: CallErrorKind, cause: impl ToString) -> Self {
        Self { kind: kind.into(), cause: cause.to_string(), leader: None }
    }

    pub fn unknown_method(method: u32) -> Self {
        let cause = format!("another node does not know RPC method {method}: finish the upgrade");
        Self::new(CallErrorKind::UnknownMethod, cause)
    }

    pub(super) fn not_sent() -> Self {
        Self::new(CallErrorKind::NotSent, "there is no connection to the other node")
    }

    pub(super) fn interrupted(cause: impl ToString) -> Self {
        Self::new(CallErrorKind::Interrupted, cause)
    }

    pub(super) fn connection_lost() -> Self {
        Self::interrupted("the connection to the other node was lost")
    }

    pub(super) fn cancelled() -> Self {
        Self::interrupted("the call was cancelled")
    }

    /// The call may have had its effect by the time that one of its later messages is unreadable.
    pub(super) fn unreadable(error: prost::DecodeError) -> Self {
        Self::interrupted(format!("another node's message cannot be read: {error}"))
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause.as_str() {
            "" => write!(formatter, "the call failed: {:?}", self.kind()),
            cause => formatter.write_str(cause),
        }
    }
}

impl std::error::Error for CallError {}

impl From<CallError> for io::Error {
    fn from(error: CallError) -> Self {
        Self::other(error)
    }
}
