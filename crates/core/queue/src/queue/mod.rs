//! [`Queue`], which joins the ledger to the leader's dispatcher.

mod apply;
mod dropping;
mod leading;
mod state;

pub use state::Queue;
