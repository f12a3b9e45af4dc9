//! The node's part in the cluster: changing the catalogue, membership, placement, and what an
//! operator sees of those.

mod changes;
pub(crate) mod controller;
pub(crate) mod loads;
pub(crate) mod membership;
mod redundancy;
pub(crate) mod shared_store;
pub(crate) mod status;

pub use membership::removed;
pub use redundancy::{ReplicaLoss, assign, degraded_logs, replica_loss};
pub use status::{NodeStatus, Status, status};
