//! The RabbitMQ Stream protocol as bytes, for the server and the client alike. There is no I/O here.

pub mod amqp;
mod builder;
mod chunk;
mod code;
pub mod fields;
mod framing;
pub mod message;
mod offset;
pub mod request;

pub use builder::Frame;
pub use chunk::Chunk;
pub use code::{Code, CorrelationId, Fault, IMPORT_VERSION, key};
pub use framing::{DEFAULT_MAX_PUBLISH_FRAME, DEFAULT_OFFERED_FRAME, split_frame};
pub use offset::OffsetSpec;
