//! The cluster's metadata, called the catalogue: the logs, the nodes and the users, and which node
//! holds which replica.
//!
//! It records intent, which a node carries out idempotently and can resume after a crash. Only
//! what is committed here lets a log's files be removed.

mod change;
mod clock_steps;
mod listing;
mod machine;
mod placement;
mod proto;
mod queries;
mod roster;
mod state;
mod users;

use fairtail_log::LogId;
use fairtail_machine::NodeId;

pub use change::{Assignment, Change, Command, Creation, Link, Mark, Moves, Outcome, Verdict};
pub use clock_steps::{ClockStep, ClockSteps};
pub use listing::{Listing, LogKind, Placed, Placement};
pub use machine::{CatalogueMachine, Update};
pub use proto::SuperCreation;
pub use roster::{Member, Role};
pub use state::{Changed, State};
pub use users::{Allow, Declaration, MAX_USERS, Reencryption, User, UserEdit, UserList};

pub const LOG: LogId = LogId(0);
/// The id of the node that founds a cluster or restores one.
pub const FOUNDER: NodeId = 1;
