//! The operations on a stream and their outcomes, as `proto/stream/api.proto` defines them.

use fairtail_log::Payload;
use fairtail_machine::{Error, Retention};

pub use crate::proto::request::Operation;
pub use crate::proto::response::Outcome;
pub use crate::proto::{
    Batch, Chunk, Description, Evictions, Found, GroupHeartbeat, Inspection, ListOffsets, Member,
    MemberState, Origin, Request, Response, RetentionLimits, Sequence, StoredOffset, StoredOffsets,
    Write,
};

/// How many consumers, or stored offsets, an operator is shown.
pub const MAX_LISTED: usize = 100;

impl Operation {
    /// Whether it is answered without a record of its own, and so needs a ReadIndex round.
    pub fn needs_read_index(&self) -> bool {
        matches!(
            self,
            Self::GetSequence(_)
                | Self::GetOffset(_)
                | Self::Describe(())
                | Self::Inspect(())
                | Self::ListOffsets(_)
        )
    }

    /// Whether it may be retried when its outcome is unknown.
    pub fn is_idempotent(&self) -> bool {
        match self {
            Self::Write(write) => write.is_idempotent(),
            _ => true,
        }
    }

    /// Whether a fenced cluster allows it, because it helps to get messages out.
    pub fn is_allowed_when_fenced(&self) -> bool {
        match self {
            Self::Write(write) => write.batch.is_none(),
            Self::GroupHeartbeat(_) => true,
            _ => self.needs_read_index(),
        }
    }
}

impl Write {
    /// The stream drops the repeats of a named publisher's batch.
    pub fn is_idempotent(&self) -> bool {
        self.batch.as_ref().is_none_or(|batch| !batch.publisher.is_empty())
    }

    /// About how much memory it holds, with the ids that wait for their confirms.
    pub fn bytes(&self) -> usize {
        let bytes = |batch: &Batch| batch.chunk.data.len() + 8 * batch.chunk.entries as usize;
        self.batch.as_ref().map_or(0, bytes)
    }
}

impl Batch {
    /// `ids` are the publishing ids of the entries. If the publisher has a name, an entry whose
    /// id is not above that name's highest is dropped, and counts as published.
    pub fn new(payload: Payload, publisher: &str, ids: &[u64]) -> Self {
        let ids = if publisher.is_empty() { Vec::new() } else { ids.to_vec() };
        Self {
            chunk: payload.into(),
            publisher: publisher.into(),
            ids,
            follows: None,
            origin: None,
        }
    }
}

/// The error for a batch that would leave a gap in its publisher's sequence.
pub fn behind_a_failure() -> Error {
    Error::Unavailable("an earlier message of this publisher was not stored".into())
}

impl From<Payload> for Chunk {
    fn from(Payload { data, entries, messages, checksum, filter }: Payload) -> Self {
        Self { data, entries: entries.into(), messages, checksum, filter }
    }
}

impl From<Chunk> for Payload {
    fn from(Chunk { data, entries, messages, checksum, filter }: Chunk) -> Self {
        Self { data, entries: entries as u16, messages, checksum, filter }
    }
}

impl From<Retention> for RetentionLimits {
    fn from(Retention { max_age, max_bytes }: Retention) -> Self {
        Self { max_age, max_bytes }
    }
}

impl From<RetentionLimits> for Retention {
    fn from(RetentionLimits { max_age, max_bytes }: RetentionLimits) -> Self {
        Self { max_age, max_bytes }
    }
}
