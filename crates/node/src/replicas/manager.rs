//! Reconciles one log's replica on this node with what the catalogue says of it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fairtail_log::LogId;
use fairtail_machine::{Error, NodeId, ReplicaError};
use fairtail_metadata::{CatalogueEntry, CatalogueMachine, Change, PlacedReplica, ReplicaRef};
use fairtail_queue::machine::QueueMachine;
use fairtail_raft::ReplicaId;
use fairtail_rpc::Method;
use fairtail_stream::StreamMachine;
use fairtail_tier::FirstState;
use fairtail_tier::blocking;
use fairtail_topic::TopicMachine;
use foldhash::HashMap;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::cluster::membership::follow_members;
use crate::pool::PoolKind;
use crate::pool::Replica;
pub(crate) use crate::proto::ApplyCatalogue;
use crate::proto::MethodId;
use crate::registry::LogHandle;
use crate::router::Router;

const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);
const REOPEN_TIMEOUT: Duration = Duration::from_secs(1);
const REOPEN_POLL_INTERVAL: Duration = Duration::from_millis(2);
const RETRY_REMOVAL_AFTER: Duration = Duration::from_secs(5);

impl Method for ApplyCatalogue {
    const ID: u32 = MethodId::ApplyCatalogue as u32;
    type Request = Self;
    type Response = bool;
}

/// What the state machines need to know of this node.
#[derive(Clone, Copy)]
pub(crate) struct MachineConfig {
    pub queue: fairtail_queue::machine::Config,
    /// Differs after each start.
    pub process: u64,
}

pub struct ReplicaManager {
    pub(super) router: Arc<Router>,
    config: MachineConfig,
    /// Striped by log id. One is held while a log is reconciled.
    locks: [tokio::sync::Mutex<()>; 64],
    /// The logs that have files here.
    hosted: Mutex<HashMap<LogId, Hosted>>,
    /// Until the first sync, the catalogue may be older than the files.
    is_started: AtomicBool,
    /// A member cannot go on without its catalogue.
    pub(super) catalogue_failed: CancellationToken,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hosted {
    /// Its directory exists, and no driver has it.
    OnDisk,
    /// A driver has this replica, or the reason that it could not be opened.
    Loaded(ReplicaId, PoolKind),
    Removing,
}

#[derive(Clone, Copy, PartialEq)]
enum Files {
    Keep,
    Remove,
}

impl ReplicaManager {
    pub(crate) fn new(
        router: Arc<Router>,
        config: MachineConfig,
        on_disk: Vec<LogId>,
    ) -> Arc<Self> {
        Arc::new(Self {
            router,
            config,
            locks: std::array::from_fn(|_| tokio::sync::Mutex::default()),
            hosted: Mutex::new(on_disk.into_iter().map(|log| (log, Hosted::OnDisk)).collect()),
            is_started: AtomicBool::new(false),
            catalogue_failed: CancellationToken::new(),
        })
    }

    /// Differs after each start of this node.
    pub fn process(&self) -> u64 {
        self.config.process
    }

    /// Returns when this member's catalogue has stopped, on a fault of its disk.
    pub async fn catalogue_failed(&self) {
        self.catalogue_failed.cancelled().await;
    }

    /// Waits for a replica that is being opened.
    pub(crate) async fn has_failed_to_open(&self, id: LogId) -> bool {
        let _lock = self.lock(id).await;
        matches!(self.hosted(id), Some(Hosted::Loaded(..)))
            && self.router.any_log(id).is_some_and(|log| log.replica().is_none())
    }

    /// The logs that have files here.
    pub(crate) fn hosted_logs(&self) -> BTreeSet<LogId> {
        self.hosted.lock().keys().copied().collect()
    }

    fn is_removing(&self, log: LogId) -> bool {
        self.hosted(log) == Some(Hosted::Removing)
    }

    pub(super) fn hosted(&self, log: LogId) -> Option<Hosted> {
        self.hosted.lock().get(&log).copied()
    }

    fn set_hosted(&self, log: LogId, hosted: Hosted) {
        self.hosted.lock().insert(log, hosted);
    }

    pub(super) async fn lock(&self, log: LogId) -> tokio::sync::MutexGuard<'_, ()> {
        self.locks[log.0 as usize % self.locks.len()].lock().await
    }

    /// Lets reconciling begin, and returns the logs that have files here.
    pub(super) fn start(&self) -> BTreeSet<LogId> {
        self.is_started.store(true, Ordering::Release);
        self.hosted_logs()
    }

    pub(crate) async fn apply_catalogue(
        self: &Arc<Self>,
        ApplyCatalogue { index, log }: ApplyCatalogue,
    ) -> Result<bool, Error> {
        self.router.await_applied(index).await?;
        self.reconcile(LogId(log)).await?;
        Ok(self.is_removing(LogId(log)))
    }

    /// Has a node apply the catalogue up to `index`, and reconcile `log`. Returns whether it is
    /// still removing the log, or None if it has not caught up in time.
    pub async fn ask_to_catch_up(
        self: &Arc<Self>,
        node: NodeId,
        index: u64,
        log: LogId,
        time_limit: Duration,
    ) -> Option<bool> {
        let request = ApplyCatalogue { index, log: log.0 };
        if node == self.router.node_id() {
            return self.apply_catalogue(request).await.ok();
        }
        timeout(time_limit, self.router.ask_peer(node, request)).await.ok()?.ok()
    }

    /// Has every live node act on the catalogue's change at `index`, which is about `log`. Returns
    /// whether all have, and none is still removing the log.
    pub async fn broadcast(self: &Arc<Self>, index: u64, log: LogId) -> Result<bool, Error> {
        let peers = self.router.peers();
        let others = peers.0.keys().filter(|&&node| node != self.router.node_id());
        let asked = others.map(|&node| self.ask_to_catch_up(node, index, log, CATCH_UP_TIMEOUT));
        let (here, others) = tokio::join!(self.reconcile(log), join_all(asked));
        here?;
        Ok(!self.is_removing(log) && others.iter().all(|&answer| answer == Some(false)))
    }

    /// As [`Self::broadcast`], and waits a little for a log that is being opened again.
    pub(crate) async fn broadcast_reopening(
        self: &Arc<Self>,
        index: u64,
        log: LogId,
    ) -> Result<(), Error> {
        let deadline = Instant::now() + REOPEN_TIMEOUT;
        while !self.broadcast(index, log).await? && Instant::now() < deadline {
            sleep(REOPEN_POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// This is idempotent, and runs to its end even if the client that asked goes away.
    pub(super) async fn reconcile(self: &Arc<Self>, log: LogId) -> Result<(), Error> {
        if log == fairtail_metadata::LOG {
            follow_members(&self.router);
            return Ok(());
        }
        let manager = self.clone();
        let task = tokio::spawn(async move {
            let _lock = manager.lock(log).await;
            manager.reconcile_locked(log).await
        });
        task.await.map_err(|_| ReplicaError::Interrupted)?
    }

    async fn reconcile_locked(self: &Arc<Self>, id: LogId) -> Result<(), Error> {
        let router = &self.router;
        let state = router.catalogue.state();
        let entry = state.entry(id);
        if !self.is_started.load(Ordering::Acquire) || (entry.is_none() && !state.has_erased(id)) {
            return Ok(());
        }
        let Some((entry, log)) = entry.filter(|entry| !entry.is_deleted).zip(router.any_log(id))
        else {
            self.unload_replica(id, router.registry.remove(id).as_deref(), Files::Remove);
            return Ok(());
        };
        if log.incarnation < entry.incarnation {
            // It has gone into the trash, or come out. Its clients and its machine end as in a deletion.
            router.registry.remove(id);
            self.unload_replica(id, Some(&log), Files::Keep);
            router.catalogue.revisit(id);
            return Ok(());
        }
        match (entry.placement.on(router.node_id()), self.hosted(id)) {
            (_, Some(Hosted::Removing)) => {}
            (Some(placed), None | Some(Hosted::OnDisk)) => {
                self.create_and_open(&log, entry, placed).await?
            }
            (Some(placed), Some(Hosted::Loaded(replica, _))) if replica == placed.id => {
                router.local.assign(log.kind, id, entry.placement.assignment());
            }
            _ => self.unload_replica(id, Some(&log), Files::Remove),
        }
        Ok(())
    }

    async fn create_and_open(
        self: &Arc<Self>,
        log: &Arc<LogHandle>,
        entry: &Arc<CatalogueEntry>,
        placed: PlacedReplica,
    ) -> Result<(), Error> {
        let router = &self.router;
        if !placed.is_created {
            self.set_hosted(log.id, Hosted::OnDisk);
            let (host, entry) = (router.local.host.clone(), entry.clone());
            let create = move || {
                let state = first_state(&entry);
                host.create_replica(entry.id(), placed.id, &entry.placement.initial_replicas, state)
            };
            blocking(create).await.map_err(Error::unavailable)?;
            router.change(Change::ReplicaCreated(ReplicaRef::new(log.id, placed.id))).await?;
            let now = router.catalogue.entry(log.id).and_then(|l| l.placement.on(router.node_id()));
            if !now.is_some_and(|now| now.id == placed.id && now.is_created) {
                return Ok(());
            }
        }
        self.set_hosted(log.id, Hosted::Loaded(placed.id, log.kind));
        self.open(log).await;
        Ok(())
    }

    /// Returns whether it opened. A log that cannot be opened refuses its own requests, and the
    /// others serve.
    pub(super) async fn open(&self, log: &LogHandle) -> bool {
        let (router, config) = (self.router.clone(), self.config);
        let (id, kind, is_trashed) = (log.id, log.kind, log.is_trashed);
        let opened = blocking(move || match kind {
            PoolKind::Catalogue => router.local.catalogue.open(id, CatalogueMachine::default()),
            PoolKind::Queue => {
                router.local.queues.open(id, QueueMachine::durable(config.queue, is_trashed))
            }
            PoolKind::Topic => router.local.topics.open(id, TopicMachine::default()),
            PoolKind::Stream => {
                let config = fairtail_stream::Config {
                    log: id,
                    node: router.node_id(),
                    process: config.process,
                };
                router.local.streams.open(id, StreamMachine::new(config))
            }
        });
        match opened.await {
            Ok(replica) => {
                self.set_replica(log, Some(replica));
                self.router.local.assign(kind, id, self.router.catalogue.assignment_of(id));
                true
            }
            Err(error) => {
                tracing::error!(log = %id, %error, "cannot open a log");
                false
            }
        }
    }

    fn set_replica(&self, log: &LogHandle, replica: Option<Replica>) {
        log.local.send_replace(replica).inspect(|old| self.close_view(old));
    }

    /// Ends the replica's readers, and frees what is cached of it.
    pub(super) fn close_view(&self, Replica { view, .. }: &Replica) {
        if !view.is_closed() {
            view.close();
            self.router.tier().forget(view);
        }
    }

    fn unload_replica(self: &Arc<Self>, id: LogId, log: Option<&LogHandle>, files: Files) {
        let local = &self.router.local;
        let unloaded = match self.hosted(id) {
            None | Some(Hosted::Removing) => return,
            Some(Hosted::Loaded(_, PoolKind::Queue)) => Some(local.queues.remove(id)),
            Some(Hosted::Loaded(_, PoolKind::Stream)) => Some(local.streams.remove(id)),
            Some(Hosted::Loaded(_, PoolKind::Topic)) => Some(local.topics.remove(id)),
            Some(_) => None,
        };
        tracing::debug!(log = %id, "unloading a replica");
        self.set_hosted(id, Hosted::Removing);
        log.inspect(|log| self.set_replica(log, None));
        let manager = self.clone();
        // An upload may be under way, and the store slow.
        tokio::spawn(async move {
            if let Some(unloaded) = unloaded {
                let _ = unloaded.await;
            }
            if files == Files::Keep {
                manager.set_hosted(id, Hosted::OnDisk);
                return manager.router.catalogue.revisit(id);
            }
            let remove = || {
                let host = manager.router.local.host.clone();
                blocking(move || host.remove_replica(id))
            };
            while let Err(error) = remove().await {
                tracing::warn!(log = %id, %error, "cannot remove a replica's files yet");
                sleep(RETRY_REMOVAL_AFTER).await;
            }
            manager.hosted.lock().remove(&id);
            manager.router.catalogue.revisit(id);
        });
    }
}

pub fn first_state(entry: &CatalogueEntry) -> FirstState {
    FirstState { state: entry.first_state.clone(), offset: entry.first_offset }
}
