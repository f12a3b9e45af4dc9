//! A fixed schedule, which avoids coordinated omission. Work that starts late is timed from when it
//! was due, so a stall counts against every request that it held up.

use std::time::{Duration, Instant};

/// The runtime's timers are rounded up to a millisecond, so a thread sleeps this last part.
const FINE_SLEEP: Duration = Duration::from_millis(3);

#[derive(Clone, Copy)]
pub(crate) struct Pace {
    start: Instant,
    per_second: f64,
}

impl Pace {
    pub(crate) fn new(per_second: f64) -> Self {
        Self { start: Instant::now(), per_second }
    }

    /// The schedule of the `n`th of `count` senders, which share the rate and take turns with
    /// `step` units each.
    pub(crate) fn shared(per_second: f64, step: u32, n: u64, count: u64) -> Self {
        let delay = Duration::try_from_secs_f64(n as f64 * f64::from(step) / per_second).ok();
        let start = delay.and_then(|delay| Instant::now().checked_add(delay));
        Self { start: start.unwrap_or_else(Instant::now), per_second: per_second / count as f64 }
    }

    /// Waits until the work after `done` units is due, and returns the instant to time it from.
    pub(crate) async fn turn(&self, done: u64) -> Instant {
        let after = Duration::try_from_secs_f64(done as f64 / self.per_second);
        let Some(due) = after.ok().and_then(|after| self.start.checked_add(after)) else {
            return std::future::pending().await;
        };
        let left = move || due.saturating_duration_since(Instant::now());
        if left().is_zero() {
            return due;
        }
        if let Some(coarse) = left().checked_sub(FINE_SLEEP) {
            tokio::time::sleep(coarse).await;
        }
        let _ = tokio::task::spawn_blocking(move || std::thread::sleep(left())).await;
        // Timed from now, since oversleeping is not the server's fault.
        Instant::now()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn late_work_is_timed_from_when_it_was_due() {
        let start = Instant::now() - Duration::from_secs(1);
        let pace = Pace { start, per_second: 100.0 };
        assert_eq!(pace.turn(25).await, start + Duration::from_millis(250));
        assert!(pace.turn(101).await >= start + Duration::from_millis(1010));
    }
}
