//! The cluster as an operator sees and changes it.

mod controller;
mod join;
mod lagging_replicas;
mod redundancy;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fairtail_raft::Intent;
use futures_util::future::join_all;

pub use fairtail_metadata::{LogKind, Member, Role};
pub use fairtail_raft::NodeId;
pub use fairtail_rpc::{Encrypted, Encrypting, Encryption, Network};
pub(crate) use join::{Join, find_majority, join};
pub use lagging_replicas::LaggingReplica;
pub(crate) use lagging_replicas::ListLags;
pub use redundancy::ReplicaLoss;

use crate::Broker;
use crate::call::{Attempt, Call};
use crate::registry::Log;

const STATUS_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Options {
    /// This node's addresses and zone.
    pub member: Member,
    /// Empty for none.
    pub secret: Vec<u8>,
    pub encryption: Option<Arc<dyn Encryption>>,
    /// Addresses of members. If the first is this node's own, it may found the cluster.
    pub join: Vec<String>,
    pub replace_after: Duration,
    /// Called once the node can take connections to its cluster port.
    pub serve: Box<dyn FnOnce(Arc<Network>) + Send>,
}

pub struct Status {
    pub this_node: NodeId,
    pub has_majority: bool,
    pub catalogue_leader: Option<NodeId>,
    pub nodes: Vec<NodeStatus>,
    pub logs: usize,
    /// Logs whose replicas are being added or removed, the catalogue among them.
    pub moving: usize,
    /// See [`Broker::degraded_logs`].
    pub degraded: usize,
}

pub struct NodeStatus {
    pub member: Member,
    pub is_live: bool,
    /// It has a vote in the catalogue.
    pub is_voter: bool,
    pub replicas: usize,
    /// An idle log may have no leader.
    pub leaders: u64,
}

#[derive(Clone, prost::Message)]
pub(crate) struct CountLed {}

impl Call for CountLed {
    const NUMBER: u8 = 4;
    type Output = u64;

    async fn run(self, broker: &Arc<Broker>, _: &Arc<Log>) -> Attempt<u64> {
        Ok(broker.registry.count_led_by(broker.host.node) as u64)
    }
}

impl Broker {
    pub fn node(&self) -> NodeId {
        self.host.node
    }

    pub fn member(&self, node: NodeId) -> Option<Member> {
        self.catalogue.member(node)
    }

    /// Returns when this node has been removed from its cluster.
    pub async fn removed(&self) {
        let mut applied = self.catalogue.watch();
        let seen_here = async {
            while !self.has_removed(self.host.node) {
                let _ = applied.changed().await;
            }
        };
        tokio::select! { () = self.network.removed() => {}, () = seen_here => {} }
    }

    /// Returns when this member's catalogue has stopped, on a fault of its disk.
    pub async fn failed(&self) {
        self.catalogue_failed.cancelled().await;
    }

    /// A node that joins just after a restore first replays the members from before it.
    pub(crate) fn has_removed(&self, node: NodeId) -> bool {
        self.catalogue.generation() == self.generation && self.catalogue.has_removed(node)
    }

    pub async fn status(self: &Arc<Self>) -> Status {
        let has_majority = self.is_in_majority.load(Relaxed) && self.refresh().await.is_ok();
        let (peers, Intent { voters, is_moving, .. }) =
            (self.network.peers(), self.catalogue.intent());
        let (mut listings, mut replicas) = (self.catalogue.listings(), BTreeMap::new());
        listings.retain(|listing| !listing.is_deleted);
        let placements = || listings.iter().map(|listing| &listing.placement);
        for replica in placements().flat_map(|placement| &placement.replicas) {
            *replicas.entry(replica.node()).or_default() += 1;
        }
        let describe = |member: Member| async {
            let count = self.attempt(member.id, &self.registry.catalogue, CountLed {});
            let leaders = tokio::time::timeout(STATUS_TIMEOUT, count).await;
            NodeStatus {
                is_live: peers.is_live(member.id),
                is_voter: voters.contains(&member.id),
                replicas: replicas.get(&member.id).copied().unwrap_or(0),
                leaders: leaders.ok().and_then(Result::ok).unwrap_or(0),
                member,
            }
        };
        Status {
            this_node: self.host.node,
            has_majority,
            catalogue_leader: self.registry.catalogue.known_leader(),
            nodes: join_all(self.catalogue.members().into_iter().map(describe)).await,
            logs: listings.len(),
            moving: placements().filter(|placement| placement.is_moving).count()
                + usize::from(is_moving),
            degraded: self.degraded_logs(),
        }
    }

    pub(crate) fn adopt_roster(&self) {
        for member in self.catalogue.members() {
            self.network.list(member.id, &member.address);
        }
        self.network.drop_links(|node| self.has_removed(node));
        self.catalogue_log.intend(fairtail_metadata::LOG, self.catalogue.intent());
    }

    pub(crate) fn leads_catalogue(&self) -> bool {
        let catalogue = &self.registry.catalogue;
        catalogue.known_leader() == Some(self.host.node) || self.is_only_replica(catalogue)
    }
}
