//! Makes a connection wait for its user's quota, and for its turn on the node's threads.

use std::sync::Arc;
use std::time::Duration;

use fairtail_broker::stream::Stream;
use fairtail_broker::users::{Access, Direction};
use tokio::sync::watch;

/// Estimates of the CPU time that publishing or delivering takes.
const COST_PER_TURN: Duration = Duration::from_micros(10);
const BYTES_PER_NANOSECOND: u64 = 2;

#[derive(Clone)]
pub(crate) struct Admission {
    access: watch::Receiver<Access>,
    user: Option<Arc<str>>,
}

impl Admission {
    pub(crate) fn new(access: &watch::Sender<Access>) -> Self {
        Self { user: access.borrow().name().map(Arc::from), access: access.subscribe() }
    }

    /// Returns when the user is not over this quota.
    pub(crate) async fn await_quota(&self, direction: Direction) {
        loop {
            let delay = self.access.borrow().quota_delay(direction);
            if delay.is_zero() {
                return;
            }
            // The quota may be raised meanwhile.
            tokio::time::sleep(delay.min(Duration::from_secs(1))).await;
        }
    }

    pub(crate) fn charge(&self, direction: Direction, bytes: usize) {
        self.access.borrow().charge(direction, bytes);
    }

    pub(crate) async fn take_turn(&self, stream: &Stream, bytes: usize) {
        let cost = COST_PER_TURN + Duration::from_nanos(bytes as u64 / BYTES_PER_NANOSECOND);
        stream.take_turn(self.user.as_deref(), cost).await;
    }
}
