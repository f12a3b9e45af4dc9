//! SQS has no sessions, so a connection stands for one consumer, and belongs to the user who last
//! signed a request on it.

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fairtail_broker::Broker;
use fairtail_broker::connections::{ListedConnection, label};
use fairtail_broker::users::{Access, ConnectionSlot};
use hyper::Version;
use hyper::header::CONNECTION;
use hyper::header::USER_AGENT;
use hyper::http::request::Parts;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::error::{Error, ErrorKind};

pub(crate) const PROTOCOL: &str = "sqs";
/// What a queue takes for "cannot be told from other consumers".
const ANONYMOUS: u64 = 0;

/// The state of one client connection.
pub struct Connection {
    consumer: AtomicU64,
    slot: Mutex<Option<ConnectionSlot>>,
    pub(crate) address: SocketAddr,
    listed: ListedConnection,
}

impl Connection {
    pub(crate) fn new(broker: &Broker, address: SocketAddr) -> Self {
        let listed = broker.connections.add(PROTOCOL, address);
        Self {
            consumer: Uuid::new_v4().as_u64_pair().1.into(),
            slot: Mutex::default(),
            address,
            listed,
        }
    }

    /// Returns when an operator closes the connection.
    pub async fn closing(&self) {
        self.listed.closing().await;
    }

    pub(crate) fn count_for(&self, access: &Access, head: &Parts) -> Result<(), Error> {
        self.listed.details(|details| {
            if details.user.as_deref() != access.name() {
                details.user = access.name().map(String::from);
            }
            if details.client.is_none() {
                details.client =
                    head.headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()).map(label);
            }
        });
        let counted = access.connect(&mut self.slot.lock());
        counted.map_err(|refusal| ErrorKind::RequestThrottled.with(refusal.to_string()))
    }

    /// A client that closes its connection after each request would be a new consumer every time.
    pub(crate) fn consumer(&self, head: &Parts) -> u64 {
        let is_kept = match head.headers.get(CONNECTION).map(|value| value.as_bytes()) {
            Some(value) => !value.eq_ignore_ascii_case(b"close"),
            None => head.version >= Version::HTTP_11,
        };
        if is_kept { self.consumer.load(Relaxed) } else { ANONYMOUS }
    }

    /// It has deleted a message that `consumer` received, so it is in the same connection pool.
    pub(crate) fn join(&self, consumer: u64) {
        if consumer != ANONYMOUS {
            self.consumer.store(consumer, Relaxed);
        }
    }
}
