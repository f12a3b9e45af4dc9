//! A client of any server of the RabbitMQ Stream protocol, with as much as it takes to import a
//! stream and to generate load.

mod client;
mod connection;
mod import;

pub use client::{Login, OK, StreamClient};
pub use connection::{FrameReceiver, FrameSender};
pub use import::{Import, ImportOptions, ImportProgress, Imported};
