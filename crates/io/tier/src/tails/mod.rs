//! Shared objects, each of which holds the newest records of many slow logs.
//!
//! A fragment for each log in each upload interval would cost a put for each. So a node uploads all
//! those *tails* as one object, and the logs seal their segments much less often. Only a restore
//! reads a shared object, and no manifest lists one. It is garbage once each of its logs has
//! uploaded the segment that the tail was from.

mod collect;
mod object;
mod restore;

pub use collect::TailCollector;
pub use object::{TailCursor, TailsBuilder, TailsName};
pub use restore::StagedTails;
pub(crate) use restore::{Piece, chain};

/// An open segment with more than this is worth a fragment of its own.
pub const MAX_SHARED_BYTES: u64 = 1_000_000;
