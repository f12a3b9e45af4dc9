//! Keeps this node's place in the cluster: its entry in the catalogue, its links to the other
//! members, and whether it has a quorum.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fairtail_machine::{Error, NodeId};
use fairtail_metadata::{Change, Member};
use fairtail_rpc::Method;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub(crate) use crate::proto::Join;
use crate::proto::MethodId;
use crate::router::Router;
use crate::start_error::StartError;

const RETRY_AFTER: Duration = Duration::from_millis(10);

impl Method for Join {
    const ID: u32 = MethodId::Join as u32;
    type Request = Self;
    type Response = NodeId;
}

pub(crate) async fn admit(router: &Arc<Router>, member: Member) -> Result<NodeId, Error> {
    let address = member.address.clone();
    let peers = router.peers();
    let is_running_there = |other: &Member| other.address == address && peers.is_live(other.id);
    if let Some(old) = router.catalogue.members().into_iter().find(is_running_there) {
        let cause = format!("node {} has the address {address}, and is running", old.id);
        return Err(Error::Invalid(cause));
    }
    let node = router.change(Change::AddMember(member)).await?.id;
    tracing::info!(node, ?address, "a node has joined");
    Ok(node)
}

/// Makes the links to other nodes, and the catalogue's own replicas, follow the list of members.
pub(crate) fn follow_members(router: &Router) {
    let Router { catalogue, network, local, .. } = router;
    for member in catalogue.members() {
        network.add_member(member.id, &member.address);
    }
    network.remove_members(|node| catalogue.has_removed(node));
    local.catalogue.assign(fairtail_metadata::LOG, catalogue.assignment());
}

/// Returns when this node has been removed from its cluster.
pub async fn removed(router: &Router) {
    let mut applied = router.catalogue.watch();
    let seen_here = async {
        while !router.catalogue.has_removed(router.node_id()) {
            let _ = applied.changed().await;
        }
    };
    tokio::select! { () = router.network.removed() => {}, () = seen_here => {} }
}

/// Waits for a quorum, and records this node's addresses and zone in the catalogue.
pub(crate) async fn announce(router: &Arc<Router>, configured: &Member) -> Result<(), StartError> {
    let attempt = async || {
        router.sync_catalogue().await?;
        let listed = router.catalogue.state().member(router.node_id()).cloned();
        let listed = listed.ok_or(Error::NotFound)?;
        if listed.with_addresses_of(configured) != listed {
            router.change(Change::UpdateMember(listed.with_addresses_of(configured))).await?;
        }
        Ok::<_, Error>(())
    };
    let keep_trying = async {
        let mut has_warned = false;
        while let Err(error) = attempt().await {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(%error, "waiting for a majority of the cluster");
            }
            follow_members(router);
            sleep(RETRY_AFTER).await;
        }
    };
    tokio::select! { () = keep_trying => Ok(()), () = removed(router) => Err(StartError::Removed) }
}

/// A node that has been cut off may have missed a deletion, so it catches up before it serves.
pub(crate) async fn watch_quorum(router: Arc<Router>, draining: CancellationToken) {
    let mut peers = router.network.watch_peers();
    let mut applied = router.catalogue.watch();
    loop {
        let is_reached = router.catalogue.reaches_majority(&peers.borrow_and_update().clone());
        if !is_reached && router.has_quorum.swap(false, Relaxed) && !draining.is_cancelled() {
            tracing::error!("refusing requests: most of the cluster is out of reach");
        }
        if is_reached && !router.has_quorum.load(Relaxed) {
            if router.sync_catalogue().await.is_err() {
                sleep(RETRY_AFTER).await;
                continue;
            }
            router.has_quorum.store(true, Relaxed);
            tracing::info!("a majority of the cluster is within reach again");
        }
        tokio::select! { _ = peers.changed() => {}, _ = applied.changed() => {} }
    }
}
