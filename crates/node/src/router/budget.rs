//! Bounds the bytes that are on their way to leaders.
//!
//! These budgets are apart from the drivers'. Otherwise two nodes could each fill theirs with calls
//! that wait for the other's.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::pool::PoolKind;

const BUDGET_BYTES: usize = 128 << 20;
const MIN_CALL_BYTES: usize = 512;

#[derive(Default)]
pub(crate) struct ForwardingBudgets {
    calls: [Budget; 3],
    /// A stream's writer holds these while it makes the call that finds its leader.
    pub stream_writes: Budget,
}

pub(crate) struct Budget(Arc<Semaphore>);

impl ForwardingBudgets {
    pub(crate) fn of_calls(&self, kind: PoolKind) -> &Budget {
        &self.calls[kind as usize]
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET_BYTES)))
    }
}

impl Budget {
    pub(crate) async fn acquire(&self, bytes: usize) -> OwnedSemaphorePermit {
        let bytes = bytes.clamp(MIN_CALL_BYTES, BUDGET_BYTES) as u32;
        self.0.clone().acquire_many_owned(bytes).await.expect("the semaphore is never closed")
    }
}
