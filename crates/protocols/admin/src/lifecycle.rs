//! Whether the node is serving. The admin port answers from before the broker starts until exit.

use std::sync::Arc;

use fairtail_broker::Broker;
use parking_lot::RwLock;

use crate::error::{ApiError, ApiResult};

pub enum Phase {
    /// A member of a cluster stays in this phase until it reaches a majority.
    Starting {
        is_member: bool,
    },
    Serving(Arc<Broker>),
    Stopping,
}

#[derive(Clone)]
pub(crate) struct Lifecycle(Arc<RwLock<Phase>>);

impl Lifecycle {
    pub(crate) fn new(phase: Phase) -> Self {
        Self(Arc::new(RwLock::new(phase)))
    }

    pub(crate) fn set(&self, phase: Phase) {
        *self.0.write() = phase;
    }

    pub(crate) fn broker(&self) -> ApiResult<Arc<Broker>> {
        match &*self.0.read() {
            Phase::Serving(broker) => Ok(broker.clone()),
            _ => Err(ApiError::unavailable("the node is not ready")),
        }
    }

    pub(crate) fn awaits_majority(&self) -> bool {
        matches!(*self.0.read(), Phase::Starting { is_member: true })
    }
}
