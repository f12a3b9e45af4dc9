//! What every protocol needs of the network: listeners, TLS, HTTP/1.1 connections, and a bound on
//! the memory that clients hold. Nothing here knows of queues or streams.

pub mod http;
mod listener;
pub mod memory;
pub mod tcp;
pub mod tls;

pub use listener::{ConnectionGroup, Listener};
