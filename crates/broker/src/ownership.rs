//! Ties a data directory and a store together, so that two histories never mix.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_cluster::catalogue::{self, Catalogue, FOUNDER};
use fairtail_cluster::{Group, Host};
use fairtail_tier::{Claim, Error as StoreError, Store};
use futures_util::{StreamExt, TryStreamExt};

use crate::data_dir::{DataDir, Identity};
use crate::{Broker, StartError, random};

/// How long a node that has data waits for its store before it starts without.
const PATIENCE_AT_START: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const LOGS_RESTORED_AT_ONCE: usize = 8;

pub(crate) fn first_catalogue() -> Bytes {
    Catalogue::first_state(Bytes::copy_from_slice(&random::<32>()))
}

fn new_claim(generation: u32) -> Claim {
    Claim { cluster: u64::from_le_bytes(random()), generation }
}

pub(crate) async fn probe(store: &Store) -> Result<(), StoreError> {
    store.probe(u64::from_le_bytes(random())).await
}

/// Makes an empty data directory a new cluster's. Its store must work, and hold no other.
pub(crate) async fn found(host: &Host, data_dir: &DataDir) -> Result<Identity, StartError> {
    if let Some(store) = host.tier.store() {
        store.prepare().await?;
        probe(store).await?;
        if store.newest_generation().await?.is_some() {
            return Err(StartError::OccupiedStore);
        }
    }
    host.dir(catalogue::LOG).remove()?;
    host.create_replica(catalogue::LOG, FOUNDER, &[FOUNDER], first_catalogue())?;
    let identity = Identity { claim: new_claim(0), node: host.node, has_store: false };
    data_dir.save(&identity)?;
    if let Some(store) = host.tier.store() {
        return adopt(store, data_dir, identity).await;
    }
    Ok(identity)
}

/// Claims the store unless that is done, and checks that it is still this cluster's.
async fn adopt(
    store: &Store,
    data_dir: &DataDir,
    identity: Identity,
) -> Result<Identity, StartError> {
    let adopted = Identity { has_store: true, ..identity };
    if !identity.has_store {
        store.prepare().await?;
        store.claim(identity.claim).await?;
        data_dir.save(&adopted)?;
    }
    store.write_as(identity.claim);
    store.check_claim().await?;
    Ok(adopted)
}

/// Refuses a store that is surely the wrong one. One that is down is left to [`watch_store`].
pub(crate) async fn resume(
    host: &Host,
    data_dir: &DataDir,
    identity: Identity,
) -> Result<(), StartError> {
    let Some(store) = host.tier.store() else {
        return if identity.has_store { Err(StartError::MissingStore) } else { Ok(()) };
    };
    match tokio::time::timeout(PATIENCE_AT_START, adopt(store, data_dir, identity)).await {
        Ok(Err(foreign @ StartError::Store(StoreError::Foreign))) => Err(foreign),
        _ => Ok(()),
    }
}

/// Says what is wrong with the store until nothing is, then clears up after deleted logs.
/// A first start has checked the store already.
pub(crate) async fn watch_store(broker: Arc<Broker>, store: Store, is_checked: bool) {
    let check = async || {
        if !is_checked {
            let identity = broker.data_dir.identity()?.expect("the node has started");
            adopt(&store, &broker.data_dir, identity).await?;
            probe(&store).await?;
        }
        // An upload can land after its log was erased.
        for log in store.logs().await? {
            if broker.catalogue.has_forgotten(log) && !broker.catalogue.predates_restore(log) {
                store.delete_log(log).await?;
            }
        }
        Ok::<_, StartError>(())
    };
    let mut has_complained = false;
    while let Err(error) = check().await {
        if !std::mem::replace(&mut has_complained, true) {
            tracing::error!(
                %error,
                "serving without the object store: the disk will fill"
            );
        }
        if matches!(error, StartError::Store(StoreError::Superseded)) {
            return;
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
    tracing::info!("the object store works");
}

/// Fills an empty data directory from the store, as the next generation of the cluster there.
pub(crate) async fn restore(
    host: &Host,
    data_dir: &DataDir,
    now: u64,
) -> Result<Identity, StartError> {
    let store = host.tier.store().ok_or(StartError::NothingToRestore)?;
    let newest = store.newest_generation().await?.ok_or(StartError::NothingToRestore)?;
    probe(store).await?;
    let claim = new_claim(newest + 1);
    store.claim(claim).await?;

    let host = Arc::new(Host { logs_dir: data_dir.empty_staging()?, ..host.clone() });
    host.restore_log(catalogue::LOG, first_catalogue(), claim.generation).await?;
    let catalogue = Catalogue::default();
    Group::open(host.clone(), catalogue::LOG, catalogue.machine(), now)?;
    let mut listings = catalogue.listings();
    listings.retain(|listing| !listing.is_deleted);
    tracing::info!(logs = listings.len(), generation = claim.generation, "restoring");
    let restore = async |listing: Arc<catalogue::Listing>| {
        let log = listing.id();
        match host.restore_log(log, listing.first_state.clone(), claim.generation).await {
            // It then refuses its requests, and its objects stay as they are.
            Err(error) if error.is_damage() => {
                tracing::error!(%log, name = ?listing.name, %error, "cannot restore a log");
                Ok(host.dir(log).remove()?)
            }
            outcome => outcome,
        }
    };
    futures_util::stream::iter(listings)
        .map(Ok)
        .try_for_each_concurrent(LOGS_RESTORED_AT_ONCE, restore)
        .await?;

    let identity = Identity { claim, node: host.node, has_store: true };
    data_dir.save(&identity)?;
    store.write_as(claim);
    Ok(identity)
}
