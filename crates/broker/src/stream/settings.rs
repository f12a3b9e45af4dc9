//! What a stream was created with. Of these only its retention can change.

use fairtail_log::Millis;
use fairtail_raft::SEGMENT_BYTES;
use fairtail_tier::Retention;
use prost::Message;

const DEFAULT_REPLICAS: u32 = 3;
const DEFAULT_FILTER_BYTES: u8 = 16;
const MIN_SEGMENT_BYTES: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Settings {
    #[prost(uint64, optional, tag = "1")]
    pub max_age: Option<Millis>,
    #[prost(uint64, optional, tag = "2")]
    pub max_bytes: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub segment_bytes: Option<u64>,
    #[prost(uint32, optional, tag = "4")]
    pub replicas: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub filter_bytes: Option<u32>,
    #[prost(enumeration = "Locator", optional, tag = "6")]
    pub locator: Option<i32>,
}

impl Settings {
    pub fn retention(&self) -> Retention {
        Retention { max_age: self.max_age, max_bytes: self.max_bytes }
    }

    pub(super) fn effective_replicas(&self) -> u32 {
        self.replicas.unwrap_or(DEFAULT_REPLICAS)
    }

    pub(super) fn effective_filter_bytes(&self) -> u8 {
        self.filter_bytes.and_then(|bytes| bytes.try_into().ok()).unwrap_or(DEFAULT_FILTER_BYTES)
    }

    pub(super) fn effective_segment_bytes(&self) -> u64 {
        self.segment_bytes.unwrap_or(SEGMENT_BYTES).clamp(MIN_SEGMENT_BYTES, SEGMENT_BYTES)
    }

    /// Whether both describe the same stream, whichever defaults they spell out.
    pub(super) fn is_equivalent(&self, other: &Self) -> bool {
        let meaning = |s: &Self| {
            let sizes = (s.effective_filter_bytes(), s.effective_segment_bytes());
            (s.retention(), s.effective_replicas(), sizes, s.locator())
        };
        meaning(self) == meaning(other)
    }
}

/// Where its first leader is. Placement may move it later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum Locator {
    Balanced = 0,
    ClientLocal = 1,
}
