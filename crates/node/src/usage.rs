//! Stores what tenants have used in a stream of the cluster's own, once a minute, and adds it up by
//! the hour for a report.
//!
//! Entries are sorted by a hash of the tenant, and each chunk's filter has the hashes in it. So a
//! report on one tenant among many skips most of the stream.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fairtail_log::{FilterBuilder, FilterQuery, LogId, Millis, Payload, PayloadBuilder};
use fairtail_machine::{Error, NodeId};
use fairtail_queue::machine::QueueMachine;
use fairtail_queue::{TenantUsage, UsageMeter};
use fairtail_raft::LogStats;
use fairtail_rpc::Method;
use fairtail_tier::blocking;
use parking_lot::Mutex;
use prost::Message;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::proto::{MethodId, RecordUsage};
use crate::stream::Start;
use crate::system_stream::{DAY, SystemStream, SystemWriter};
use crate::{Node, Router};

pub const HOUR: Millis = 3600 * 1000;
const STREAM: SystemStream = SystemStream { name: "usage", max_age: 90 * DAY };
const INTERVAL: Millis = 60_000;
/// An entry belongs to the hour in which it is stored, so that is just before each minute ends.
const LEAD: Millis = 1000;
const RETRY_AFTER: Duration = Duration::from_secs(5);
const STOP_TIMEOUT: Duration = Duration::from_secs(1);
/// They are stored early from a quarter of this on.
const MAX_WAITING_ROWS: usize = 200_000;
const MAX_CHUNK_BYTES: usize = 16 * 1024;
const FILTER_BYTES: u8 = 64;
/// Each page of a report reads its hours whole, so pages are large. With the longest names, this
/// many rows are about 12 MB of JSON.
const MAX_PAGE_ROWS: usize = 25_000;
/// A page ends with the first hour that passes this.
const MAX_PAGE_TIME: Duration = Duration::from_secs(5);

impl Method for RecordUsage {
    const ID: u32 = MethodId::RecordUsage as u32;
    type Request = Self;
    type Response = bool;
}

#[derive(Default)]
pub(crate) struct Recorder {
    waiting: Mutex<Waiting>,
    is_due: Notify,
    writer: tokio::sync::Mutex<SystemWriter>,
    dropped: AtomicU64,
}

#[derive(Default)]
struct Waiting {
    /// By the queue's name.
    queues: Vec<(String, Vec<TenantUsage>)>,
    rows: usize,
}

impl Recorder {
    /// This may run on a driver's thread.
    pub(crate) fn add(&self, router: &Router, log: LogId, meter: UsageMeter) {
        let queue = router.catalogue.entry(log).map(|entry| entry.name.clone()).unwrap_or_default();
        let (rows, mut waiting) = (meter.into_rows(), self.waiting.lock());
        if waiting.rows >= MAX_WAITING_ROWS {
            self.dropped.fetch_add(rows.len() as u64, Relaxed);
            return;
        }
        waiting.rows += rows.len();
        waiting.queues.push((queue, rows));
        if waiting.rows >= MAX_WAITING_ROWS / 4 {
            self.is_due.notify_one();
        }
    }
}

/// How many entries this node has dropped, because they could not be stored.
pub fn dropped(node: &Node) -> u64 {
    node.router.tenant_usage.dropped.load(Relaxed)
}

fn filter_value(tenant: &str) -> String {
    const_hex::encode(&Sha256::digest(tenant)[..1])
}

fn encode(queues: Vec<(String, Vec<TenantUsage>)>) -> Vec<Payload> {
    let mut by_filter = BTreeMap::<_, Vec<_>>::new();
    for (queue, rows) in queues {
        for row in rows {
            let entries = by_filter.entry(filter_value(&row.tenant)).or_default();
            entries.push(TenantUsage { queue: queue.clone(), ..row }.encode_to_vec());
        }
    }
    let mut chunks = Vec::<(PayloadBuilder, FilterBuilder)>::new();
    for (value, entries) in by_filter {
        for entry in entries {
            if !chunks
                .last()
                .is_some_and(|(chunk, _)| chunk.has_room(1, entry.len(), MAX_CHUNK_BYTES))
            {
                chunks.push(Default::default());
            }
            let (chunk, filter) = chunks.last_mut().expect("one has been added");
            chunk.push_body(&entry);
            filter.add(value.as_bytes(), FILTER_BYTES);
        }
    }
    chunks
        .into_iter()
        .map(|(chunk, filter)| Payload { filter: filter.finish(), ..chunk.finish() })
        .collect()
}

/// Returns whether all that this node's queues had counted is stored.
pub(crate) async fn record_here(node: &Arc<Node>) -> bool {
    let node = node.clone();
    // A caller that goes away must not take the counts with it.
    let record = tokio::spawn(async move {
        let (router, recorder) = (&node.router, &node.router.tenant_usage);
        let mut writer = recorder.writer.lock().await;
        // While the stream cannot be written, the counts add up in the queues.
        writer.flush(&node, &STREAM).await?;
        let taken = router.local.queues.stats(|log: LogStats<'_, QueueMachine>| {
            Some((log.view.id(), log.machine.take_usage()?))
        });
        let taken = taken.await.logs.into_iter().flatten();
        let named = |(log, meter): (LogId, Box<UsageMeter>)| {
            Some((router.catalogue.entry(log)?.name.clone(), meter.into_rows()))
        };
        let mut queues = std::mem::take(&mut *recorder.waiting.lock()).queues;
        queues.extend(taken.filter_map(named));
        if !queues.is_empty() {
            blocking(move || encode(queues)).await.into_iter().for_each(|chunk| writer.push(chunk));
        }
        writer.flush(&node, &STREAM).await
    });
    let outcome = record.await.map_err(Error::unavailable).flatten();
    outcome
        .inspect_err(|error| tracing::debug!(%error, "cannot store the tenants' usage yet"))
        .is_ok()
}

pub(crate) async fn keep_recording(node: Arc<Node>) {
    loop {
        let wait = INTERVAL - (node.router.timestamp_now() + LEAD) % INTERVAL;
        let _ =
            timeout(Duration::from_millis(wait), node.router.tenant_usage.is_due.notified()).await;
        while !record_here(&node).await {
            sleep(RETRY_AFTER).await;
        }
    }
}

/// Has every node store its counts, and returns those that did not.
async fn record_everywhere(node: &Arc<Node>) -> Vec<NodeId> {
    let gathered = node.router.gather(&RecordUsage {}, record_here(node)).await;
    let failed = gathered.answers.into_iter().filter(|(_, is_stored)| !is_stored);
    failed.map(|(node, _)| node).chain(gathered.unreached).collect()
}

/// Every node stores its counts, since this stop may take the stream's quorum away.
pub(crate) async fn record_before_stop(node: &Arc<Node>) {
    if node.router.has_quorum.load(Relaxed) {
        let _ = timeout(STOP_TIMEOUT, record_everywhere(node)).await;
    }
}

/// The start of an hour, and a tenant.
pub type UsageKey = (Millis, String);

#[derive(Default)]
pub struct UsagePage {
    pub hours: BTreeMap<UsageKey, TenantUsage>,
    /// What the next page starts with.
    pub next: Option<UsageKey>,
    /// Their newest counts are missing.
    pub unreached: Vec<NodeId>,
}

impl UsagePage {
    /// An hour's entries come in no order of tenants, so a full page gives up its last row.
    fn add(&mut self, key: UsageKey, row: &TenantUsage) {
        if self.next.as_ref().is_none_or(|next| key < *next) {
            self.hours.entry(key).or_default().add(row);
        }
        if self.hours.len() > MAX_PAGE_ROWS {
            self.next = self.hours.pop_last().map(|(key, _)| key);
        }
    }
}

/// Adds up the hours that overlap `times`, for one tenant or for each, in the queues that are wanted.
/// The page starts at `first`. Only a report's first page has the nodes store their newest counts.
pub async fn report(
    node: &Arc<Node>,
    times: Range<Millis>,
    first: UsageKey,
    tenant: Option<&str>,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<UsagePage, Error> {
    let router = &node.router;
    let start = times.start.max(first.0);
    let times =
        start - start % HOUR..times.end.checked_next_multiple_of(HOUR).unwrap_or(Millis::MAX);
    let mut page = UsagePage::default();
    let is_current = times.end > router.timestamp_now();
    if is_current && first == UsageKey::default() {
        page.unreached = record_everywhere(node).await;
    }
    let filter = tenant.map(|tenant| FilterQuery::new([&*filter_value(tenant)].into_iter(), false));
    let end = if is_current { Start::Next } else { Start::Time(times.end) };
    let mut reader = STREAM.read(router, Start::Time(times.start)..end, filter).await?;
    let (began, mut last_hour) = (Instant::now(), times.start);
    while let Some(records) = reader.next().await? {
        for record in records {
            let hour = record.time - record.time % HOUR;
            if hour > last_hour && (page.next.is_some() || began.elapsed() > MAX_PAGE_TIME) {
                page.next.get_or_insert((hour, String::new()));
                return Ok(page);
            }
            last_hour = last_hour.max(hour);
            for body in record.payload.bodies() {
                let mut row = TenantUsage::decode(body).map_err(Error::unavailable)?;
                let key = (hour, std::mem::take(&mut row.tenant));
                if key >= first && tenant.is_none_or(|one| one == key.1) && is_wanted(&row.queue) {
                    page.add(key, &row);
                }
            }
        }
        tokio::task::yield_now().await;
    }
    Ok(page)
}
