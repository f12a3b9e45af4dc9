//! Loads over the RabbitMQ Stream protocol.

mod batch;
mod consume;
mod latency;
mod publish;
mod replay;
mod server;

pub use batch::MIN_MESSAGE_BYTES;
pub use consume::{Consume, Consumed};
pub use latency::{Latency, Timed};
pub use publish::{Publish, Published};
pub use replay::{Replay, Replayed};
pub use server::StreamEndpoint;
