//! Converts an operation's failure to and from the error that travels between nodes.

use fairtail_machine::{Error, Failure, ReplicaError};
use fairtail_rpc::{CallError, CallErrorKind as Kind};

pub(crate) fn to_call_error(failure: Failure) -> CallError {
    match failure {
        Failure::Final(Error::NotFound) => CallError::new(Kind::NotFound, ""),
        Failure::Final(Error::OverLimit(cause)) => CallError::new(Kind::OverLimit, cause),
        Failure::Final(Error::Invalid(cause)) => CallError::new(Kind::Invalid, cause),
        Failure::Final(Error::Unavailable(cause)) => CallError::new(Kind::Unavailable, cause),
        Failure::Replica(ReplicaError::NotLeader { leader }) => {
            CallError { leader, ..CallError::new(Kind::NotLeader, "") }
        }
        Failure::Replica(ReplicaError::Stopped(cause)) => {
            CallError::new(Kind::ReplicaStopped, cause)
        }
        Failure::Replica(ReplicaError::Failed(cause)) => CallError::new(Kind::ReplicaFailed, cause),
        Failure::Replica(ReplicaError::Interrupted) => CallError::new(Kind::Interrupted, ""),
    }
}

pub(crate) fn from_call_error(error: CallError) -> Failure {
    match error.kind() {
        Kind::NotFound => Error::NotFound.into(),
        Kind::OverLimit => Error::OverLimit(error.cause).into(),
        Kind::Invalid => Error::Invalid(error.cause).into(),
        Kind::Unavailable | Kind::Overloaded | Kind::UnknownMethod | Kind::BadMessage => {
            Error::Unavailable(error.cause).into()
        }
        Kind::NotSent | Kind::NotLeader => ReplicaError::NotLeader { leader: error.leader }.into(),
        Kind::ReplicaStopped => ReplicaError::Stopped(error.cause.into()).into(),
        Kind::ReplicaFailed => ReplicaError::Failed(error.cause.into()).into(),
        Kind::Interrupted => ReplicaError::Interrupted.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_failure_survives_the_trip() {
        for failure in [
            Failure::Final(Error::NotFound),
            Failure::Final(Error::OverLimit("too many".into())),
            Failure::Final(Error::Invalid("too long".into())),
            Failure::Final(Error::Unavailable("no space".into())),
            Failure::Replica(ReplicaError::NotLeader { leader: Some(3) }),
            Failure::Replica(ReplicaError::Stopped("a bad disk".into())),
            Failure::Replica(ReplicaError::Failed("a bad sync".into())),
            Failure::Replica(ReplicaError::Interrupted),
        ] {
            let sent = format!("{failure:?}");
            assert_eq!(format!("{:?}", from_call_error(to_call_error(failure))), sent);
        }
    }

    #[test]
    fn an_error_of_a_later_release_is_an_unknown_outcome() {
        let failure = from_call_error(CallError { kind: 400, ..CallError::default() });
        assert!(matches!(failure, Failure::Replica(ReplicaError::Interrupted)));
    }
}
