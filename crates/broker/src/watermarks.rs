//! Keeps this node's watermarks in the store, and judges what they show to be missing.

use std::sync::Arc;
use std::time::Duration;

use fairtail_log::LogId;
use fairtail_metadata::Catalogue;
use fairtail_raft::Machine;
use fairtail_tier::{Error as StoreError, Store};
use tokio::time::{sleep, timeout};

use crate::Broker;

/// So at most every 5 s by default, whatever the number of logs.
const SAVES_PER_UPLOAD_INTERVAL: u64 = 12;
/// The object grows with the logs, and this keeps it to a few hundred kB a second.
const PAUSE_PER_LOG: Duration = Duration::from_micros(100);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

fn is_deleted(catalogue: &Catalogue, log: LogId) -> bool {
    catalogue.has_forgotten(log) || catalogue.listing(log).is_some_and(|listing| listing.is_deleted)
}

impl Broker {
    /// For a node whose replicas are open.
    pub(crate) fn start_watermarks(self: &Arc<Self>) {
        let Some(store) = self.host.tier.store() else { return };
        // The last process may have been killed before it saved what it had uploaded.
        let logs = self.catalogue.listings().into_iter().map(|listing| listing.id());
        for log in logs.chain([fairtail_metadata::LOG]) {
            if let Some(replica) = self.registry.get(log).and_then(|log| log.replica()) {
                store.note_uploaded(log, &replica.view.manifest());
            }
        }
        tokio::spawn(self.clone().keep_watermarks(store.clone()));
    }

    async fn keep_watermarks(self: Arc<Self>, store: Store) {
        let interval = Duration::from_millis(self.host.upload_interval / SAVES_PER_UPLOAD_INTERVAL);
        loop {
            store.watermarks_changed().await;
            match self.save_watermarks(&store).await {
                Ok(logs) => sleep(interval.max(PAUSE_PER_LOG * logs as u32)).await,
                Err(StoreError::Superseded) => return,
                // Uploads fail too, and say why.
                Err(_) => sleep(RETRY_AFTER).await,
            }
        }
    }

    /// No data depends on it, so a stop goes on without.
    pub(crate) async fn save_last_watermarks(&self) {
        if let Some(store) = self.host.tier.store() {
            let _ = timeout(STOP_TIMEOUT, self.save_watermarks(store)).await;
        }
    }

    async fn save_watermarks(&self, store: &Store) -> Result<usize, StoreError> {
        let is_deleted = |log| is_deleted(&self.catalogue, log);
        store.save_watermarks(self.generation, self.host.node, is_deleted).await
    }
}

/// Words each finding of a check of the store. What a deleted log lacks is left out: its tombstone
/// is in the stored catalogue before its objects go.
pub async fn describe_damage(
    store: &Store,
    findings: Vec<StoreError>,
) -> Result<Vec<String>, StoreError> {
    let mut catalogue = Catalogue::default();
    if findings.iter().any(|finding| matches!(finding, StoreError::BelowWatermark { .. })) {
        catalogue = stored_catalogue(store).await?.unwrap_or_default();
    }
    let describe = |finding| match finding {
        StoreError::BelowWatermark { log, .. } if is_deleted(&catalogue, log) => None,
        StoreError::BelowWatermark { log, .. } if let Some(listing) = catalogue.listing(log) => {
            Some(format!("{finding}, of {:?}", listing.name))
        }
        _ => Some(finding.to_string()),
    };
    Ok(findings.into_iter().filter_map(describe).collect())
}

/// None if it is damaged.
async fn stored_catalogue(store: &Store) -> Result<Option<Catalogue>, StoreError> {
    let (state, commands) = match store.replay(fairtail_metadata::LOG).await {
        Err(error) if error.is_damage() => return Ok(None),
        replay => replay?,
    };
    let catalogue = Catalogue::default();
    let mut machine = catalogue.machine();
    let restored = machine.load(state.unwrap_or_else(crate::ownership::first_catalogue));
    let replayed = restored.and_then(|()| commands.iter().try_for_each(|c| machine.apply(c, 0)));
    Ok(replayed.ok().map(|()| catalogue))
}
