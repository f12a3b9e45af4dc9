//! Tests of whole nodes on in-memory connections. They run on Tokio's paused clock, which moves
//! only when no task can, so a timeout shows that something is stuck and not that it is slow.

mod bad_input;
mod calls;
mod handshakes;
mod replication;
mod streams;
mod test_network;
