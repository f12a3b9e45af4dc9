//! The settings of groups and of drivers.

use std::sync::Arc;

use fairtail_log::Millis;
use fairtail_machine::NodeId;
use fairtail_tier::Tier;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// A record is committed once a majority has it on disk.
    Fsync,
    /// A record is committed once a majority has handed it to the operating system.
    Os,
}

#[derive(Clone)]
pub struct GroupConfig {
    pub node: NodeId,
    /// Only asked whether there is a store, and when archiving is next due.
    pub tier: Arc<Tier>,
    pub durability: Durability,
    /// The longest that a client's change waits to be uploaded.
    pub upload_interval: Millis,
    /// Whether the node uploads small tails in shared objects, and says when to seal them.
    pub shares_uploads: bool,
    /// How often this node has gone down while it held writes that were not synced.
    pub power_cuts: u64,
}

impl GroupConfig {
    pub(crate) fn has_store(&self) -> bool {
        self.tier.store().is_some()
    }
}

/// Bounds on a driver's memory, and on the work of one turn. Simulations lower them.
#[derive(Debug, Clone, Copy)]
pub struct DriverLimits {
    /// With this much waiting for the disk, a follower drops appends and a leader holds requests.
    pub unwritten_bytes_per_log: u64,
    /// With this much in all logs, that is so for every log that has anything waiting.
    pub unwritten_bytes: u64,
    /// A batch of this size is written at once, without waiting for the running fsync.
    pub early_write_bytes: u64,
    /// Applied records that a leader keeps in memory for followers that lack them.
    pub cached_bytes_per_log: u64,
    pub cached_bytes: u64,
    /// The size of one read from disk for a follower.
    pub fetch_bytes: u64,
    /// A log that has applied this many bytes of commands lets the other logs run.
    pub command_bytes_per_turn: u64,
    /// How many logs one turn wakes for timers, for a change of peers, or visits for stats.
    pub logs_per_turn: usize,
    /// Elections and transfers of leadership that may be under way at once.
    pub concurrent_elections: usize,
}

impl Default for DriverLimits {
    fn default() -> Self {
        Self {
            unwritten_bytes_per_log: 64 << 20,
            unwritten_bytes: 256 << 20,
            early_write_bytes: 256 << 10,
            cached_bytes_per_log: 8 << 20,
            cached_bytes: 32 << 20,
            fetch_bytes: 2 << 20,
            command_bytes_per_turn: 32 << 10,
            logs_per_turn: 256,
            concurrent_elections: 64,
        }
    }
}
