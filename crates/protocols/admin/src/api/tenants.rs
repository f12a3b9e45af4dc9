//! The routes for a queue's tenants: the top ones, and one tenant's stats and messages.
//!
//! The query names the tenant, since a segment of a path cannot be empty, `.` or `..`.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fairtail_broker::Error;
use fairtail_broker::definition::queue::is_fifo;
use fairtail_broker::queue::{
    Attribute, MAX_PEEKED, MessageState, Peeked, Queue, TenantReport, is_tenant,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::api::paging::page_size;
use crate::api::queues::{find, queue_error};
use crate::error::{ApiError, ApiResult};
use crate::guard::Audience::{Admins, Monitors};
use crate::request::ApiRequest;
use crate::routes::Routes;

const DEFAULT_PEEK_LIMIT: u32 = 10;

pub(super) fn routes(routes: Routes) -> Routes {
    const MESSAGES: &str = "/api/v1/queues/{queue}/tenant/messages";
    routes
        .get("/api/v1/queues/{queue}/tenants", Monitors, "Show the top tenants", top)
        .get("/api/v1/queues/{queue}/tenant", Monitors, "Show a tenant", show)
        .get(MESSAGES, Admins, "Peek at a tenant's oldest messages", peek)
        .delete(MESSAGES, Admins, "Purge a tenant's messages", purge)
        .post(
            "/api/v1/queues/{queue}/tenant/redrive",
            Admins,
            "Start to move a tenant's messages out of a dead-letter queue",
            redrive,
        )
}

/// A message group's id. It is empty for the messages that have none.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
struct TenantName(String);

impl TryFrom<String> for TenantName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let rule = "it is up to 128 letters, digits or punctuation marks, percent-encoded";
        (name.is_empty() || is_tenant(&name)).then_some(Self(name)).ok_or(rule)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OneTenant {
    tenant: TenantName,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Peek {
    tenant: TenantName,
    /// 10 by default.
    #[schemars(range(min = 1, max = MAX_PEEKED))]
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct TopTenants {
    name: String,
    as_of_ms: u64,
    tenants: u64,
    noisy_tenants: u64,
    oldest_age_ms: u64,
    quiet: QuietTenants,
    /// The noisiest, and then the top ones by worker time, by backlog and by age.
    top: Vec<Tenant>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct QuietTenants {
    visible: u64,
    in_flight: u64,
    oldest_age_ms: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct Tenant {
    name: String,
    noisy: bool,
    visible: u64,
    in_flight: u64,
    /// Of its visible messages.
    oldest_age_ms: u64,
    /// In the last 5 to 10 seconds.
    recent_worker_ms: f64,
}

#[derive(Serialize, JsonSchema)]
struct PeekedMessages {
    messages: Vec<PeekedMessage>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct PeekedMessage {
    id: String,
    sent_at_ms: u64,
    state: PeekedState,
    /// With those in the queues that it came from.
    receives: u32,
    /// The first 4 KiB.
    body: String,
    body_bytes: u64,
    attributes: BTreeMap<String, PeekedAttribute>,
    /// The queue that a dead letter came from.
    source_queue: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "MessageState")]
enum PeekedState {
    Visible,
    InFlight,
    Delayed,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct PeekedAttribute {
    r#type: String,
    /// The first 1 KiB, in base64 if it is binary.
    value: String,
    value_bytes: u64,
}

#[derive(Serialize, JsonSchema)]
struct Purged {
    purged: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Redrive {
    /// A queue's name. By default each message goes to the queue that it came from.
    to: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct RedriveStarted {
    to_move: u64,
}

impl From<TenantReport> for Tenant {
    fn from(tenant: TenantReport) -> Self {
        Self {
            name: tenant.name,
            noisy: tenant.is_noisy,
            visible: tenant.visible,
            in_flight: tenant.in_flight,
            oldest_age_ms: tenant.oldest_age,
            recent_worker_ms: tenant.worker_micros as f64 / 1e3,
        }
    }
}

impl From<Peeked> for PeekedMessage {
    fn from(peeked: Peeked) -> Self {
        let state = match peeked.state() {
            MessageState::Visible => PeekedState::Visible,
            MessageState::InFlight => PeekedState::InFlight,
            MessageState::Delayed => PeekedState::Delayed,
        };
        let attribute = |(attribute, value_bytes): (Attribute, u64)| {
            let value = match attribute.is_binary() {
                true => STANDARD.encode(&attribute.value),
                false => String::from_utf8_lossy(&attribute.value).into(),
            };
            (attribute.name, PeekedAttribute { r#type: attribute.data_type, value, value_bytes })
        };
        let Peeked { message, attribute_bytes, .. } = peeked;
        Self {
            id: Uuid::from_slice(&message.id).unwrap_or_default().to_string(),
            sent_at_ms: peeked.sent,
            state,
            receives: peeked.receives,
            body: String::from_utf8_lossy(&message.body).into(),
            body_bytes: peeked.body_bytes,
            attributes: message
                .attributes
                .into_iter()
                .zip(attribute_bytes)
                .map(attribute)
                .collect(),
            source_queue: message.origin.map(|origin| origin.queue),
        }
    }
}

async fn top(request: ApiRequest) -> ApiResult<TopTenants> {
    let tenant_stats =
        find(&request.broker, &request.name).await?.tenant_stats().await.map_err(queue_error)?;
    Ok(TopTenants {
        name: request.name,
        as_of_ms: tenant_stats.taken_at,
        tenants: tenant_stats.tenants,
        noisy_tenants: tenant_stats.noisy_tenants,
        oldest_age_ms: tenant_stats.oldest_age,
        quiet: QuietTenants {
            visible: tenant_stats.quiet_visible,
            in_flight: tenant_stats.quiet_in_flight,
            oldest_age_ms: tenant_stats.quiet_oldest_age,
        },
        top: tenant_stats.top.into_iter().map(Tenant::from).collect(),
    })
}

async fn show(request: ApiRequest<OneTenant>) -> ApiResult<Tenant> {
    let queue = find(&request.broker, &request.name).await?;
    queue.describe_tenant(&request.query.tenant.0).await.map(Tenant::from).map_err(queue_error)
}

async fn peek(request: ApiRequest<Peek>) -> ApiResult<PeekedMessages> {
    let limit = page_size(request.query.limit.unwrap_or(DEFAULT_PEEK_LIMIT), MAX_PEEKED)?;
    let queue = find(&request.broker, &request.name).await?;
    let peeked = queue.peek(&request.query.tenant.0, limit).await.map_err(queue_error)?;
    Ok(PeekedMessages { messages: peeked.into_iter().map(PeekedMessage::from).collect() })
}

async fn purge(request: ApiRequest<OneTenant>) -> ApiResult<Purged> {
    let queue = find(&request.broker, &request.name).await?;
    Ok(Purged { purged: queue.purge_tenant(&request.query.tenant.0).await.map_err(queue_error)? })
}

async fn redrive(request: ApiRequest<OneTenant, Redrive>) -> ApiResult<RedriveStarted> {
    let queue = find(&request.broker, &request.name).await?;
    match &request.body.to {
        Some(to) => check_destination(&request, to).await?,
        None => check_has_source(&request, &queue).await?,
    }
    let started = queue.redrive_tenant(&request.query.tenant.0, request.body.to).await;
    Ok(RedriveStarted { to_move: started.map_err(queue_error)? })
}

async fn check_destination(request: &ApiRequest<OneTenant, Redrive>, to: &str) -> ApiResult<()> {
    if to == request.name || is_fifo(to) != is_fifo(&request.name) {
        return Err(ApiError::bad_request("`to` names another queue; both are FIFO, or neither"));
    }
    match request.broker.queues.get(to).await {
        Err(Error::NotFound) => {
            Err(ApiError::bad_request("the queue that `to` names does not exist"))
        }
        found => found.map(drop).map_err(queue_error),
    }
}

/// Refuses a redrive that would fail at its first message, so that the caller sees why.
async fn check_has_source(
    request: &ApiRequest<OneTenant, Redrive>,
    queue: &Queue,
) -> ApiResult<()> {
    let Some(oldest) = queue.peek(&request.query.tenant.0, 1).await.map_err(queue_error)?.pop()
    else {
        return Ok(());
    };
    let origin = match oldest.message.origin {
        None => "no other queue",
        Some(origin) => match request.broker.queues.get(&origin.queue).await {
            Err(Error::NotFound) => "a queue that has been deleted",
            found => return found.map(drop).map_err(queue_error),
        },
    };
    let advice = "name a destination in `to`";
    Err(ApiError::bad_request(format!("this tenant's oldest message came from {origin}; {advice}")))
}
