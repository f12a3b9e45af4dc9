//! Virtual time, in milliseconds since the run began.

use std::ops::Range;
use std::time::Duration;

pub(crate) type Millis = u64;

/// What every simulated system clock shows when a run begins.
pub(crate) const EPOCH: Millis = 1_800_000_000_000;

pub(crate) fn now() -> Millis {
    fairtail_clock::system_time() - EPOCH
}

pub(crate) async fn sleep(millis: Millis) {
    if millis > 0 {
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }
}

pub(crate) async fn sleep_between(range: Range<Millis>) {
    sleep(fastrand::u64(range)).await;
}

/// None if the time runs out.
pub(crate) async fn within<T>(millis: Millis, work: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(Duration::from_millis(millis), work).await.ok()
}
