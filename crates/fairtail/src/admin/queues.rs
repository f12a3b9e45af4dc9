//! Whole queues: their list, and each one's figures and policy.

use std::collections::BTreeMap;
use std::sync::Arc;

use fairtail_broker::queue::{Description, POLICY_PREFIX, Queue, Settings, WaitTotal};
use fairtail_broker::{Broker, Error, QueueOrder, QueueRow};
use fairtail_sqs::{Definition, is_fifo, preview_retag, retag};
use hyper::{Method, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::dry_run::Changed;
use super::{Answer, Call, MAX_PAGE_SIZE, Nothing, Refusal, Route, page_size};

/// Each is asked whether it still is one.
const MAX_SOURCES: usize = 100;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/api/v1/queues", "List the queues", list).open_to_monitors(),
        Route::new(Method::POST, "/api/v1/queues", "Create a queue", create),
        Route::new(Method::GET, "/api/v1/queues/{queue}", "Show a queue", show).open_to_monitors(),
        Route::new(Method::DELETE, "/api/v1/queues/{queue}", "Delete a queue", delete),
        Route::new(Method::PATCH, "/api/v1/queues/{queue}/policy", "Change a policy", set_policy),
        Route::new(Method::DELETE, "/api/v1/queues/{queue}/messages", "Purge a queue", purge),
    ]
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct QueueChoice {
    /// What the names start with.
    prefix: String,
    sort: QueueSort,
    /// The `next` of the page before. It goes with `sort=name`.
    after: String,
    /// 1000 by default.
    #[schemars(range(min = 1, max = MAX_PAGE_SIZE))]
    limit: Option<usize>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
enum QueueSort {
    #[default]
    Name,
    Backlog,
    Age,
    Noisy,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct QueueList {
    queues: Vec<ListedQueue>,
    /// How many have the prefix.
    total: usize,
    next: Option<String>,
    unreached_nodes: Vec<u64>,
}

/// The isolation and the figures are null if the queue's node did not answer.
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct ListedQueue {
    name: String,
    fifo: bool,
    isolation: Option<String>,
    visible: Option<u64>,
    in_flight: Option<u64>,
    delayed: Option<u64>,
    oldest_age_ms: Option<u64>,
    quiet_oldest_age_ms: Option<u64>,
    tenants: Option<u64>,
    noisy_tenants: Option<u64>,
    /// The noisy tenant with the most recent worker time.
    noisiest: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewQueue {
    /// One that ends in `.fifo` makes a FIFO queue.
    name: String,
    #[serde(default)]
    policy: Policy,
}

/// A queue's `fairtail:` tags, without that prefix.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
struct Policy(BTreeMap<String, String>);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
struct PolicyOptions {
    /// Only check the change, and count the messages that it would drop.
    dry_run: bool,
}

/// Null removes a key. The keys that are not named stay as they are.
#[derive(Deserialize, JsonSchema)]
struct PolicyChange(BTreeMap<String, Option<String>>);

/// `sent`, `received`, `deleted`, `dead-lettered` and `waits` start again with each leader.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct QueueDetail {
    name: String,
    fifo: bool,
    as_of_ms: u64,
    visible: u64,
    in_flight: u64,
    delayed: u64,
    shed: u64,
    throttled: u64,
    sent: u64,
    received: u64,
    deleted: u64,
    dead_lettered: u64,
    waits: WaitsByClass,
    policy: Policy,
    dead_letter_queue: Option<String>,
    /// Those that send their dead letters here, or lately did. The first 100 by name.
    dead_letter_sources: Vec<String>,
}

/// From a send to the first receive, by what the tenant was at that receive.
#[derive(Serialize, JsonSchema)]
struct WaitsByClass {
    quiet: Waits,
    noisy: Waits,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct Waits {
    count: u64,
    sum_ms: u64,
}

impl ListedQueue {
    fn new((name, row): (String, Option<QueueRow>)) -> Self {
        let named = Self { fifo: is_fifo(&name), name, ..Self::default() };
        let Some(row) = row else { return named };
        Self {
            isolation: Some(row.isolation),
            visible: Some(row.visible),
            in_flight: Some(row.in_flight),
            delayed: Some(row.delayed),
            oldest_age_ms: Some(row.oldest_age),
            quiet_oldest_age_ms: Some(row.quiet_oldest_age),
            tenants: Some(row.tenants),
            noisy_tenants: Some(row.noisy_tenants),
            noisiest: row.noisiest,
            ..named
        }
    }
}

impl Policy {
    fn of(settings: &Settings) -> Self {
        let own = |(key, value): (&String, &String)| {
            Some((key.strip_prefix(POLICY_PREFIX)?.into(), value.clone()))
        };
        Self(settings.tags.iter().filter_map(own).collect())
    }
}

fn tag(key: &str) -> String {
    format!("{POLICY_PREFIX}{key}")
}

pub(super) fn refusal(error: Error) -> Refusal {
    Refusal::about("queue")(error)
}

/// For a definition or a change that is checked as SQS's own would be.
fn rejection(error: fairtail_sqs::Error) -> Refusal {
    match error.into() {
        Error::Invalid(cause) => Refusal::bad(cause),
        Error::OverLimit(cause) => Refusal(StatusCode::CONFLICT, cause),
        other => refusal(other),
    }
}

pub(super) async fn find(broker: &Arc<Broker>, name: &str) -> Answer<Queue> {
    broker.queues.get(name).await.map_err(refusal)
}

async fn list(call: Call<QueueChoice>) -> Answer<QueueList> {
    let QueueChoice { prefix, sort, after, limit } = call.query;
    let most = page_size(limit.unwrap_or(MAX_PAGE_SIZE), MAX_PAGE_SIZE)?;
    let order = match sort {
        QueueSort::Name => QueueOrder::Name,
        _ if !after.is_empty() => return Err(Refusal::bad("after goes with sort=name")),
        QueueSort::Backlog => QueueOrder::Backlog,
        QueueSort::Age => QueueOrder::Age,
        QueueSort::Noisy => QueueOrder::Noisy,
    };
    let table = call.broker.queues.table(&prefix, order, &after, most).await;
    Ok(QueueList {
        queues: table.rows.into_iter().map(ListedQueue::new).collect(),
        total: table.total,
        next: table.next,
        unreached_nodes: table.unreached,
    })
}

/// It can be repeated, but does not pass over a policy that the queue lacks.
async fn create(call: Call<Nothing, NewQueue>) -> Answer<QueueDetail> {
    let NewQueue { name, policy: Policy(wanted) } = call.body;
    let tags = wanted.iter().map(|(key, value)| (tag(key), value.clone())).collect();
    let definition = Definition::usual(&name, tags).map_err(rejection)?;
    definition.create(&call.broker).await.map_err(rejection)?;
    let described = find(&call.broker, &name).await?.describe().await.map_err(refusal)?;
    if !described.settings.has_policy_of(&definition.wanted().tags) {
        let cause = "a queue of this name exists, with another policy";
        return Err(Refusal(StatusCode::CONFLICT, cause.into()));
    }
    detail(&call.broker, name).await
}

async fn show(call: Call) -> Answer<QueueDetail> {
    detail(&call.broker, call.name).await
}

async fn detail(broker: &Arc<Broker>, name: String) -> Answer<QueueDetail> {
    let queue = find(broker, &name).await?;
    let sources = broker.queues.linked_to(&name).into_iter().take(MAX_SOURCES).collect();
    let Description { settings, counts, shed, throttled, traffic, taken_at } =
        queue.describe().await.map_err(refusal)?;
    let [quiet, noisy] = [traffic.quiet_waits, traffic.noisy_waits]
        .map(|WaitTotal { count, sum }| Waits { count, sum_ms: sum });
    Ok(QueueDetail {
        name,
        fifo: settings.is_fifo,
        as_of_ms: taken_at,
        visible: counts.visible,
        in_flight: counts.in_flight,
        delayed: counts.delayed,
        shed,
        throttled,
        sent: traffic.sent,
        received: traffic.received,
        deleted: traffic.deleted,
        dead_lettered: traffic.dead_lettered,
        waits: WaitsByClass { quiet, noisy },
        policy: Policy::of(&settings),
        dead_letter_queue: Some(settings.dead_letters.target).filter(|name| !name.is_empty()),
        dead_letter_sources: sources,
    })
}

async fn delete(call: Call) -> Answer {
    call.broker.queues.delete(&call.name).await.map(|()| Nothing {}).map_err(refusal)
}

async fn set_policy(call: Call<PolicyOptions, PolicyChange>) -> Answer<Changed<Policy>> {
    let (mut tags, mut removed) = (BTreeMap::new(), Vec::new());
    for (key, value) in call.body.0 {
        match value {
            Some(value) => drop(tags.insert(tag(&key), value)),
            None => removed.push(tag(&key)),
        }
    }
    if call.query.dry_run {
        let dropped = preview_retag(&call.broker, &call.name, tags, removed).await;
        return Ok(Changed::Tried { would_drop: dropped.map_err(rejection)? });
    }
    retag(&call.broker, &call.name, tags, removed).await.map_err(rejection)?;
    let described = find(&call.broker, &call.name).await?.describe().await;
    Ok(Changed::Made(Policy::of(&described.map_err(refusal)?.settings)))
}

async fn purge(call: Call) -> Answer {
    find(&call.broker, &call.name).await?.purge().await.map(|()| Nothing {}).map_err(refusal)
}
