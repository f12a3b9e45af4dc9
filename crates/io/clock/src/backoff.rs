//! The delays of a retry loop.

use std::time::Duration;

/// Delays that double after each failure, up to a limit. There is no jitter, so that a simulation
/// can replay them.
#[derive(Debug, Clone)]
pub struct Backoff {
    first: Duration,
    max: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, max: Duration) -> Self {
        Self { first, max, failures: 0 }
    }

    /// Counts a failure, and returns how long to wait before the next attempt.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.first.saturating_mul(2u32.saturating_pow(self.failures)).min(self.max);
        self.failures = self.failures.saturating_add(1);
        delay
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Starts again from the first delay.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_limit_and_start_again_after_a_reset() {
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(300));
        let delays: Vec<_> = (0..100).map(|_| backoff.next_delay().as_millis()).collect();
        assert_eq!(delays[..4], [50, 100, 200, 300]);
        assert_eq!(delays[99], 300);
        backoff.reset();
        assert_eq!(backoff.next_delay().as_millis(), 50);
    }
}
