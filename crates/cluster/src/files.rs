//! The two files beside a log's segments.

use bytes::Bytes;
use fairtail_log::envelope::{self, Stored};
use fairtail_log::{Error, LogDir, Position};
use fairtail_tier::Manifest;

use crate::NodeId;

/// Synced in both durability modes.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub(crate) struct Vote {
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(uint64, tag = "2")]
    pub voted_for: NodeId,
    /// An index that was both committed and synced. A log that ends below it is damaged.
    #[prost(uint64, tag = "3")]
    pub durable: u64,
}

impl Stored for Vote {
    const MAGIC: [u8; 4] = *b"FTVO";
}

impl Vote {
    pub(crate) fn load(dir: &LogDir) -> Result<Self, Error> {
        Ok(envelope::load_if_present(dir.disk(), &dir.path().join("vote"))?.unwrap_or_default())
    }

    pub(crate) fn save(&self, dir: &LogDir) -> Result<(), Error> {
        envelope::save(dir.disk(), &dir.path().join("vote"), self)
    }
}

/// A log's state at the end of a segment, with a manifest from then or later.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Snapshot {
    #[prost(message, required, tag = "1")]
    pub capture: Capture,
    #[prost(message, required, tag = "2")]
    pub manifest: Manifest,
    #[prost(uint64, repeated, tag = "3")]
    pub voters: Vec<NodeId>,
    /// This replica's segments up to this index predate a snapshot that it was sent.
    #[prost(uint64, tag = "4")]
    pub stale_through: u64,
}

/// A machine's state, taken as it applied a seal.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Capture {
    #[prost(message, required, tag = "1")]
    pub end: Position,
    #[prost(bytes = "bytes", tag = "2")]
    pub state: Bytes,
    /// The lowest offset that this state needs, if it knows one.
    #[prost(uint64, optional, tag = "3")]
    pub needed_from: Option<u64>,
}

impl Stored for Snapshot {
    const MAGIC: [u8; 4] = *b"FTSN";
}

impl Snapshot {
    pub(crate) fn load(dir: &LogDir) -> Result<Self, Error> {
        envelope::load(dir.disk(), &dir.path().join("snapshot"))
    }

    pub(crate) fn save(&self, dir: &LogDir) -> Result<(), Error> {
        envelope::save(dir.disk(), &dir.path().join("snapshot"), self)
    }

    pub(crate) fn remove_stale_segments(&self, dir: &LogDir) -> Result<(), Error> {
        let stale = dir.segments()?.into_iter().filter(|&segment| segment <= self.stale_through);
        stale.into_iter().try_for_each(|segment| dir.remove_segment(segment))
    }
}
