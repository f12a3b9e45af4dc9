//! The placement controller. While this node leads the catalogue, it gives up lost nodes, removes
//! emptied ones, and spreads replicas and leaders. Every member also tracks whether it has a quorum.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fairtail_metadata::{Assignment, Change, Member};
use fairtail_raft::NodeId;
use fairtail_tier::blocking;
use tokio::time::{Instant, sleep};

use crate::{Broker, Error, StartError};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Lets the changes that come together be planned together.
const GATHER: Duration = Duration::from_millis(10);

impl Broker {
    /// Waits for a majority, and tells it where this node is.
    pub(crate) async fn enter(self: &Arc<Self>, told: &Member) -> Result<(), StartError> {
        let enter = async || {
            self.refresh().await?;
            let listed = self.member(self.host.node).ok_or(Error::NotFound)?;
            if listed.as_told(told) != listed {
                self.change(Change::Announce(listed.as_told(told))).await?;
            }
            Ok::<_, Error>(())
        };
        let keep_trying = async {
            let mut has_complained = false;
            while let Err(error) = enter().await {
                if !std::mem::replace(&mut has_complained, true) {
                    tracing::warn!(%error, "waiting for a majority of the cluster");
                }
                self.adopt_roster();
                sleep(GATHER).await;
            }
        };
        tokio::select! { () = keep_trying => Ok(()), () = self.removed() => Err(StartError::Removed) }
    }

    /// A node that has been cut off may have missed a deletion, so it catches up before it serves.
    pub(crate) async fn watch_majority(self: Arc<Self>) {
        let (mut peers, mut applied) = (self.network.watch_peers(), self.catalogue.watch());
        loop {
            let is_reached = self.catalogue.reaches_majority(&peers.borrow_and_update().clone());
            if !is_reached
                && self.is_in_majority.swap(false, Relaxed)
                && !self.draining.is_cancelled()
            {
                tracing::error!("refusing requests: most of the cluster is out of reach");
            }
            if is_reached && !self.is_in_majority.load(Relaxed) {
                if self.refresh().await.is_err() {
                    sleep(GATHER).await;
                    continue;
                }
                self.is_in_majority.store(true, Relaxed);
                tracing::info!("a majority of the cluster is within reach again");
            }
            tokio::select! { _ = peers.changed() => {}, _ = applied.changed() => {} }
        }
    }

    pub(crate) async fn run_placement_controller(self: Arc<Self>, replace_after: Duration) {
        let (mut peers, mut absent_since, mut is_due) =
            (self.network.watch_peers(), BTreeMap::new(), true);
        loop {
            tokio::select! {
                _ = peers.changed() => is_due = true,
                () = self.may_rebalance.notified() => is_due = true,
                () = sleep(POLL_INTERVAL) => {}
            }
            if !self.leads_catalogue() {
                (absent_since, is_due) = (BTreeMap::new(), true);
                continue;
            }
            let mut outcome = self.note_absences(&mut absent_since, replace_after).await;
            if std::mem::take(&mut is_due) {
                sleep(GATHER).await;
                outcome = outcome.and(self.rebalance().await);
            }
            if let Err(error) = outcome {
                tracing::debug!(%error, "cannot change the placement yet");
                is_due = true;
            }
        }
    }

    async fn note_absences(
        self: &Arc<Self>,
        absent_since: &mut BTreeMap<NodeId, Instant>,
        replace_after: Duration,
    ) -> Result<(), Error> {
        let peers = self.network.peers();
        absent_since.retain(|&node, _| !peers.is_live(node) && !self.catalogue.has_removed(node));
        for Member { id: node, is_lost: was_lost, .. } in self.catalogue.members() {
            let is_lost = !peers.is_live(node)
                && (was_lost
                    || absent_since.entry(node).or_insert_with(Instant::now).elapsed()
                        >= replace_after);
            if is_lost != was_lost {
                self.change(Change::Assign(Assignment {
                    node,
                    role: None,
                    is_lost: Some(is_lost),
                    min_other_active: 0,
                }))
                .await?;
                if is_lost {
                    tracing::warn!(node, "a node has been away too long: others take its replicas");
                }
            }
        }
        Ok(())
    }

    async fn rebalance(self: &Arc<Self>) -> Result<(), Error> {
        let (catalogue, peers) = (self.catalogue.clone(), self.network.peers());
        let (emptied, moves) =
            blocking(move || (catalogue.emptied(), catalogue.plan(&peers))).await;
        for node in emptied {
            self.change(Change::Expel(node)).await?;
            tracing::info!(node, "a node has been removed");
        }
        if !moves.is_empty() {
            self.change(Change::Move(moves)).await?;
        }
        Ok(())
    }
}
