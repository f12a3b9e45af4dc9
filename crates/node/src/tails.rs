//! Uploads the tails of all the slow logs that this node leads, as one object in each interval.
//!
//! In each interval a few of them, the longest waiting, are also sealed and get fragments of their
//! own. So a node with few logs has no shared objects, and the oldest are always becoming garbage.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fairtail_log::{LogId, Millis};
use fairtail_machine::NodeId;
use fairtail_raft::OpenTail;
use fairtail_tier::{
    Error, LogView, MAX_SHARED_BYTES, Store, TailCollector, TailCursor, TailsBuilder, TailsName,
    blocking,
};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::router::Router;
use crate::watermarks::save_watermarks;

const MIN_SEALS_PER_INTERVAL: usize = 4;
/// Every log is sealed within about so many intervals: two hours, by default.
const MAX_INTERVALS_UNSEALED: usize = 720;
const MAX_OBJECT_BYTES: usize = 16_000_000;
const RETRY_AFTER: Duration = Duration::from_secs(1);
const INTERVALS_PER_COLLECTION: u32 = 6;
/// How often to look for shared objects while none is known of.
const SEARCH_INTERVAL: Duration = Duration::from_secs(3600);
const FLUSH_POLL_INTERVAL: Duration = Duration::from_millis(50);
const FLUSH_STALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct SharedTail {
    view: Arc<LogView>,
    leader: watch::Receiver<Option<NodeId>>,
    changed_at: Millis,
    cursor: TailCursor,
}

/// The open segments that the drivers have left to the node.
#[derive(Default)]
pub(crate) struct SharedTails {
    /// Those that the uploader has not seen yet.
    arrived: Mutex<BTreeMap<LogId, SharedTail>>,
    has_arrived: Notify,
    has_uploaded: Notify,
    /// Held from reading the tails until their object is in the store.
    pub uploading: tokio::sync::Mutex<()>,
    collector: tokio::sync::Mutex<TailCollector>,
}

impl SharedTails {
    pub(crate) fn add(&self, tail: OpenTail, leader: watch::Receiver<Option<NodeId>>) {
        let OpenTail { view, segment, changed_at } = tail;
        let cursor = TailCursor::at_start_of(segment);
        self.arrived.lock().insert(view.id(), SharedTail { view, leader, changed_at, cursor });
        self.has_arrived.notify_one();
    }

    pub(crate) fn start(self: &Arc<Self>, router: &Arc<Router>) {
        let Some(store) = router.tier().store() else { return };
        let uploader = Uploader {
            router: router.clone(),
            store: store.clone(),
            shared: self.clone(),
            tails: BTreeMap::new(),
            last_serial: 0,
        };
        tokio::spawn(uploader.run());
        tokio::spawn(self.clone().keep_collecting(router.clone(), store.clone()));
    }

    /// Returns how many shared objects are left.
    pub(crate) async fn collect(&self, router: &Router, store: &Store) -> Result<usize, Error> {
        let is_erased = |log| router.catalogue.state().has_erased(log);
        self.collector.lock().await.collect(store, is_erased).await
    }

    async fn keep_collecting(self: Arc<Self>, router: Arc<Router>, store: Store) {
        let interval = Duration::from_millis(router.local.host.upload_interval);
        loop {
            match self.collect(&router, &store).await {
                Err(Error::Superseded) => return,
                // A node that has died may yet have left some.
                Ok(0) => _ = timeout(SEARCH_INTERVAL, self.has_uploaded.notified()).await,
                // Uploads fail too, and say why.
                Ok(_) | Err(_) => {}
            }
            sleep(INTERVALS_PER_COLLECTION * interval).await;
        }
    }

    /// Has the logs that this node leads upload their own fragments, if there are shared objects.
    /// That replaces whatever is damaged or missing in those.
    pub(crate) async fn replace_objects(
        &self,
        router: &Router,
        store: &Store,
    ) -> Result<(), Error> {
        if self.collect(router, store).await? == 0 {
            return Ok(());
        }
        let mut waiting = Vec::new();
        for log in router.catalogue.state().log_ids().filter_map(|id| router.registry.get(id)) {
            let replica = log.replica().filter(|_| log.known_leader() == Some(router.node_id()));
            if let Some(view) = replica.map(|replica| replica.view) {
                seal(router, log.id);
                waiting.push((view.open_span(), view));
            }
        }
        // A segment in which no client has changed anything is not sealed, and is in no object.
        let mut stalled_for = Duration::ZERO;
        sleep(FLUSH_POLL_INTERVAL).await;
        while !waiting.is_empty() && stalled_for < FLUSH_STALL_TIMEOUT {
            let before = waiting.len();
            waiting.retain(|(span, view)| {
                !span.offsets().is_empty()
                    && !view.is_closed()
                    && !view.is_restorable(span.last_index)
            });
            stalled_for = if waiting.len() < before {
                Duration::ZERO
            } else {
                stalled_for + FLUSH_POLL_INTERVAL
            };
            sleep(FLUSH_POLL_INTERVAL).await;
        }
        save_watermarks(router, store).await?;
        self.collect(router, store).await.map(drop)
    }
}

fn seal(router: &Router, log: LogId) {
    if let Some(log) = router.registry.get(log) {
        router.local.seal(log.kind, log.id);
    }
}

struct Uploader {
    router: Arc<Router>,
    store: Store,
    shared: Arc<SharedTails>,
    tails: BTreeMap<LogId, SharedTail>,
    last_serial: u64,
}

impl Uploader {
    async fn run(mut self) {
        self.store.remove_staged_tails(self.router.node_id()).await;
        let interval = self.router.local.host.upload_interval;
        let mut last_round: Option<Millis> = None;
        loop {
            self.refresh();
            let Some(oldest) = self.tails.values().map(|tail| tail.changed_at).min() else {
                self.shared.has_arrived.notified().await;
                continue;
            };
            let due = oldest.max(last_round.unwrap_or(0)).saturating_add(interval);
            if let Some(wait) = due.checked_sub(self.router.now()).filter(|&wait| wait > 0) {
                sleep(Duration::from_millis(wait)).await;
                continue;
            }
            last_round = Some(self.router.now());
            let sealed = self.seal_oldest();
            while let Err(error) = self.upload(&sealed).await {
                if matches!(error, Error::Superseded) {
                    return;
                }
                tracing::warn!(%error, "uploading the tails of slow logs failed and will be retried");
                sleep(RETRY_AFTER).await;
                self.refresh();
            }
        }
    }

    fn refresh(&mut self) {
        self.tails.append(&mut self.shared.arrived.lock());
        let node = self.router.node_id();
        self.tails.retain(|_, SharedTail { view, leader, cursor, .. }| {
            let open = view.open_span();
            // A larger segment is sealed by its own timer.
            let is_open = open.first_index == cursor.segment() && open.bytes <= MAX_SHARED_BYTES;
            is_open && !view.is_closed() && *leader.borrow() == Some(node)
        });
    }

    /// Leaves out the logs whose earlier segments wait for the store, since a restore could not use
    /// their tails yet. A new segment in each interval would keep a slow store from catching up.
    fn uploadable(&self) -> impl Iterator<Item = (&LogId, &SharedTail)> {
        self.tails.iter().filter(|(_, tail)| !tail.view.has_upload_backlog())
    }

    /// Returns the logs that it has had sealed, in order.
    fn seal_oldest(&self) -> Vec<LogId> {
        let count = self.tails.len().div_ceil(MAX_INTERVALS_UNSEALED).max(MIN_SEALS_PER_INTERVAL);
        let mut by_age: Vec<_> =
            self.uploadable().map(|(&log, tail)| (tail.changed_at, log)).collect();
        by_age.sort_unstable();
        let mut oldest: Vec<_> = by_age.into_iter().take(count).map(|(_, log)| log).collect();
        oldest.iter().for_each(|&log| seal(&self.router, log));
        oldest.sort_unstable();
        oldest
    }

    async fn upload(&mut self, sealed: &[LogId]) -> Result<(), Error> {
        let shared = self.shared.clone();
        let _uploading = shared.uploading.lock().await;
        let is_due = |(log, tail): &(&LogId, &SharedTail)| {
            sealed.binary_search(log).is_err() && tail.cursor.is_behind(&tail.view)
        };
        let mut due: Vec<_> =
            self.uploadable().filter(is_due).map(|(_, tail)| tail.clone()).collect();
        while !due.is_empty() {
            let (builder, added, rest) = blocking(move || fill_object(due)).await;
            due = rest;
            if builder.bytes() > 0 {
                self.last_serial = self.router.now().max(self.last_serial + 1);
                let (generation, node) =
                    (self.router.catalogue.generation(), self.router.node_id());
                let name = TailsName { generation, node, serial: self.last_serial };
                self.store.put_tails(name, builder).await?;
                self.shared.has_uploaded.notify_one();
            }
            for (log, cursor) in added {
                match cursor {
                    Ok(cursor) => _ = self.tails.entry(log).and_modify(|tail| tail.cursor = cursor),
                    // The upload of a sealed segment repairs it, or says why it cannot.
                    Err(_) => seal(&self.router, log),
                }
            }
        }
        Ok(())
    }
}

type Added = Vec<(LogId, Result<TailCursor, Error>)>;

/// Returns the object, each log's next cursor, and the tails that did not fit. This blocks.
fn fill_object(mut tails: Vec<SharedTail>) -> (TailsBuilder, Added, Vec<SharedTail>) {
    let mut builder = TailsBuilder::default();
    let mut added = Vec::new();
    while let Some(SharedTail { view, cursor, .. }) =
        tails.pop_if(|_| builder.bytes() < MAX_OBJECT_BYTES)
    {
        added.push((view.id(), builder.add(&view, cursor)));
    }
    (builder, added, tails)
}
