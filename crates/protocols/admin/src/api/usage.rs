//! The route for what tenants have used, by the hour.

use fairtail_broker::queue::TenantUsage;
use fairtail_broker::stream::Start;
use fairtail_broker::tenants::{EVERY_QUEUE, UsageKey, UsagePage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::queues::MAX_GLOB_BYTES;
use super::tenants::TenantName;
use crate::error::{ApiError, ApiResult};
use crate::guard::Audience::Monitors;
use crate::request::ApiRequest;
use crate::routes::Routes;

pub(super) fn routes(routes: Routes) -> Routes {
    routes.get("/api/v1/usage", Monitors, "Show what tenants have used, by the hour", show)
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct UsageChoice {
    /// If it is left out, each tenant has its rows.
    tenant: Option<TenantName>,
    /// A queue's `qualified-name`, or a glob. By default all are added up.
    queues: Option<String>,
    /// A time, a day or an age; `24h` by default. Its whole hour counts.
    since: Option<String>,
    /// The same; by default now.
    until: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct UsageList {
    /// By hour, and then by tenant. An hour with no use has no row.
    usage: Vec<UsageRow>,
    next: Option<String>,
    /// Up to a minute of their queues' use is missing. The first page names them.
    unreached_nodes: Vec<u64>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct UsageRow {
    /// The hour's start, in milliseconds since 1970.
    hour_ms: u64,
    tenant: String,
    sent: u64,
    /// Of bodies and attributes.
    sent_bytes: u64,
    /// With repeated deliveries.
    received: u64,
    deleted: u64,
    dead_lettered: u64,
    worker_ms: u64,
    /// From a send to the first receive, within an eighth. Null if there was no first receive.
    wait_p50_ms: Option<u64>,
    wait_p90_ms: Option<u64>,
    wait_p99_ms: Option<u64>,
}

/// A time of day, from a parameter.
pub(super) fn time(field: &str, text: &str) -> ApiResult<u64> {
    match super::streams::place(field, text) {
        Ok(Start::Time(time)) => Ok(time),
        _ => Err(ApiError::bad_request(format!(
            "{field} is a time such as 2026-01-31T09:00:00Z, a day such as 2026-01-31, or an age such as 2h or 7D"
        ))),
    }
}

fn page_start(after: &str) -> ApiResult<UsageKey> {
    let key =
        after.split_once(':').and_then(|(hour, name)| Some((hour.parse().ok()?, name.into())));
    key.ok_or_else(|| ApiError::bad_request("after is the next of the page before"))
}

async fn show(request: ApiRequest<UsageChoice>) -> ApiResult<UsageList> {
    let UsageChoice { tenant, queues, since, until, after } = request.query;
    let since = time("since", since.as_deref().unwrap_or("24h"))?;
    let until = until.map_or(Ok(u64::MAX), |until| time("until", &until))?;
    let queues = queues.as_deref().unwrap_or(EVERY_QUEUE);
    if until < since || queues.len() > MAX_GLOB_BYTES {
        return Err(ApiError::bad_request(
            "until is not before since, and queues is a name or a glob",
        ));
    }
    let tenant = tenant.as_ref().map(|tenant| &*tenant.0);
    let first = after.as_deref().map(page_start).transpose()?.unwrap_or_default();
    let report = request.broker.tenants.usage(tenant, queues, since..until, first).await;
    let UsagePage { hours, next, unreached } = report.map_err(ApiError::about("usage"))?;
    let row = |((hour_ms, tenant), used): (_, TenantUsage)| UsageRow {
        hour_ms,
        tenant,
        sent: used.sent,
        sent_bytes: used.sent_bytes,
        received: used.received,
        deleted: used.deleted,
        dead_lettered: used.dead_lettered,
        worker_ms: used.worker_micros / 1000,
        wait_p50_ms: used.wait_percentile(50),
        wait_p90_ms: used.wait_percentile(90),
        wait_p99_ms: used.wait_percentile(99),
    };
    Ok(UsageList {
        usage: hours.into_iter().map(row).collect(),
        next: next.map(|(hour, tenant)| format!("{hour}:{tenant}")),
        unreached_nodes: unreached,
    })
}
