//! The queues' names, and each one's counts and tenants.

use fairtail_broker::queue::TenantReport;
use hyper::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, Call, Refusal, Route};

const LONGEST_PAGE: usize = 1000;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/api/v1/queues", "List the queues", list),
        Route::new(Method::GET, "/api/v1/queues/{queue}", "Show a queue", show),
        Route::new(
            Method::GET,
            "/api/v1/queues/{queue}/tenants",
            "Show the top tenants",
            show_tenants,
        ),
    ]
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Paging {
    prefix: String,
    after: String,
    limit: Option<usize>,
}

async fn list(call: Call<Paging>) -> Answer<Value> {
    let Paging { prefix, after, limit } = call.query;
    let most = (Some(limit.unwrap_or(LONGEST_PAGE))
        .filter(|most| (1..=LONGEST_PAGE).contains(most)))
    .ok_or_else(|| Refusal::bad(format!("limit is a number from 1 to {LONGEST_PAGE}")))?;
    let mut names = call.broker.list_queues(&prefix, &after, most + 1);
    let has_more = names.len() > most;
    names.truncate(most);
    Ok(json!({ "queues": names, "next": names.last().filter(|_| has_more) }))
}

async fn show(call: Call) -> Answer<Value> {
    let described = async { call.broker.queue(&call.name).await?.describe().await };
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

async fn show_tenants(call: Call) -> Answer<Value> {
    let taken = async { call.broker.queue(&call.name).await?.census().await };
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
