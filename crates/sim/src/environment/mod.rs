//! What a broker takes from the world around it.
//!
//! Tokio cannot end all the tasks of one broker, so a process that has ended is cut off instead: its
//! threads are never scheduled again, and its disk, sockets and store do nothing for it.
//!
//! A fault is given the time at which it ends, so nothing has to undo it.

mod disk;
mod network;
mod platform;
mod store;

pub(crate) use disk::SimDisk;
pub(crate) use network::SimNetwork;
pub(crate) use platform::{Boot, SimPlatform};
pub(crate) use store::SimStore;
