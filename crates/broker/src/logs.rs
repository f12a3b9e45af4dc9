//! Creates, finds and deletes logs: first in the catalogue, then on this node.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_cluster::catalogue::{self, Change, Listing, LogKind, Outcome, Phase};
use fairtail_log::LogId;
use fairtail_tier::LogView;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::queue::QueueMachine;
use crate::stream::StreamMachine;
use crate::{Broker, Error, blocking};

const RETRY_DELETION_AFTER: Duration = Duration::from_secs(5);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(200);

impl Broker {
    pub(crate) async fn find(
        self: &Arc<Self>,
        kind: LogKind,
        name: &str,
    ) -> Result<Arc<LogView>, Error> {
        self.view(self.catalogue.find(kind, name).ok_or(Error::NotFound)?).await
    }

    async fn view(self: &Arc<Self>, log: LogId) -> Result<Arc<LogView>, Error> {
        let known = || self.open.read().get(&log).cloned();
        if let Some(view) = known() {
            return Ok(view?);
        }
        self.reconcile(log).await?;
        Ok(known().ok_or(Error::NotFound)??)
    }

    /// Returns the log with this name, and whether this call made it.
    pub(crate) async fn create(
        self: &Arc<Self>,
        kind: LogKind,
        name: &str,
        first_state: Bytes,
    ) -> Result<(Arc<LogView>, bool), Error> {
        let limit = self.limits.logs;
        let outcome = match self.catalogue.find(kind, name) {
            Some(log) => Outcome::Unchanged(log),
            None => {
                let bytes = first_state.len();
                self.space.admit(bytes, self.clock.now()).await?;
                let listing = Listing::new(kind, name, vec![self.host.node], first_state);
                self.change(Change::Create { listing, limit }, bytes).await?
            }
        };
        match outcome {
            Outcome::Changed(log) => {
                tracing::info!(?kind, ?name, %log, "created");
                Ok((self.view(log).await?, true))
            }
            Outcome::Unchanged(log) => Ok((self.view(log).await?, false)),
            Outcome::TooMany => {
                Err(Error::OverLimit(format!("there are already {limit} queues and streams")))
            }
        }
    }

    pub(crate) async fn delete(self: &Arc<Self>, kind: LogKind, name: &str) -> Result<(), Error> {
        let log = self.catalogue.find(kind, name).ok_or(Error::NotFound)?;
        let broker = self.clone();
        let outcome = detached(async move {
            let outcome = broker.change(Change::Delete(log), 0).await?;
            broker.reconcile(log).await.map(|()| outcome)
        });
        if outcome.await? != Outcome::Changed(log) {
            return Err(Error::NotFound);
        }
        tracing::info!(?kind, ?name, %log, "deleted");
        Ok(())
    }

    async fn change(&self, change: Change, bytes: usize) -> Result<Outcome, Error> {
        Ok(self.catalogue_log.ask(catalogue::LOG, bytes, |reply| (change, reply)).await?)
    }

    /// Brings this node in line with what the catalogue says of a log. It may be repeated.
    pub(crate) async fn reconcile(self: &Arc<Self>, log: LogId) -> Result<(), Error> {
        let broker = self.clone();
        detached(async move {
            let _turn = broker.turn(log).lock().await;
            let is_open = broker.open.read().contains_key(&log);
            match broker.catalogue.listing(log) {
                Some(listing) if listing.phase() == Phase::Deleted => broker.remove(&listing).await,
                Some(listing) if !is_open => broker.open(listing).await,
                _ => Ok(()),
            }
        })
        .await
    }

    async fn open(self: &Arc<Self>, listing: Listing) -> Result<(), Error> {
        let (log, kind) = (listing.id(), listing.kind());
        if listing.phase() == Phase::Creating {
            let host = self.host.clone();
            blocking(move || host.create_log(log, &listing.replicas, listing.first_state))
                .await??;
            self.change(Change::Created(log), 0).await?;
        }
        self.load(log, Some(kind)).await
    }

    /// Recovers a log from disk, and hands it to its driver. The catalogue has no kind.
    async fn load(self: &Arc<Self>, log: LogId, kind: Option<LogKind>) -> Result<(), Error> {
        let broker = self.clone();
        let view = blocking(move || match kind {
            None => broker.catalogue_log.open(log, broker.catalogue.machine()),
            Some(LogKind::Queue) => broker.queues.open(log, QueueMachine::new(&broker)),
            Some(LogKind::Stream) => broker.streams.open(log, StreamMachine::default()),
        });
        let view = view.await?;
        self.open.write().insert(log, view.clone());
        Ok(view.map(drop)?)
    }

    fn close(&self, log: LogId) {
        if let Some(Ok(view)) = self.open.write().remove(&log) {
            view.close();
            self.host.tier.forget(&view);
        }
    }

    fn turn(&self, log: LogId) -> &tokio::sync::Mutex<()> {
        &self.turns[log.0 as usize % self.turns.len()]
    }

    /// Opens again each log that a full disk has stopped, once there is room.
    pub(crate) async fn revive(self: Arc<Self>, mut stopped: UnboundedReceiver<LogId>) {
        while let Some(log) = stopped.recv().await {
            while !self.space.has_room_to_drain().await {
                tokio::time::sleep(LOOK_AGAIN_AFTER).await;
            }
            let _turn = self.turn(log).lock().await;
            let listing = self.catalogue.listing(log).filter(|l| l.phase() != Phase::Deleted);
            if listing.is_some() || log == catalogue::LOG {
                self.close(log);
                match self.load(log, listing.map(|listing| listing.kind())).await {
                    Ok(()) => tracing::info!(%log, "the log runs again"),
                    Err(error) => tracing::error!(%log, %error, "cannot open a log"),
                }
            }
        }
    }

    async fn remove(self: &Arc<Self>, listing: &Listing) -> Result<(), Error> {
        let log = listing.id();
        self.close(log);
        let released = match listing.kind() {
            LogKind::Queue => self.queues.remove(log),
            LogKind::Stream => self.streams.remove(log),
        };
        // The store may be slow or down. The tombstone stays until all is gone.
        let broker = self.clone();
        tokio::spawn(async move {
            let _ = released.await;
            while let Err(error) = broker.erase(log).await {
                tracing::warn!(%log, %error, "a deleted log is not erased yet");
                tokio::time::sleep(RETRY_DELETION_AFTER).await;
            }
        });
        Ok(())
    }

    async fn erase(&self, log: LogId) -> Result<(), Error> {
        let dir = self.host.dir(log);
        blocking(move || dir.remove()).await??;
        if let Some(store) = self.host.tier.store() {
            // Or a restore would bring the log back without its objects.
            let tombstone = self.catalogue.last_change();
            let is_stored = |view: &Arc<LogView>| view.is_restorable(tombstone);
            while !self
                .open
                .read()
                .get(&catalogue::LOG)
                .is_some_and(|v| v.as_ref().is_ok_and(is_stored))
            {
                tokio::time::sleep(LOOK_AGAIN_AFTER).await;
            }
            store.delete_log(log).await?;
        }
        self.change(Change::Forget(log), 0).await.map(drop)
    }
}

/// Runs to its end even if the client that asked goes away.
async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.map_err(|_| Error::interrupted())?
}
