//! An operation that one node can carry out for another, and its bytes.
//!
//! ```text
//! a call:     its number u8 | the log u64 | Protocol Buffers fields
//! an answer:  0 | Protocol Buffers fields,  or  a failure's number u8 | a node u64 | the cause
//! ```

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use fairtail_log::{LogId, Millis};
use fairtail_raft::Error as LogError;
use prost::Message;

use crate::registry::Log;
use crate::{Broker, Error};

pub(crate) trait Call: Message + Default + Clone + 'static {
    /// Once released, a number keeps its meaning.
    const NUMBER: u8;
    /// False for a call that waits for as long as a subscription lasts, and is bounded with those.
    const TAKES_ROOM: bool = true;
    type Output: Output;

    /// Runs on a node that is taken to lead the log.
    fn run(
        self,
        broker: &Arc<Broker>,
        log: &Arc<Log>,
    ) -> impl Future<Output = Attempt<Self::Output>> + Send;

    /// Whether it may be made again when its outcome is unknown.
    fn is_repeatable(&self) -> bool {
        true
    }

    /// Whether a fenced node refuses it, be that the node that was asked or the leader.
    fn is_fenced_off(&self) -> bool {
        false
    }

    /// The call to make when earlier attempts have taken this long.
    fn after(&self, _waited: Millis) -> Self {
        self.clone()
    }
}

pub(crate) trait Output: Send + Sized + 'static {
    fn pack(self, bytes: &mut Vec<u8>);
    /// It is called even if the caller has gone.
    fn unpack(bytes: Bytes, broker: &Arc<Broker>, log: &Arc<Log>) -> Option<Self>;
}

impl<T: Message + Default + 'static> Output for T {
    fn pack(self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.encoded_len());
        self.encode(bytes).expect("a vector grows");
    }

    fn unpack(bytes: Bytes, _: &Arc<Broker>, _: &Arc<Log>) -> Option<Self> {
        Self::decode(bytes).ok()
    }
}

pub(crate) type Attempt<T> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) enum Failure {
    /// Another node, or a later attempt, may do better.
    Replica(LogError),
    Final(Error),
}

pub(crate) const NOT_HERE: Failure = Failure::Replica(LogError::NotLeader { leader: None });

impl From<LogError> for Failure {
    fn from(error: LogError) -> Self {
        Self::Replica(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl From<fairtail_tier::Error> for Failure {
    fn from(error: fairtail_tier::Error) -> Self {
        match error {
            fairtail_tier::Error::Closed => NOT_HERE,
            other => Self::Final(other.into()),
        }
    }
}

pub(crate) fn encode_call<C: Call>(log: LogId, call: &C) -> Bytes {
    let mut bytes = Vec::with_capacity(9 + call.encoded_len());
    bytes.put_u8(C::NUMBER);
    bytes.put_u64(log.0);
    call.encode(&mut bytes).expect("a vector grows");
    bytes.into()
}

/// Leaves the call's own fields in `bytes`.
pub(crate) fn decode_head(bytes: &mut Bytes) -> Option<(u8, LogId)> {
    Some((bytes.try_get_u8().ok()?, LogId(bytes.try_get_u64().ok()?)))
}

pub(crate) fn encode_answer(attempt: Attempt<impl Output>) -> Bytes {
    let (number, node, cause) = match attempt {
        Ok(output) => {
            let mut bytes = vec![0];
            output.pack(&mut bytes);
            return bytes.into();
        }
        Err(Failure::Final(Error::NotFound)) => (1, None, String::new()),
        Err(Failure::Final(Error::OverLimit(cause))) => (2, None, cause),
        Err(Failure::Final(Error::Invalid(cause))) => (3, None, cause),
        Err(Failure::Final(Error::Unavailable(cause))) => (4, None, cause),
        Err(Failure::Replica(LogError::NotLeader { leader })) => (5, leader, String::new()),
        Err(Failure::Replica(LogError::Stopped(cause))) => (6, None, cause.to_string()),
        Err(Failure::Replica(LogError::Failed(cause))) => (7, None, cause.to_string()),
        Err(Failure::Replica(LogError::Interrupted)) => (8, None, String::new()),
    };
    [&[number][..], &node.unwrap_or(0).to_be_bytes(), cause.as_bytes()].concat().into()
}

/// Returns the output's bytes. What cannot be understood is an unknown outcome.
pub(crate) fn decode_answer(mut bytes: Bytes) -> Attempt<Bytes> {
    let number = bytes.try_get_u8().map_err(|_| LogError::Interrupted)?;
    if number == 0 {
        return Ok(bytes);
    }
    let leader = bytes.try_get_u64().ok().filter(|&node| node != 0);
    let cause = String::from_utf8_lossy(&bytes).into_owned();
    Err(match number {
        1 => Error::NotFound.into(),
        2 => Error::OverLimit(cause).into(),
        3 => Error::Invalid(cause).into(),
        4 => Error::Unavailable(cause).into(),
        5 => LogError::NotLeader { leader }.into(),
        6 => LogError::Stopped(cause.into()).into(),
        7 => LogError::Failed(cause.into()).into(),
        _ => LogError::Interrupted.into(),
    })
}
