//! The server of the RabbitMQ Stream protocol: connections, sessions and deliveries. The frames
//! are in `fairtail_stream_codec`, and the broker does the work.

mod admission;
mod client;
mod config;
mod connection;
mod convert;
mod delivery;
mod frames;
mod handshake;
mod large_frames;
mod metadata;
mod outbox;
mod publishing;
mod session;
mod single_active;
mod subscription;
mod topology;
mod used_streams;

pub use config::{AdvertisedAddress, StreamServer};
pub use fairtail_stream_codec::{DEFAULT_MAX_PUBLISH_FRAME, DEFAULT_OFFERED_FRAME};
pub use large_frames::LargeFrames;
