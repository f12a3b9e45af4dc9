//! The replica manager: creates, opens and removes this node's replicas to match the catalogue.

mod erase;
mod manager;
mod stopped;
mod supervisor;

pub use manager::ReplicaManager;
pub use manager::first_state;
pub(crate) use manager::{ApplyCatalogue, MachineConfig};
pub(crate) use supervisor::{handle_notices, start_reconciling};
