//! The parts of a group's state. Each keeps its own fields and timers, and knows no other part.
//! The modules of `group` join them.

pub(crate) mod election;
pub(crate) mod follower;
pub(crate) mod heartbeats;
pub(crate) mod requests;
pub(crate) mod stop;
pub(crate) mod transfer;
pub(crate) mod writes;
