//! Brings back a replica that has stopped: once its disk has room, by a repair of its files, or
//! as a new replica that the others fill.

use std::sync::Arc;
use std::time::Duration;

use fairtail_log::LogId;
use fairtail_metadata::{Change, Mark};
use fairtail_raft::ReplicaId;
use fairtail_tier::Error as TierError;
use tokio::time::{sleep, timeout};

use super::{Hosted, RETRY_AFTER};
use crate::Broker;
use crate::registry::{Kind, Log};

const REPAIR_TIMEOUT: Duration = Duration::from_secs(20);

impl Broker {
    pub(super) fn replica_stopped(self: &Arc<Self>, id: LogId, is_shortage: bool) {
        let Some(log) = self.registry.get(id) else { return };
        let has_others = !self.is_only_replica(&log);
        if has_others {
            // Its consumers go on from another node.
            log.replica().inspect(|stopped| self.retire(stopped));
        }
        if is_shortage {
            tokio::spawn(self.clone().revive(log));
        } else if has_others && log.kind == Kind::Catalogue {
            self.catalogue_failed.cancel();
        } else if let Some(Hosted::Loaded(replica, _)) = self.replica_manager.get(id) {
            tokio::spawn(self.clone().repair_or_replace(log, replica, has_others));
        }
    }

    async fn repair_or_replace(
        self: Arc<Self>,
        log: Arc<Log>,
        replica: ReplicaId,
        has_others: bool,
    ) {
        // One that stopped while it ran beside others may differ from them, which no copy mends.
        if !has_others || log.replica().is_none() {
            let mut repaired = self.repair(&log, replica).await;
            while !has_others && repaired.as_ref().is_err_and(TierError::is_passing) {
                sleep(10 * RETRY_AFTER).await;
                repaired = self.repair(&log, replica).await;
            }
            match repaired {
                Ok(true) => return,
                Ok(false) => {}
                Err(error) => tracing::warn!(log = %log.id, %error, "cannot repair a replica"),
            }
        }
        if has_others {
            // A disk that fails each replica made on it must not keep the cluster busy.
            sleep(RETRY_AFTER).await;
            self.retry_forever(Change::Broken(Mark::new(log.id, replica))).await;
        }
    }

    /// Opens the replica again if any of its files could be repaired, and returns whether so.
    async fn repair(
        self: &Arc<Self>,
        log: &Arc<Log>,
        replica: ReplicaId,
    ) -> Result<bool, TierError> {
        let stopped = Some(Hosted::Loaded(replica, log.kind));
        let origin = self
            .catalogue
            .listing(log.id)
            .map(|listing| (listing.first_state.clone(), listing.placement.founders.clone()));
        let repair = self.host.repair_log(log.id, replica, origin, self.generation);
        // The turn keeps the files from being removed, and other logs wait for it too.
        let _turn = self.replica_manager.turn(log.id).lock().await;
        let late = TierError::Store {
            action: "read",
            key: format!("logs/{}", log.id),
            cause: "it did not answer in time".into(),
        };
        let has_changed = self.replica_manager.get(log.id) == stopped
            && timeout(REPAIR_TIMEOUT, repair).await.map_err(|_| late)??;
        if has_changed {
            self.reopen(log).await;
        }
        Ok(has_changed)
    }

    async fn reopen(self: &Arc<Self>, log: &Arc<Log>) {
        // The old view stays in place, closed, so that clients are not told that it has moved.
        log.replica().inspect(|old| self.retire(old));
        if self.load(log).await {
            tracing::info!(log = %log.id, "the log runs again");
        }
    }

    /// Opens again a log that a full disk, or a lack of descriptors, has stopped.
    async fn revive(self: Arc<Self>, log: Arc<Log>) {
        let stopped = self.replica_manager.get(log.id);
        sleep(RETRY_AFTER / 2).await;
        while !self.space.has_room_to_drain().await {
            sleep(RETRY_AFTER / 2).await;
        }
        let _turn = self.replica_manager.turn(log.id).lock().await;
        if self.replica_manager.get(log.id) == stopped && stopped != Some(Hosted::Removing) {
            self.reopen(&log).await;
        }
    }
}
