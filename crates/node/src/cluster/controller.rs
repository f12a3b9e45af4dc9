//! The placement controller. While this node leads the catalogue, it gives up lost nodes, removes
//! emptied ones, and spreads replicas and leaders.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fairtail_machine::{Error, NodeId};
use fairtail_metadata::{Change, Member, NodeStateChange};
use fairtail_tier::blocking;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio::time::{Instant, sleep};

use crate::connections::CloseStreamClients;
use crate::router::Router;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const CLOSE_CLIENTS_TIMEOUT: Duration = Duration::from_secs(3);
/// Lets changes that come together be planned together.
const DEBOUNCE: Duration = Duration::from_millis(10);

pub(crate) struct PlacementController {
    router: Arc<Router>,
    /// How long a node may be away before others take its replicas.
    replace_after: Duration,
    absent_since: BTreeMap<NodeId, Instant>,
}

impl PlacementController {
    pub(crate) fn new(router: Arc<Router>, replace_after: Duration) -> Self {
        Self { router, replace_after, absent_since: BTreeMap::new() }
    }

    pub(crate) async fn run(mut self, may_rebalance: Arc<Notify>) {
        let mut peers = self.router.network.watch_peers();
        let mut is_due = true;
        loop {
            tokio::select! {
                _ = peers.changed() => is_due = true,
                () = may_rebalance.notified() => is_due = true,
                () = sleep(POLL_INTERVAL) => {}
            }
            if !self.router.leads_catalogue() {
                self.absent_since.clear();
                is_due = true;
                continue;
            }
            let mut outcome = self.mark_lost_nodes().await;
            if std::mem::take(&mut is_due) {
                sleep(DEBOUNCE).await;
                outcome = outcome.and(self.rebalance().await);
            }
            if let Err(error) = outcome {
                tracing::debug!(%error, "cannot change the placement yet");
                is_due = true;
            }
        }
    }

    async fn mark_lost_nodes(&mut self) -> Result<(), Error> {
        let Self { router, replace_after, absent_since } = self;
        let peers = router.peers();
        absent_since.retain(|&node, _| !peers.is_live(node) && !router.catalogue.has_removed(node));
        for Member { id: node, is_lost: was_lost, .. } in router.catalogue.members() {
            let mut absence = || absent_since.entry(node).or_insert_with(Instant::now).elapsed();
            let is_lost = !peers.is_live(node) && (was_lost || absence() >= *replace_after);
            if is_lost != was_lost {
                let member_state = NodeStateChange {
                    node,
                    role: None,
                    is_lost: Some(is_lost),
                    min_other_active: 0,
                };
                router.change(Change::SetMemberState(member_state)).await?;
                if is_lost {
                    tracing::warn!(node, "a node has been away too long: others take its replicas");
                }
            }
        }
        Ok(())
    }

    async fn rebalance(&self) -> Result<(), Error> {
        let state = self.router.catalogue.state();
        let peers = self.router.peers();
        let (removable, moves) =
            blocking(move || (state.removable_members(), state.plan(&peers))).await;
        for node in removable {
            let _ =
                timeout(CLOSE_CLIENTS_TIMEOUT, self.router.ask_peer(node, CloseStreamClients {}))
                    .await;
            self.router.change(Change::RemoveMember(node)).await?;
            tracing::info!(node, "a node has been removed");
        }
        if !moves.is_empty() {
            self.router.change(Change::MoveReplicas(moves)).await?;
        }
        Ok(())
    }
}
