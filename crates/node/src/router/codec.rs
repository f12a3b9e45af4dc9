//! The bytes of a call between nodes, and of its answer.
//!
//! ```text
//! a call:     its number u8 | the log u64 | Protocol Buffers fields
//! an answer:  0 | Protocol Buffers fields,  or  a failure's number u8 | a node u64 | the cause
//! ```

use bytes::{Buf, BufMut, Bytes};
use fairtail_log::LogId;
use fairtail_machine::{Error, Failure, ReplicaError};
use prost::Message;

pub(crate) fn encode_call(number: u8, log: LogId, call: &impl Message) -> Bytes {
    let mut bytes = Vec::with_capacity(9 + call.encoded_len());
    bytes.put_u8(number);
    bytes.put_u64(log.0);
    call.encode(&mut bytes).expect("a vector grows");
    bytes.into()
}

/// Leaves the call's own fields in `bytes`.
pub(crate) fn decode_head(bytes: &mut Bytes) -> Option<(u8, LogId)> {
    Some((bytes.try_get_u8().ok()?, LogId(bytes.try_get_u64().ok()?)))
}

pub(crate) fn encode_answer(attempt: Result<impl FnOnce(&mut Vec<u8>), Failure>) -> Bytes {
    let (number, node, cause) = match attempt {
        Ok(pack) => {
            let mut bytes = vec![0];
            pack(&mut bytes);
            return bytes.into();
        }
        Err(Failure::Final(Error::NotFound)) => (1, None, String::new()),
        Err(Failure::Final(Error::OverLimit(cause))) => (2, None, cause),
        Err(Failure::Final(Error::Invalid(cause))) => (3, None, cause),
        Err(Failure::Final(Error::Unavailable(cause))) => (4, None, cause),
        Err(Failure::Replica(ReplicaError::NotLeader { leader })) => (5, leader, String::new()),
        Err(Failure::Replica(ReplicaError::Stopped(cause))) => (6, None, cause.to_string()),
        Err(Failure::Replica(ReplicaError::Failed(cause))) => (7, None, cause.to_string()),
        Err(Failure::Replica(ReplicaError::Interrupted)) => (8, None, String::new()),
    };
    [&[number][..], &node.unwrap_or(0).to_be_bytes(), cause.as_bytes()].concat().into()
}

/// Returns the output's bytes. What cannot be understood is an unknown outcome.
pub(crate) fn decode_answer(mut bytes: Bytes) -> Result<Bytes, Failure> {
    let number = bytes.try_get_u8().map_err(|_| ReplicaError::Interrupted)?;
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
        5 => ReplicaError::NotLeader { leader }.into(),
        6 => ReplicaError::Stopped(cause.into()).into(),
        7 => ReplicaError::Failed(cause.into()).into(),
        _ => ReplicaError::Interrupted.into(),
    })
}
