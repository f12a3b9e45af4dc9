//! What the catalogue knows of one queue or stream.

use bytes::Bytes;
use fairtail_log::LogId;

use fairtail_raft::replica_id;
use fairtail_raft::{Intent, NodeId, node_of};

pub use crate::proto::{Listing, LogKind, Placed, Placement};

impl Listing {
    pub fn new(kind: LogKind, name: &str, wanted_replicas: u32, first_state: Bytes) -> Self {
        Self {
            kind: kind.into(),
            name: name.into(),
            wanted_replicas,
            first_state,
            ..Self::default()
        }
    }

    pub fn id(&self) -> LogId {
        LogId(self.id)
    }
}

impl Placed {
    pub fn node(&self) -> NodeId {
        node_of(self.id)
    }
}

impl Placement {
    pub(crate) fn founded_on(nodes: Vec<NodeId>, leader: NodeId) -> Self {
        let replicas = nodes.iter().map(|&id| Placed { id, ..Placed::default() }).collect();
        Self { replicas, leader, founders: nodes, ..Self::default() }
    }

    pub fn on(&self, node: NodeId) -> Option<Placed> {
        self.replicas.iter().copied().find(|replica| replica.node() == node)
    }

    pub fn staying(&self) -> impl Iterator<Item = Placed> {
        self.replicas.iter().copied().filter(|replica| !replica.is_leaving)
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        self.staying().map(|replica| replica.node()).collect()
    }

    /// Returns false, and changes nothing, if that would leave none or bring a replica back.
    pub(crate) fn move_to(&mut self, nodes: &[NodeId], leader: NodeId) -> bool {
        let is_leaving = |&node: &NodeId| self.on(node).is_some_and(|replica| replica.is_leaving);
        if !nodes.contains(&leader) || nodes.iter().any(is_leaving) {
            return false;
        }
        let before = self.replicas.clone();
        for replica in &mut self.replicas {
            replica.is_leaving = !nodes.contains(&replica.node());
        }
        for &node in nodes {
            if self.on(node).is_none() {
                let id = replica_id(node, self.version + 1);
                self.replicas.push(Placed { id, ..Placed::default() });
            }
        }
        if self.replicas != before {
            (self.version, self.is_moving) = (self.version + 1, true);
        }
        self.leader = leader;
        true
    }

    pub fn intent(&self) -> Intent {
        Intent {
            version: self.version,
            voters: self.staying().map(|replica| replica.id).collect(),
            hosted: self.replicas.iter().map(|replica| replica.id).collect(),
            leader: Some(self.leader),
            is_moving: self.is_moving,
            ..Intent::default()
        }
    }
}
