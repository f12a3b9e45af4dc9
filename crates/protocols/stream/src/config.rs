//! What all connections of one node share.

use std::sync::Arc;
use std::time::Duration;

use fairtail_broker::Broker;
use fairtail_net::memory::ClientMemory;
use tokio_util::sync::CancellationToken;

use crate::large_frames::LargeFrames;

/// How long a client has to read the last frames of a connection that is closing.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Where clients are told to find a node.
#[derive(Clone)]
pub struct AdvertisedAddress {
    pub host: String,
    pub port: u16,
}

pub struct StreamServer {
    pub broker: Arc<Broker>,
    pub memory: Arc<ClientMemory>,
    pub large_frames: Arc<LargeFrames>,
    /// Offered in Tune, and the limit for every frame but a Publish.
    pub offered_frame: u32,
    pub max_publish_frame: u32,
    pub handshake_timeout: Duration,
    /// How long a member of a group has to answer a change of its role.
    pub consumer_update_timeout: Duration,
    /// Ends every connection.
    pub stopping: CancellationToken,
}
