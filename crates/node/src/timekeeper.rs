//! Keeps the monotonic clock counting across restarts, and timestamps with the system's clocks.

use std::sync::Arc;
use std::time::Duration;

use fairtail_clock::{Clock, system_time};
use fairtail_log::Millis;
use fairtail_metadata::{Change, ClockStep, ClockSteps};
use fairtail_rpc::Network;
use fairtail_tier::blocking;
use tokio::time::{Instant, sleep};

use crate::data_dir::DataDir;
use crate::platform::Platform;
use crate::router::Router;
use crate::uptime::ClockCheckpoint;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
const MAX_SKEW: Millis = 5000;

/// Sets a starting node's clock, before it has heard from any other.
pub(crate) fn resume_clock(
    platform: &dyn Platform,
    clock: &Clock,
    network: &Network,
    steps: &ClockSteps,
    checkpoint: Option<ClockCheckpoint>,
) {
    let last_step = steps.last_at();
    let by_system = system_time().saturating_sub_signed(steps.offset());
    match checkpoint {
        Some(checkpoint) => {
            network.resume_clock(checkpoint.resume(platform, by_system).max(last_step))
        }
        None => clock.set(by_system.max(last_step)),
    }
}

/// The median. Between two medians the current offset is as good as any, and so stays.
fn agreed_offset(current: i64, mut offsets: Vec<i64>) -> i64 {
    offsets.sort_unstable();
    current.clamp(offsets[(offsets.len() - 1) / 2], offsets[offsets.len() / 2])
}

/// How far this machine's clock is ahead of the cluster's, in milliseconds.
pub(crate) fn clock_skew(router: &Router) -> i64 {
    (system_time() as i64).saturating_sub_unsigned(router.timestamp_now())
}

/// Returns once timestamps follow the system's clocks, and keeps them so in the background.
pub(crate) async fn keep_time(router: &Arc<Router>, data_dir: Arc<DataDir>) {
    checkpoint_clock(router, &data_dir).await;
    follow_system_clocks(router).await;
    let router = router.clone();
    let mut saved_at = Instant::now();
    let mut is_skewed = report_skew(&router, false);
    tokio::spawn(async move {
        loop {
            sleep(CHECK_INTERVAL).await;
            router.network.catch_up_clock();
            if router.leads_catalogue() {
                follow_system_clocks(&router).await;
            }
            is_skewed = report_skew(&router, is_skewed);
            if saved_at.elapsed() > CHECKPOINT_INTERVAL {
                checkpoint_clock(&router, &data_dir).await;
                saved_at = Instant::now();
            }
        }
    });
}

async fn follow_system_clocks(router: &Arc<Router>) {
    let offsets = router.network.system_offsets();
    let members = router.catalogue.members();
    if 2 * offsets.len() <= members.iter().filter(|member| !member.is_lost).count() {
        return;
    }
    let current = router.catalogue.state().clock_steps().offset();
    let offset = agreed_offset(current, offsets);
    if offset.abs_diff(current) <= ClockSteps::TOLERANCE {
        return;
    }
    let seconds = offset.saturating_sub(current) / 1000;
    match router.change(Change::ClockStep(ClockStep { at: router.now(), offset })).await {
        Ok(_) => tracing::warn!(
            seconds,
            "the system's clock has stepped: timestamps follow it, and no message's age changes"
        ),
        Err(error) => tracing::debug!(%error, "cannot follow a step of the system's clock yet"),
    }
}

fn report_skew(router: &Router, was_skewed: bool) -> bool {
    let skew = clock_skew(router);
    let is_skewed = skew.unsigned_abs() > MAX_SKEW;
    if is_skewed && !was_skewed {
        let seconds = skew / 1000;
        tracing::warn!(seconds, "the cluster's time differs from this machine's, and is used");
    }
    is_skewed
}

/// If it fails, a reboot only counts less of the time that has passed.
async fn checkpoint_clock(router: &Router, data_dir: &Arc<DataDir>) {
    let checkpoint = ClockCheckpoint::now(data_dir.platform(), router.now());
    let data_dir = data_dir.clone();
    if let Err(error) = blocking(move || data_dir.save_clock(&checkpoint)).await {
        tracing::warn!(%error, "cannot note the time");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_follow_most_clocks_and_stay_in_a_tie() {
        assert_eq!(agreed_offset(0, vec![0, 8000, 8000]), 8000);
        assert_eq!(agreed_offset(0, vec![0, 0, -8000]), 0);
        assert_eq!(agreed_offset(0, vec![0, 8000]), 0);
        assert_eq!(agreed_offset(0, vec![-8000, 0]), 0);
        assert_eq!(agreed_offset(0, vec![8000, 8001]), 8000);
    }
}
