//! Adapts the number of concurrent large puts to the link: additive increase, multiplicative
//! decrease.
//!
//! On a saturated link, more puts only make each one slower, and delay every other request. Where
//! each connection is limited instead, more puts are just as fast, so the limit keeps growing.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

/// Up to this size a put costs a round trip rather than bandwidth, and is not limited here.
pub(crate) const SMALL_PUT_BYTES: u64 = 256 * 1024;
const INITIAL_LIMIT: usize = 2;
/// About the most that the limit reaches on a saturated link.
const SATURATED_LIMIT: usize = 4;
const MAX_LIMIT: usize = 128;
/// A put that ends within this time is no sign of congestion, whatever its rate.
const TARGET_LATENCY: Duration = Duration::from_secs(5);
/// Two puts that share a saturated link each get half of its rate.
const CONGESTED_BELOW: f64 = 0.6;

pub(super) struct PutLimit {
    permits: Semaphore,
    state: Mutex<LimitState>,
}

struct LimitState {
    limit: usize,
    /// Permits to retire as they come free, since the limit has fallen.
    excess: usize,
    /// The best rate of a single put, in bytes a second, since the limit was last 1.
    best_rate: f64,
    /// The deadline for the puts that are under way. None after a put has failed.
    deadline: Option<Instant>,
}

impl Default for PutLimit {
    fn default() -> Self {
        let state = LimitState { limit: INITIAL_LIMIT, excess: 0, best_rate: 0.0, deadline: None };
        Self { permits: Semaphore::new(INITIAL_LIMIT), state: state.into() }
    }
}

impl LimitState {
    /// Extends the deadline by twice the time that a put takes when it shares the best rate.
    fn extend_deadline(&mut self, bytes: u64) {
        let seconds = 2.0 * self.limit.min(SATURATED_LIMIT) as f64 * bytes as f64 / self.best_rate;
        // No rate is known until a put has succeeded.
        let due = Duration::try_from_secs_f64(seconds).ok().map(|time| Instant::now() + time);
        self.deadline = self.deadline.max(due);
    }
}

impl PutLimit {
    pub(super) fn is_on_schedule(&self) -> bool {
        self.state.lock().deadline.is_some_and(|due| Instant::now() < due)
    }

    pub(super) async fn run<T, E>(
        &self,
        bytes: u64,
        put: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        if bytes <= SMALL_PUT_BYTES {
            return put.await;
        }
        let (_permit, is_alone) = loop {
            let permit = self.permits.acquire().await.expect("the semaphore is never closed");
            let mut state = self.state.lock();
            if state.excess == 0 {
                state.extend_deadline(bytes);
                break (permit, state.limit == 1);
            }
            state.excess -= 1;
            permit.forget();
        };
        let began = Instant::now();
        let outcome = put.await;
        let elapsed = began.elapsed();
        let rate = outcome.is_ok().then(|| bytes as f64 / elapsed.as_secs_f64().max(0.001));
        self.adapt(elapsed, rate, is_alone);
        outcome
    }

    /// A put that failed has no `rate`.
    fn adapt(&self, elapsed: Duration, rate: Option<f64>, is_alone: bool) {
        let mut state = self.state.lock();
        if let Some(rate) = rate {
            // The link may have become slower for good.
            state.best_rate = if is_alone { rate } else { state.best_rate.max(rate) };
            // This covers the puts that began before any rate was known.
            state.deadline = state.deadline.max(Some(Instant::now() + elapsed));
        } else {
            state.deadline = None;
        }
        let is_slow = rate.is_none_or(|rate| rate < CONGESTED_BELOW * state.best_rate);
        if is_slow && elapsed > TARGET_LATENCY {
            let cut = state.limit / 2;
            state.limit -= cut;
            state.excess += cut;
        } else if rate.is_some() && state.limit < MAX_LIMIT && self.permits.available_permits() == 0
        {
            state.limit += 1;
            self.permits.add_permits(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Makes 200 puts at once, each at the bytes a second that `rate` gives for the number in
    /// flight. Returns the most that were in flight among the last hundred.
    async fn concurrency(limit: &PutLimit, bytes: u64, rate: impl Fn(u64) -> u64) -> u64 {
        let (in_flight, started, peak) = (Cell::new(0), Cell::new(0), Cell::new(0));
        let put = async || {
            in_flight.update(|n| n + 1);
            started.update(|n| n + 1);
            if started.get() > 100 {
                peak.update(|peak| in_flight.get().max(peak));
            }
            let mut sent = 0;
            while sent < bytes {
                tokio::time::sleep(Duration::from_millis(100)).await;
                sent += rate(in_flight.get()) / 10;
            }
            in_flight.update(|n| n - 1);
            Ok::<_, ()>(())
        };
        futures_util::future::join_all((0..200).map(|_| limit.run(bytes, put()))).await;
        peak.get()
    }

    #[tokio::test(start_paused = true)]
    async fn the_limit_follows_the_link() {
        let limit = PutLimit::default();
        assert!(concurrency(&limit, 16_000_000, |_| 50_000_000).await >= 32);
        concurrency(&limit, 16_000_000, |puts| 3_000_000 / puts).await;
        assert!(concurrency(&limit, 16_000_000, |puts| 3_000_000 / puts).await <= 4);
        assert_eq!(concurrency(&limit, 1000, |puts| 3_000_000 / puts).await, 200);
        // Slow connections on a wide link.
        assert!(concurrency(&limit, 16_000_000, |_| 500_000).await >= 32);
    }
}
