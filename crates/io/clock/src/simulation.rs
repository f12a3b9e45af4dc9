//! A system clock for a simulation. The shipped binary has none of this.

use std::cell::Cell;
use std::time::Duration;

use fairtail_log::Millis;
use tokio::time::Instant;

thread_local! {
    /// A moment, and what the system's clock showed then.
    static ORIGIN: Cell<Option<(Instant, Millis)>> = const { Cell::new(None) };
}

/// From now on, this thread's system clock shows `now`, and advances with Tokio's.
pub fn simulate_system_time(now: Millis) {
    ORIGIN.set(Some((Instant::now(), now)));
}

/// None outside a simulation.
pub(crate) fn since_1970() -> Option<Duration> {
    ORIGIN.get().map(|(origin, time)| Duration::from_millis(time) + origin.elapsed())
}
