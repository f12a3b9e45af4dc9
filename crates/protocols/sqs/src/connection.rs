//! SQS has no sessions, so a connection stands for one consumer, and belongs to the user who last
//! signed a request on it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fairtail_broker::users::{Access, ConnectionSlot};
use hyper::Version;
use hyper::header::CONNECTION;
use hyper::http::request::Parts;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::error::{Error, ErrorKind};

/// What a queue takes for "cannot be told from other consumers".
const ANONYMOUS: u64 = 0;

/// The state of one client connection.
pub struct Connection {
    consumer: AtomicU64,
    slot: Mutex<Option<ConnectionSlot>>,
}

impl Default for Connection {
    fn default() -> Self {
        Self { consumer: Uuid::new_v4().as_u64_pair().1.into(), slot: Mutex::default() }
    }
}

impl Connection {
    pub(crate) fn count_for(&self, access: &Access) -> Result<(), Error> {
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
