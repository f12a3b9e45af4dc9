//! The queues' names, and each one's counts and tenants.

use fairtail_broker::queue::TenantReport;
use serde_json::{Value, json};

use super::{Answer, Call, Refusal};

const LONGEST_PAGE: usize = 1000;

pub(super) fn list(call: &Call<'_>) -> Answer {
    let most = call.parameter("limit").map_or(Some(LONGEST_PAGE), |text| text.parse().ok());
    let most = (most.filter(|most| (1..=LONGEST_PAGE).contains(most)))
        .ok_or_else(|| Refusal::bad(format!("limit is a number from 1 to {LONGEST_PAGE}")))?;
    let [prefix, after] = ["prefix", "after"].map(|name| call.parameter(name).unwrap_or_default());
    let mut names = call.broker.list_queues(&prefix, &after, most + 1);
    let has_more = names.len() > most;
    names.truncate(most);
    Ok(json!({ "queues": names, "next": names.last().filter(|_| has_more) }))
}

pub(super) async fn show(call: Call<'_>) -> Answer {
    let described = async { call.broker.queue(call.name).await?.describe().await };
    let queue = described.await.map_err(Refusal::about("queue"))?;
    Ok(json!({
        "name": call.name,
        "visible": queue.counts.visible,
        "in-flight": queue.counts.in_flight,
        "delayed": queue.counts.delayed,
        "shed": queue.shed,
        "throttled": queue.throttled,
    }))
}

pub(super) async fn show_tenants(call: Call<'_>) -> Answer {
    let taken = async { call.broker.queue(call.name).await?.census().await };
    let census = taken.await.map_err(Refusal::about("queue"))?;
    let describe = |tenant: &TenantReport| {
        json!({
            "name": tenant.name,
            "noisy": tenant.is_noisy,
            "visible": tenant.visible,
            "in-flight": tenant.in_flight,
            "oldest-age-ms": tenant.oldest_age,
            "recent-worker-ms": tenant.worker_micros as f64 / 1e3,
        })
    };
    Ok(json!({
        "name": call.name,
        "as-of-ms": census.taken_at,
        "tenants": census.tenants,
        "noisy-tenants": census.noisy_tenants,
        "oldest-age-ms": census.oldest_age,
        "quiet": {
            "visible": census.quiet_visible,
            "in-flight": census.quiet_in_flight,
            "oldest-age-ms": census.quiet_oldest_age,
        },
        "top": census.top.iter().map(describe).collect::<Value>(),
    }))
}
