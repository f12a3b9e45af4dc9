//! Deletes a deleted log's objects, and then its tombstone. The catalogue's leader does it.

use std::sync::Arc;
use std::time::Duration;

use fairtail_log::LogId;
use fairtail_metadata::Change;
use tokio::time::sleep;

use crate::logs::CatchUp;
use crate::{Broker, Error};

const RETRY_AFTER: Duration = Duration::from_secs(5);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(200);

impl Broker {
    /// The store may be slow or down. The tombstone stays until all is gone.
    pub(crate) fn begin_erasing(self: &Arc<Self>, log: LogId) {
        if self.catalogue.listing(log).is_none() || !self.replica_manager.erasing.lock().insert(log)
        {
            return;
        }
        let (broker, tombstone) = (self.clone(), self.catalogue.last_change());
        tokio::spawn(async move {
            while broker.catalogue.listing(log).is_some() {
                if let Err(error) = broker.erase(log, tombstone).await {
                    tracing::warn!(%log, %error, "a deleted log is not erased yet");
                    sleep(RETRY_AFTER).await;
                }
                sleep(LOOK_AGAIN_AFTER).await;
            }
            broker.replica_manager.erasing.lock().remove(&log);
        });
    }

    /// Does nothing if it is too early.
    async fn erase(self: &Arc<Self>, log: LogId, tombstone: u64) -> Result<(), Error> {
        let (catalogue, store) = (self.registry.catalogue.replica(), self.host.tier.store());
        // Or a restore would bring the log back without its objects.
        let is_stored =
            store.is_none() || catalogue.is_some_and(|c| c.view.is_restorable(tombstone));
        let catch_up = CatchUp { index: tombstone, log: log.0 };
        if !self.leads_catalogue() || !is_stored || !self.spread(catch_up).await? {
            return Ok(());
        }
        if let Some(store) = store {
            store.delete_log(log).await?;
        }
        self.change(Change::Forget(log.0)).await.map(drop)
    }
}
