//! The disk side of a Raft group. [`Host`] creates, repairs and opens a replica's files, and
//! [`ReplicaFiles`] carries out the jobs that its group then asks for.
//!
//! This crate starts no thread. The caller decides where each blocking call runs.

mod error;
mod files;
mod host;
mod vote;
mod writer;

pub use files::{DiskTask, ReplicaFiles};
pub use host::Host;
