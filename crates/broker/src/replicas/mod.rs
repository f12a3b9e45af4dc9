//! The replica manager: creates, opens and removes this node's replicas to match the catalogue.

mod stopped;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fairtail_log::LogId;
use fairtail_metadata::{Change, Listing, Mark, Placed};
use fairtail_node::{Notice, Replica};
use fairtail_raft::{Error as LogError, Intent, ReplicaId};
use fairtail_tier::blocking;
use foldhash::HashMap;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;

use crate::queue::QueueMachine;
use crate::registry::{Kind, Log};
use crate::stream::StreamMachine;
use crate::{Broker, Error};

const LOGS_AT_ONCE: usize = 16;
const RETRY_AFTER: Duration = Duration::from_millis(500);

pub(crate) struct ReplicaManager {
    /// One of these, by id, is held while a log is reconciled.
    turns: [tokio::sync::Mutex<()>; 64],
    /// The logs that have files here.
    hosted: Mutex<HashMap<LogId, Hosted>>,
    /// Until the first refresh, the catalogue may be older than the files.
    has_begun: AtomicBool,
    /// The deleted logs whose objects are seen to.
    pub erasing: Mutex<BTreeSet<LogId>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Hosted {
    /// Its directory exists, and no driver has it.
    OnDisk,
    /// A driver has this replica, or the reason that it could not be opened.
    Loaded(ReplicaId, Kind),
    Removing,
}

impl ReplicaManager {
    pub(crate) fn new(on_disk: Vec<LogId>) -> Self {
        let hosted = Mutex::new(on_disk.into_iter().map(|log| (log, Hosted::OnDisk)).collect());
        Self {
            turns: std::array::from_fn(|_| Default::default()),
            hosted,
            has_begun: false.into(),
            erasing: Mutex::default(),
        }
    }

    pub(crate) fn is_removing(&self, log: LogId) -> bool {
        self.get(log) == Some(Hosted::Removing)
    }

    pub(crate) fn is_loaded(&self, log: LogId) -> bool {
        matches!(self.get(log), Some(Hosted::Loaded(..)))
    }

    fn get(&self, log: LogId) -> Option<Hosted> {
        self.hosted.lock().get(&log).copied()
    }

    fn set(&self, log: LogId, hosted: Hosted) {
        self.hosted.lock().insert(log, hosted);
    }

    fn turn(&self, log: LogId) -> &tokio::sync::Mutex<()> {
        &self.turns[log.0 as usize % self.turns.len()]
    }
}

impl Broker {
    /// Reconciles all that has changed or has files here, and then goes on in the background.
    pub(crate) async fn host_replicas(self: &Arc<Self>) {
        self.replica_manager.has_begun.store(true, Ordering::Release);
        let mut applied = self.catalogue.watch();
        let on_disk = self.replica_manager.hosted.lock().keys().copied().collect();
        let mut failed = self.reconcile_changed(on_disk).await;
        let broker = self.clone();
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = applied.changed() => {}
                    () = sleep(RETRY_AFTER), if !failed.is_empty() => {}
                }
                failed = broker.reconcile_changed(failed).await;
            }
        });
    }

    /// Returns the logs to try again.
    async fn reconcile_changed(self: &Arc<Self>, mut logs: BTreeSet<LogId>) -> BTreeSet<LogId> {
        let changed = self.catalogue.take_changed();
        if changed.may_rebalance {
            self.may_rebalance.notify_one();
        }
        logs.extend(changed.logs);
        let reconcile = |log| async move {
            let error = self.reconcile(log).await.err()?;
            tracing::warn!(%log, %error, "cannot make a replica yet");
            Some(log)
        };
        let outcomes =
            futures_util::stream::iter(logs).map(reconcile).buffer_unordered(LOGS_AT_ONCE);
        outcomes.filter_map(std::future::ready).collect().await
    }

    /// It may be repeated, and runs to its end even if the client that asked goes away.
    pub(crate) async fn reconcile(self: &Arc<Self>, log: LogId) -> Result<(), Error> {
        if log == fairtail_metadata::LOG {
            self.adopt_roster();
            return Ok(());
        }
        let broker = self.clone();
        let task = tokio::spawn(async move {
            let _turn = broker.replica_manager.turn(log).lock().await;
            broker.reconcile_in_turn(log).await
        });
        task.await.map_err(|_| LogError::Interrupted)?
    }

    async fn reconcile_in_turn(self: &Arc<Self>, id: LogId) -> Result<(), Error> {
        if !self.replica_manager.has_begun.load(Ordering::Acquire) {
            return Ok(());
        }
        let listing = self.catalogue.listing(id);
        if listing.is_none() && !self.catalogue.has_forgotten(id) {
            return Ok(());
        }
        let Some((listing, log)) = listing.filter(|listing| !listing.is_deleted).zip(self.log(id))
        else {
            let log = self.registry.remove(id);
            self.remove_replica(id, log.as_deref());
            self.begin_erasing(id);
            return Ok(());
        };
        let placed = listing.placement.on(self.host.node);
        match (placed, self.replica_manager.get(id)) {
            (_, Some(Hosted::Removing)) => {}
            (Some(placed), None | Some(Hosted::OnDisk)) => {
                self.open(&log, &listing, placed).await?
            }
            (Some(placed), Some(Hosted::Loaded(replica, _))) if replica == placed.id => {
                self.intend(&log, listing.placement.intent());
            }
            _ => self.remove_replica(id, Some(&log)),
        }
        Ok(())
    }

    async fn open(
        self: &Arc<Self>,
        log: &Arc<Log>,
        listing: &Arc<Listing>,
        placed: Placed,
    ) -> Result<(), Error> {
        if !placed.is_made {
            self.replica_manager.set(log.id, Hosted::OnDisk);
            let (host, listing) = (self.host.clone(), listing.clone());
            let create = move || {
                let state = listing.first_state.clone();
                host.create_replica(listing.id(), placed.id, &listing.placement.founders, state)
            };
            blocking(create).await?;
            self.change(Change::Made(Mark::new(log.id, placed.id))).await?;
            let now = self.catalogue.listing(log.id).and_then(|l| l.placement.on(self.host.node));
            if !now.is_some_and(|now| now.id == placed.id && now.is_made) {
                return Ok(());
            }
        }
        self.replica_manager.set(log.id, Hosted::Loaded(placed.id, log.kind));
        self.load(log).await;
        Ok(())
    }

    /// One log that cannot be opened refuses its own requests, and the others serve.
    async fn load(self: &Arc<Self>, log: &Arc<Log>) -> bool {
        let (broker, id, handle) = (self.clone(), log.id, log.clone());
        let opened = blocking(move || match handle.kind {
            Kind::Catalogue => broker.catalogue_log.open(id, broker.catalogue.machine()),
            Kind::Queue => broker.queues.open(id, QueueMachine::new(&broker)),
            Kind::Stream => broker.streams.open(id, StreamMachine::new(&broker, handle)),
        });
        let opened = opened.await;
        let is_open = opened.is_ok();
        match opened {
            Ok(replica) => {
                self.set_replica(log, Some(replica));
                let listed = self.catalogue.listing(id).map(|listing| listing.placement.intent());
                self.intend(log, listed.unwrap_or_else(|| self.catalogue.intent()));
            }
            Err(error) => tracing::error!(log = %id, %error, "cannot open a log"),
        }
        is_open
    }

    fn intend(&self, log: &Log, intent: Intent) {
        match log.kind {
            Kind::Catalogue => self.catalogue_log.intend(log.id, intent),
            Kind::Queue => self.queues.intend(log.id, intent),
            Kind::Stream => self.streams.intend(log.id, intent),
        }
    }

    fn set_replica(&self, log: &Log, replica: Option<Replica>) {
        log.local.send_replace(replica).inspect(|old| self.retire(old));
    }

    fn retire(&self, Replica { view, .. }: &Replica) {
        if !view.is_closed() {
            view.close();
            self.host.tier.forget(view);
        }
    }

    fn remove_replica(self: &Arc<Self>, id: LogId, log: Option<&Log>) {
        let released = match self.replica_manager.get(id) {
            None | Some(Hosted::Removing) => return,
            Some(Hosted::Loaded(_, Kind::Queue)) => Some(self.queues.remove(id)),
            Some(Hosted::Loaded(_, Kind::Stream)) => Some(self.streams.remove(id)),
            Some(_) => None,
        };
        self.replica_manager.set(id, Hosted::Removing);
        log.inspect(|log| self.set_replica(log, None));
        let broker = self.clone();
        // An upload may be under way, and the store slow.
        tokio::spawn(async move {
            if let Some(released) = released {
                let _ = released.await;
            }
            let remove = || {
                let dir = broker.host.dir(id);
                blocking(move || dir.remove())
            };
            while let Err(error) = remove().await {
                tracing::warn!(log = %id, %error, "cannot remove a replica's files yet");
                sleep(10 * RETRY_AFTER).await;
            }
            broker.replica_manager.hosted.lock().remove(&id);
            broker.catalogue.revisit(id);
        });
    }

    async fn retry_forever(self: Arc<Self>, change: Change) {
        while self.change(change.clone()).await.is_err() {
            sleep(RETRY_AFTER).await;
        }
    }

    pub(crate) async fn take_notices(self: Arc<Self>, mut notices: UnboundedReceiver<Notice>) {
        while let Some(notice) = notices.recv().await {
            match notice {
                Notice::Settled { log, placement } => {
                    tokio::spawn(
                        self.clone().retry_forever(Change::Settled(Mark::new(log, placement))),
                    );
                }
                Notice::Stopped { log, is_shortage } => self.replica_stopped(log, is_shortage),
            }
        }
    }
}
