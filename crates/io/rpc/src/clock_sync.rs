//! Keeps the members' monotonic clocks together, by the readings in their heartbeats.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fairtail_clock::Clock;
use fairtail_log::Millis;

use crate::proto::ClockReading;

/// A heartbeat takes time to arrive, so a smaller difference between clocks means nothing.
const TOLERANCE: Millis = 500;

pub(crate) struct ClockSync {
    clock: Clock,
    is_resumed: AtomicBool,
    /// The node has agreed on the time with the others.
    is_settled: AtomicBool,
}

impl ClockSync {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { clock, is_resumed: AtomicBool::new(false), is_settled: AtomicBool::new(false) }
    }

    pub(crate) fn reading(&self) -> ClockReading {
        ClockReading {
            time: self.clock.now(),
            is_resumed: self.is_resumed.load(Relaxed),
            system_offset: self.is_settled.load(Relaxed).then(|| self.clock.system_offset()),
        }
    }

    pub(crate) fn resume(&self, now: Millis) {
        self.clock.set(now);
        self.is_resumed.store(true, Relaxed);
    }

    pub(crate) fn settle(&self, others: Vec<ClockReading>) {
        let own = self.reading();
        let time = agreed_time(own, others);
        if time.abs_diff(own.time) > TOLERANCE {
            self.clock.set(time);
        }
        self.is_settled.store(true, Relaxed);
    }

    pub(crate) fn catch_up(&self, others: &[ClockReading]) {
        if let Some(latest) = latest_settled(others)
            && latest > self.clock.now().saturating_add(TOLERANCE)
        {
            self.clock.set(latest);
        }
    }
}

/// The latest time among the nodes that have agreed on it.
pub(crate) fn latest_settled(readings: &[ClockReading]) -> Option<Millis> {
    let settled = readings.iter().filter(|reading| reading.system_offset.is_some());
    settled.map(|reading| reading.time).max()
}

/// Prefers the time of nodes that are already running. Next comes the latest resumed clock, which
/// may have missed time but cannot have gained any. Last comes the median of the systems' clocks.
fn agreed_time(own: ClockReading, mut readings: Vec<ClockReading>) -> Millis {
    readings.push(own);
    readings.sort_unstable_by_key(|reading| reading.time);
    let latest_resumed = readings.iter().rfind(|reading| reading.is_resumed);
    latest_settled(&readings)
        .or(latest_resumed.map(|reading| reading.time))
        .unwrap_or(readings[(readings.len() - 1) / 2].time)
}
