//! Keeps the monotonic clock counting across restarts, and timestamps with the system's clocks.

use std::sync::Arc;
use std::time::Duration;

use fairtail_clock::{Clock, system_time};
use fairtail_log::Millis;
use fairtail_log::envelope::Stored;
use fairtail_metadata::{Catalogue, Change, ClockStep, ClockSteps};
use fairtail_rpc::Network;
use fairtail_tier::blocking;
use tokio::time::{Instant, sleep};

use crate::Broker;
use crate::data_dir::boot_id;

/// While a machine is off only its system's clock counts, and a step of that looks just like time
/// that has passed. So this much is believed, which covers a reboot and SQS's longest delay.
const MAX_UNMEASURED_DOWNTIME: Millis = 15 * 60 * 1000;
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
const MAX_SKEW: Millis = 5000;

/// The cluster's monotonic time at one moment of this machine's.
#[derive(prost::Message)]
pub(crate) struct ClockCheckpoint {
    #[prost(uint64, tag = "1")]
    time: Millis,
    /// Empty if the moment is not known.
    #[prost(string, tag = "2")]
    boot: String,
    #[prost(uint64, tag = "3")]
    uptime: Millis,
}

impl Stored for ClockCheckpoint {
    const MAGIC: [u8; 4] = *b"FTCK";
}

fn uptime() -> Millis {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as Millis * 1000 + now.tv_nsec as Millis / 1_000_000
}

impl ClockCheckpoint {
    /// A time that the clock has shown, on any machine.
    pub(crate) fn at_least(time: Millis) -> Self {
        Self { time, ..Self::default() }
    }

    /// What the clock should show now. `by_system` is that, if the system's clock has not stepped.
    fn resume(&self, by_system: Millis) -> Millis {
        match uptime().checked_sub(self.uptime).filter(|_| self.boot == boot_id()) {
            Some(passed) => self.time.saturating_add(passed),
            None => by_system.clamp(self.time, self.time.saturating_add(MAX_UNMEASURED_DOWNTIME)),
        }
    }
}

/// Sets a starting node's clock, before it has heard from any other.
pub(crate) fn resume_clock(
    clock: &Clock,
    network: &Network,
    catalogue: &Catalogue,
    checkpoint: Option<ClockCheckpoint>,
) {
    let (offset, last_step) = catalogue.with_clock_steps(|steps| (steps.offset(), steps.last_at()));
    let by_system = system_time().saturating_sub_signed(offset);
    match checkpoint {
        Some(checkpoint) => network.resume_clock(checkpoint.resume(by_system).max(last_step)),
        None => clock.set(by_system.max(last_step)),
    }
}

/// The median. Between two medians the current offset is as good as any, and so stays.
fn agreed_offset(current: i64, mut offsets: Vec<i64>) -> i64 {
    offsets.sort_unstable();
    current.clamp(offsets[(offsets.len() - 1) / 2], offsets[offsets.len() / 2])
}

impl Broker {
    /// Turns monotonic times, such as records have, into what clients are told.
    pub(crate) fn to_timestamps<'a>(&self, times: impl IntoIterator<Item = &'a mut Millis>) {
        let convert = |steps: &ClockSteps| times.into_iter().for_each(|t| *t = steps.timestamp(*t));
        self.catalogue.with_clock_steps(convert);
    }

    /// The cluster's time of day.
    pub(crate) fn timestamp_now(&self) -> Millis {
        self.clock.now().saturating_add_signed(self.catalogue.with_clock_steps(ClockSteps::offset))
    }

    /// The monotonic time that a client's timestamp stands for.
    pub(crate) fn time_of(&self, timestamp: Millis) -> Millis {
        self.catalogue.with_clock_steps(|steps| steps.time_of(timestamp, self.clock.now()))
    }

    /// How far this machine's clock is ahead of the cluster's, in milliseconds.
    pub(crate) fn clock_skew(&self) -> i64 {
        (system_time() as i64).saturating_sub_unsigned(self.timestamp_now())
    }

    /// Returns once timestamps follow the system's clocks, and keeps them so in the background.
    pub(crate) async fn keep_time(self: &Arc<Self>) {
        self.checkpoint_clock().await;
        self.follow_system_clocks().await;
        let (broker, mut saved_at) = (self.clone(), Instant::now());
        let mut is_skewed = self.report_skew(false);
        tokio::spawn(async move {
            loop {
                sleep(CHECK_INTERVAL).await;
                broker.network.catch_up_clock();
                if broker.leads_catalogue() {
                    broker.follow_system_clocks().await;
                }
                is_skewed = broker.report_skew(is_skewed);
                if saved_at.elapsed() > CHECKPOINT_INTERVAL {
                    broker.checkpoint_clock().await;
                    saved_at = Instant::now();
                }
            }
        });
    }

    async fn follow_system_clocks(self: &Arc<Self>) {
        let (offsets, members) = (self.network.system_offsets(), self.catalogue.members());
        if 2 * offsets.len() <= members.iter().filter(|member| !member.is_lost).count() {
            return;
        }
        let current = self.catalogue.with_clock_steps(ClockSteps::offset);
        let offset = agreed_offset(current, offsets);
        if offset.abs_diff(current) <= ClockSteps::TOLERANCE {
            return;
        }
        let seconds = offset.saturating_sub(current) / 1000;
        match self.change(Change::ClockStep(ClockStep { at: self.clock.now(), offset })).await {
            Ok(_) => tracing::warn!(
                seconds,
                "the system's clock has stepped: timestamps follow it, and no message's age changes"
            ),
            Err(error) => tracing::debug!(%error, "cannot follow a step of the system's clock yet"),
        }
    }

    fn report_skew(&self, was_skewed: bool) -> bool {
        let skew = self.clock_skew();
        let is_skewed = skew.unsigned_abs() > MAX_SKEW;
        if is_skewed && !was_skewed {
            let seconds = skew / 1000;
            tracing::warn!(seconds, "the cluster's time differs from this machine's, and is used");
        }
        is_skewed
    }

    /// If it fails, a reboot only counts less of the time that has passed.
    async fn checkpoint_clock(self: &Arc<Self>) {
        let checkpoint =
            ClockCheckpoint { time: self.clock.now(), boot: boot_id(), uptime: uptime() };
        let broker = self.clone();
        if let Err(error) = blocking(move || broker.data_dir.save_clock(&checkpoint)).await {
            tracing::warn!(%error, "cannot note the time");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn downtime_that_only_the_systems_clock_shows_is_believed_up_to_a_limit() {
        let (checkpoint, day) = (ClockCheckpoint::at_least(900_000_000), 86_400_000);
        let passed = |by_system| checkpoint.resume(by_system) - 900_000_000;
        assert_eq!(passed(900_060_000), 60_000);
        assert_eq!(passed(900_000_000 + 8 * day), MAX_UNMEASURED_DOWNTIME);
        assert_eq!(passed(900_000_000 - 8 * day), 0);
    }

    #[test]
    fn timestamps_follow_most_clocks_and_stay_in_a_tie() {
        assert_eq!(agreed_offset(0, vec![0, 8000, 8000]), 8000);
        assert_eq!(agreed_offset(0, vec![0, 0, -8000]), 0);
        assert_eq!(agreed_offset(0, vec![0, 8000]), 0);
        assert_eq!(agreed_offset(0, vec![-8000, 0]), 0);
        assert_eq!(agreed_offset(0, vec![8000, 8001]), 8000);
    }
}
