//! A bound on the bytes that some requests hold in all.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// What a request is charged at least, for the memory that it takes beside its bytes.
pub(crate) const MIN_CHARGE: usize = 512;

pub(crate) struct ByteBudget {
    bytes: Arc<Semaphore>,
    /// A larger request is charged only this, so that it can be admitted at all.
    max_charge: usize,
}

impl ByteBudget {
    pub(crate) fn new(bytes: usize) -> Self {
        Self { bytes: Arc::new(Semaphore::new(bytes)), max_charge: bytes }
    }

    /// For a budget that one large request must not use up.
    pub(crate) fn with_max_charge(self, max_charge: usize) -> Self {
        Self { max_charge, ..self }
    }

    /// Waits for room, first come first served.
    pub(crate) async fn acquire(&self, bytes: usize) -> OwnedSemaphorePermit {
        let permit = self.bytes.clone().acquire_many_owned(self.charge(bytes)).await;
        permit.expect("the semaphore is never closed")
    }

    pub(crate) fn try_acquire(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.bytes.clone().try_acquire_many_owned(self.charge(bytes)).ok()
    }

    fn charge(&self, bytes: usize) -> u32 {
        bytes.clamp(MIN_CHARGE, self.max_charge) as u32
    }
}
