//! Deletes a deleted log's objects, and then its tombstone. The catalogue's leader does it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fairtail_log::LogId;
use fairtail_machine::Error;
use fairtail_metadata::Change;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::manager::ReplicaManager;

const RETRY_AFTER: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Eraser {
    manager: Arc<ReplicaManager>,
    /// The logs that have a task.
    erasing: Mutex<BTreeSet<LogId>>,
}

impl Eraser {
    pub(super) fn new(manager: Arc<ReplicaManager>) -> Arc<Self> {
        Arc::new(Self { manager, erasing: Mutex::default() })
    }

    /// The store may be slow or down, so this starts a task. The tombstone stays until all is gone.
    pub(super) fn erase_if_deleted(self: &Arc<Self>, log: LogId) {
        let state = self.manager.router.catalogue.state();
        let has_tombstone = state.entry(log).is_some_and(|entry| entry.is_deleted);
        if !has_tombstone || !self.erasing.lock().insert(log) {
            return;
        }
        let (eraser, tombstone) = (self.clone(), state.last_change());
        tokio::spawn(async move {
            while eraser.manager.router.catalogue.entry(log).is_some() {
                if let Err(error) = eraser.erase(log, tombstone).await {
                    tracing::warn!(%log, %error, "a deleted log is not erased yet");
                    sleep(RETRY_AFTER).await;
                }
                sleep(POLL_INTERVAL).await;
            }
            eraser.erasing.lock().remove(&log);
        });
    }

    /// Does nothing if it is too early. The tombstone is at or before the index `tombstone`.
    async fn erase(&self, log: LogId, tombstone: u64) -> Result<(), Error> {
        let router = &self.manager.router;
        let store = router.tier().store();
        // Until the tombstone is uploaded, a restore would bring the log back without its objects.
        let is_uploaded = store.is_none()
            || router.registry.catalogue.replica().is_some_and(|c| c.view.is_restorable(tombstone));
        if !router.leads_catalogue()
            || !is_uploaded
            || !self.manager.broadcast(tombstone, log).await?
        {
            return Ok(());
        }
        if let Some(store) = store {
            store.delete_log(log).await.map_err(Error::unavailable)?;
        }
        router.change(Change::RemoveTombstone(log.0)).await.map(drop)
    }
}
