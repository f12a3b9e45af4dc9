//! HTTP/1.1, one connection at a time.

pub mod browser;
pub mod client;
pub mod server;
