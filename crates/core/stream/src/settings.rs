//! The meaning of a stream's settings, with their defaults.

use fairtail_machine::{Retention, SEGMENT_BYTES};

use crate::proto::Settings;

/// RabbitMQ's limit, which leaves room for as many messages again in a signed number.
pub const MAX_INITIAL_OFFSET: u64 = (1 << 62) - 1;
const DEFAULT_REPLICAS: u32 = 3;
const DEFAULT_FILTER_BYTES: u8 = 16;
const MIN_SEGMENT_BYTES: u64 = 4096;

impl Settings {
    pub fn retention(&self) -> Retention {
        Retention { max_age: self.max_age, max_bytes: self.max_bytes }
    }

    pub fn effective_replicas(&self) -> u32 {
        self.replicas.unwrap_or(DEFAULT_REPLICAS)
    }

    pub fn effective_filter_bytes(&self) -> u8 {
        self.filter_bytes.and_then(|bytes| bytes.try_into().ok()).unwrap_or(DEFAULT_FILTER_BYTES)
    }

    pub(crate) fn effective_segment_bytes(&self) -> u64 {
        self.segment_bytes.unwrap_or(SEGMENT_BYTES).clamp(MIN_SEGMENT_BYTES, SEGMENT_BYTES)
    }

    /// Whether both describe the same stream, whichever defaults they spell out.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        let meaning = |s: &Self| {
            let sizes = (s.effective_filter_bytes(), s.effective_segment_bytes());
            (s.retention(), s.effective_replicas(), sizes, s.locator(), s.initial_offset())
        };
        meaning(self) == meaning(other)
    }
}
