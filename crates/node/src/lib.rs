//! Runs the core on threads, and carries out its effects.

mod inbox;
mod pool;

pub use pool::{Notice, Pool, Replica, Workers};
