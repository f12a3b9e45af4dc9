//! What every action can use: the broker, and how this node's SQS port is addressed.

use std::sync::Arc;

use fairtail_broker::Broker;
use fairtail_net::memory::ClientMemory;

pub struct SqsService {
    pub broker: Arc<Broker>,
    pub memory: Arc<ClientMemory>,
    /// The host of queue URLs, for a client that sends no Host header.
    pub address: String,
    /// What queue URLs start with, whatever the client dialled.
    pub advertised: Option<String>,
    /// Whether clients dial this port with TLS.
    pub has_tls: bool,
}
