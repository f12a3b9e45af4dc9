//! The cluster as an operator sees and changes it.

use std::cmp::Ordering;
use std::sync::Arc;

use fairtail_machine::Error;
use fairtail_metadata::{Change, ReplicaCount};
use fairtail_node::stats::{self, NodeMetrics};
use fairtail_node::{Node, Scrub, cluster};

pub use fairtail_machine::NodeId;
pub use fairtail_metadata::{LogKind, Member, Role};
pub use fairtail_node::ClusterOptions as Options;
pub use fairtail_node::cluster::{NodeStatus, ReplicaLoss, Status};
pub use fairtail_node::stats::{LaggingReplica, Traffic};
pub use fairtail_rpc::{Connecting, Network, Socket, Tcp, Transport};

pub struct Cluster(Arc<Node>);

/// The voting replicas of a queue or a stream.
pub struct Replication {
    pub wanted: u32,
    pub nodes: Vec<NodeId>,
    /// No replica is being added or removed, or is about to be.
    pub is_settled: bool,
}

impl Cluster {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self(node)
    }

    pub fn member(&self, node: NodeId) -> Option<Member> {
        self.0.router.catalogue().state().member(node).cloned()
    }

    pub async fn status(&self) -> Status {
        cluster::status(&self.0.router).await
    }

    /// What each node serves to consumers, and the nodes that did not answer.
    pub async fn traffic(&self) -> (Vec<(NodeId, Traffic)>, Vec<NodeId>) {
        stats::traffic(&self.0.router).await
    }

    pub async fn replication(&self, kind: LogKind, name: &str) -> Result<Replication, Error> {
        let router = &self.0.router;
        let log = router.find(kind, name).await?.id;
        let entry = router.catalogue().live_entry(log).ok_or(Error::NotFound)?;
        let (wanted, mut nodes) = (entry.wanted_replicas, entry.placement.nodes());
        nodes.sort_unstable();
        let is_spare = |member: &Member| {
            member.is_active() && !nodes.contains(&member.id) && router.peers().is_live(member.id)
        };
        let is_due = match nodes.len().cmp(&(wanted as usize)) {
            Ordering::Less => router.catalogue().members().iter().any(is_spare),
            order => order.is_gt(),
        };
        Ok(Replication { wanted, nodes, is_settled: !is_due && !entry.placement.is_moving })
    }

    /// The replicas then move in the background.
    pub async fn set_replicas(
        &self,
        kind: LogKind,
        name: &str,
        replicas: u32,
    ) -> Result<(), Error> {
        let log = self.0.router.find(kind, name).await?.id.0;
        self.0.router.change(Change::SetReplicaCount(ReplicaCount { log, replicas })).await?;
        tracing::info!(?kind, ?name, replicas, "changed the number of replicas");
        Ok(())
    }

    /// What this node knows of itself and of the logs that it answers for.
    pub async fn metrics(&self) -> NodeMetrics {
        stats::metrics(&self.0.router).await
    }

    /// How many queues and streams have a replica out of reach, or fewer replicas than they should.
    pub fn degraded_logs(&self) -> usize {
        cluster::degraded_logs(&self.0.router)
    }

    /// The replicas that are furthest behind, how many lag in all, and the nodes that did not say.
    pub async fn lagging_replicas(&self) -> (Vec<LaggingReplica>, u64, Vec<NodeId>) {
        stats::lagging_replicas(&self.0.router).await
    }

    /// What giving `node` this role would cost, if anything. It changes nothing.
    pub async fn replica_loss(
        &self,
        node: NodeId,
        role: Role,
    ) -> Result<Option<ReplicaLoss>, Error> {
        cluster::replica_loss(&self.0.router, node, role).await
    }

    /// Replicas then move in the background. Without `force`, a change that has a [`ReplicaLoss`]
    /// is refused.
    pub async fn assign(&self, node: NodeId, role: Role, force: bool) -> Result<(), Error> {
        cluster::assign(&self.0.router, node, role, force).await
    }

    /// Each node's latest scrub, and the nodes that did not answer. With `starts`, a node that has
    /// none running starts one.
    pub async fn scrubs(&self, starts: bool) -> (Vec<(NodeId, Scrub)>, Vec<NodeId>) {
        self.0.scrubber.gather(starts).await
    }
}
