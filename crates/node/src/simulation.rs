//! What a simulation takes control of, beside the [`Platform`](crate::Platform): when threads run,
//! and randomness. The shipped binary has none of this.

use std::cell::RefCell;

use futures_util::future::BoxFuture;

#[derive(Debug, Clone, Copy)]
pub enum ThreadKind {
    Driver,
    Disk,
}

pub trait Scheduler: Send + Sync {
    /// Returns when a thread that has work may do it.
    fn turn(&self, thread: ThreadKind) -> BoxFuture<'_, ()>;
}

thread_local! {
    static SEEDED: RefCell<Option<fastrand::Rng>> = const { RefCell::new(None) };
}

/// From now on, the ids, nonces and keys that nodes make on this thread follow from `seed`.
pub fn seed_randomness(seed: u64) {
    SEEDED.set(Some(fastrand::Rng::with_seed(seed)));
}

/// Returns false, and does nothing, outside a simulation.
pub(crate) fn fill_if_seeded(bytes: &mut [u8]) -> bool {
    SEEDED.with_borrow_mut(|rng| rng.as_mut().map(|rng| rng.fill(bytes)).is_some())
}
