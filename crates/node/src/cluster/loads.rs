//! Finds the hot logs. While this node leads the catalogue, it samples every leader's rates of
//! writes, and records those that placement should go by.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fairtail_metadata::{Change, LoadTracker, MIN_REPORTED_RATE};
use fairtail_rpc::Method;
use tokio::time::{Instant, sleep};

pub(crate) use crate::proto::GetWriteRates;
use crate::proto::{MethodId, WriteRates};
use crate::{LogHandle, Router};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);

impl Method for GetWriteRates {
    const ID: u32 = MethodId::GetWriteRates as u32;
    type Request = Self;
    type Response = WriteRates;
}

impl GetWriteRates {
    pub(crate) fn answer(&self, router: &Router) -> WriteRates {
        let since =
            std::mem::replace(&mut *router.registry.rates_sampled_at.lock(), Instant::now());
        let seconds = since.elapsed().max(SAMPLE_INTERVAL).as_secs_f64();
        let rate_of = |log: Arc<LogHandle>| {
            let load = log.local_view()?.write_load();
            let rate =
                (load.saturating_sub(log.sampled_load.swap(load, Relaxed)) as f64 / seconds) as u64;
            let is_led = log.known_leader() == Some(router.node_id());
            (is_led && rate >= MIN_REPORTED_RATE).then_some((log.id.0, rate))
        };
        WriteRates { logs: router.registry.all().into_iter().filter_map(rate_of).collect() }
    }
}

pub(crate) async fn track_loads(router: Arc<Router>) {
    let mut tracker = LoadTracker::default();
    loop {
        sleep(SAMPLE_INTERVAL).await;
        if !router.leads_catalogue() || router.catalogue.members().len() == 1 {
            tracker = LoadTracker::default();
            continue;
        }
        let request = GetWriteRates {};
        let gathered = router.gather(&request, async { request.answer(&router) }).await;
        // The logs of a node that is up and has not answered would seem to have gone quiet.
        if gathered.unreached.iter().any(|&node| router.peers().is_live(node)) {
            continue;
        }
        let rates: BTreeMap<_, _> =
            gathered.answers.into_iter().flat_map(|(_, rates)| rates.logs).collect();
        if let Some(loads) = tracker.sample(&router.catalogue.state(), &rates)
            && let Err(error) = router.change(Change::SetLoads(loads)).await
        {
            tracing::debug!(%error, "cannot record the load of hot logs yet");
        }
    }
}
