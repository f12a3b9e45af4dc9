//! The file that holds a replica's term and vote.

use fairtail_log::envelope::Stored;
use fairtail_storage::small_file;
use fairtail_storage::{Error, LogDir};

use crate::ReplicaId;

/// Synced in both durability modes.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub(crate) struct Vote {
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(uint64, tag = "2")]
    pub voted_for: ReplicaId,
    /// An index that was both committed and synced. A log that ends below it is damaged.
    #[prost(uint64, tag = "3")]
    pub durable: u64,
    /// How many of its node's power cuts this replica has recovered from.
    #[prost(uint64, tag = "4")]
    pub power_cuts: u64,
}

impl Stored for Vote {
    const MAGIC: [u8; 4] = *b"FTVO";
}

impl Vote {
    pub(crate) fn load(dir: &LogDir) -> Result<Self, Error> {
        small_file::load(dir.disk(), &dir.path().join("vote"))
    }

    pub(crate) fn save(&self, dir: &LogDir) -> Result<(), Error> {
        small_file::save(dir.disk(), &dir.path().join("vote"), self)
    }
}
