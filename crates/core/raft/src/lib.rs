//! Every queue, every stream and the catalogue is a Raft group. A single node runs groups of one.
//!
//! A [`Driver`] owns many groups. It has no thread, socket or clock: inputs and the time come
//! in, and messages and slow work go out, so a test can replay it from a seed. The node runs
//! drivers on real threads. Raft's own types stay inside this crate and out of every stored format.

mod driver;
mod entry;
mod group;
mod job;
mod leader;
mod maintenance;
mod message;
mod peers;
mod proto;
mod raft_logger;
mod recovery;
mod shutdown;
mod stats;
mod storage;
mod syncs;
mod vote;

use std::path::PathBuf;
use std::sync::Arc;

use fairtail_log::{LogId, Millis};
use fairtail_machine::{Capture, EncodedState, Machine, ReplicaError as Error};
use fairtail_storage::{Disk, LogDir};
use fairtail_tier::Tier;

pub use driver::{Driver, Input, Output};
pub use fairtail_machine::NodeId;
pub use group::{Group, Intent};
pub use job::{Done, Job};
pub use leader::FindQueue;
pub use message::{PeerMessage, Wire};
pub use peers::{Peers, Presence, ReplicaId, is_majority, node_of, replica_id};
pub use shutdown::StopStatus;
pub use stats::{DriverStats, LogStats};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// A majority has a record on disk before it is committed.
    Fsync,
    /// A majority has handed it to the operating system.
    Os,
}

/// What the groups of one node have in common.
#[derive(Clone)]
pub struct Host {
    pub node: NodeId,
    pub disk: Arc<dyn Disk>,
    /// Holds a directory for each log.
    pub logs_dir: PathBuf,
    pub tier: Arc<Tier>,
    pub durability: Durability,
    /// The longest that a client's change waits for its segment to be sealed and uploaded.
    pub upload_interval: Millis,
    /// How often the machine has gone down while it held writes that were not synced.
    pub power_cuts: u64,
}

impl Host {
    pub fn dir(&self, log: LogId) -> LogDir {
        LogDir::new(self.disk.clone(), &self.logs_dir, log)
    }
}
