//! The cluster's monotonic time, by which messages age and timers run.
//!
//! It starts as the system's time when a cluster is founded, and from then on only counts time
//! that passes. Setting a system's clock therefore ages nothing. Clients never see it: the
//! catalogue's `ClockSteps` turn it into timestamps.

mod backoff;
#[cfg(feature = "simulation")]
mod simulation;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
#[cfg(not(feature = "simulation"))]
use std::time::Instant;
use std::time::{Duration, SystemTime};

use fairtail_log::Millis;
#[cfg(feature = "simulation")]
use tokio::time::Instant;

pub use backoff::Backoff;
#[cfg(feature = "simulation")]
pub use simulation::simulate_system_time;

/// Its clones are the same clock.
#[derive(Debug, Clone)]
pub struct Clock {
    started: Instant,
    at_start: Arc<AtomicU64>,
}

/// This machine's own time, which may be wrong and may step.
pub fn system_time() -> Millis {
    since_1970().as_millis() as Millis
}

#[expect(clippy::disallowed_methods, reason = "the one place that reads the system's clock")]
fn since_1970() -> Duration {
    #[cfg(feature = "simulation")]
    if let Some(simulated) = simulation::since_1970() {
        return simulated;
    }
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

impl Clock {
    pub fn start() -> Self {
        // It ticks with the system's milliseconds. Otherwise a message could be stamped one before
        // the time that its sender had just read.
        let (now, system) = (Instant::now(), since_1970());
        let started = now - Duration::from_nanos(u64::from(system.subsec_nanos() % 1_000_000));
        Self { started, at_start: Arc::new((system.as_millis() as Millis).into()) }
    }

    /// Once timers use the clock, it may only be set forward.
    pub fn set(&self, now: Millis) {
        self.at_start.store(now.saturating_sub(self.elapsed()), Ordering::Relaxed);
    }

    pub fn now(&self) -> Millis {
        self.at_start.load(Ordering::Relaxed).saturating_add(self.elapsed())
    }

    /// How far this machine's own time is ahead of this clock.
    pub fn system_offset(&self) -> i64 {
        (system_time() as i64).saturating_sub_unsigned(self.now())
    }

    fn elapsed(&self) -> Millis {
        self.started.elapsed().as_millis() as Millis
    }
}
