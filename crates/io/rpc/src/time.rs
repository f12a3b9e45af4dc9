//! Keeps the members' monotonic clocks together, by the readings in their beats.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fairtail_log::Millis;
use prost::Message;

use crate::Network;

/// A beat's way takes time, so a smaller difference means nothing.
const TOLERANCE: Millis = 500;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// What a node says of its clocks.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct ClockReading {
    #[prost(uint64, tag = "1")]
    pub time: Millis,
    /// The node has counted on from its last run, and not taken its system's word.
    #[prost(bool, tag = "2")]
    is_resumed: bool,
    /// How far its system's clock is ahead. None until it has agreed on the time with the others.
    #[prost(sint64, optional, tag = "3")]
    system_offset: Option<i64>,
}

impl Network {
    pub(crate) fn clock_reading(&self) -> ClockReading {
        ClockReading {
            time: self.clock.now(),
            is_resumed: self.is_clock_resumed.load(Relaxed),
            system_offset: self.is_clock_settled.load(Relaxed).then(|| self.clock.system_offset()),
        }
    }

    fn heard_clocks(&self) -> Vec<ClockReading> {
        self.links.read().values().filter_map(|link| link.clock_reading()).collect()
    }

    /// Sets the clock to where it has got since this node last ran.
    pub fn resume_clock(&self, now: Millis) {
        self.clock.set(now);
        self.is_clock_resumed.store(true, Relaxed);
    }

    /// Returns once a node is heard that has the cluster's time, or false if this one is removed.
    pub async fn await_settled_clock(&self) -> bool {
        while latest_settled(&self.heard_clocks()).is_none() && !self.removed.initialized() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        !self.removed.initialized()
    }

    /// Takes the cluster's time. It is called once, before anything runs by the clock.
    pub fn settle_clock(&self) {
        let own = self.clock_reading();
        let time = agreed_time(own, self.heard_clocks());
        if time.abs_diff(own.time) > TOLERANCE {
            self.clock.set(time);
        }
        self.is_clock_settled.store(true, Relaxed);
        self.links.read().values().for_each(|link| link.beat_now());
    }

    /// A suspended machine counts no time. As a leader it would then give new messages an age.
    pub fn catch_up_clock(&self) {
        if let Some(latest) = latest_settled(&self.heard_clocks())
            && latest > self.clock.now().saturating_add(TOLERANCE)
        {
            self.clock.set(latest);
        }
    }

    /// How far the system's clock is ahead of the monotonic one, on each node within reach.
    pub fn system_offsets(&self) -> Vec<i64> {
        let readings = self.heard_clocks().into_iter().chain([self.clock_reading()]);
        readings.filter_map(|reading| reading.system_offset).collect()
    }
}

fn latest_settled(readings: &[ClockReading]) -> Option<Millis> {
    readings.iter().filter(|one| one.system_offset.is_some()).map(|one| one.time).max()
}

/// Running nodes know best. A resumed clock may have missed time, but has not gained any. Any
/// other is only as good as its system's.
fn agreed_time(own: ClockReading, mut readings: Vec<ClockReading>) -> Millis {
    readings.push(own);
    readings.sort_unstable_by_key(|reading| reading.time);
    latest_settled(&readings)
        .or_else(|| readings.iter().rfind(|one| one.is_resumed).map(|one| one.time))
        .unwrap_or(readings[(readings.len() - 1) / 2].time)
}
