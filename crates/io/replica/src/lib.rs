//! The disk side of a Raft group. [`Host`] creates, repairs and opens a replica's files, and
//! [`ReplicaFiles`] carries out the jobs that its group then asks for. The node's [`Journal`] lets
//! many replicas share an fsync.
//!
//! This crate starts no thread. The caller decides where each blocking call runs.

mod error;
mod files;
mod host;
mod journal;
mod redo;
mod vote;
mod writer;

pub use files::{DiskTask, ReplicaFiles};
pub use host::Host;
pub use journal::{Journal, JournalCommit, OnCommit};
