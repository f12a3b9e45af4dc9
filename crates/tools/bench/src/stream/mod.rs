//! Loads over the RabbitMQ Stream protocol.

mod batch;
mod latency;
mod publish;
mod replay;
mod server;

pub use batch::MIN_MESSAGE_BYTES;
pub use latency::{Latency, Timed};
pub use publish::{Publish, Published};
pub use replay::{Replay, Replayed};
pub use server::StreamEndpoint;
