//! What the catalogue knows of one queue or stream.

use bytes::Bytes;
use fairtail_log::LogId;
use prost::Message;

use fairtail_raft::replica_id;
use fairtail_raft::{Intent, NodeId, ReplicaId, node_of};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
pub enum LogKind {
    Queue = 0,
    Stream = 1,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Listing {
    #[prost(uint64, tag = "1")]
    pub(crate) id: u64,
    #[prost(enumeration = "LogKind", tag = "2")]
    pub(crate) kind: i32,
    #[prost(string, tag = "3")]
    pub name: String,
    /// A tombstone: the name is free, and the files and objects are to go.
    #[prost(bool, tag = "4")]
    pub is_deleted: bool,
    #[prost(message, required, tag = "5")]
    pub placement: Placement,
    /// The state that the log starts from, also after a restore that finds no snapshot of it.
    #[prost(bytes = "bytes", tag = "6")]
    pub first_state: Bytes,
    /// It has fewer while the cluster has fewer nodes.
    #[prost(uint32, tag = "7")]
    pub wanted_replicas: u32,
    /// The last few queues that it has been told to send dead letters to. Its own log says which holds.
    #[prost(string, repeated, tag = "8")]
    pub links: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Placement {
    /// Counts the changes of `replicas`.
    #[prost(uint64, tag = "1")]
    pub version: u64,
    /// A node has one at most.
    #[prost(message, repeated, tag = "2")]
    pub replicas: Vec<Placed>,
    /// The node that should lead.
    #[prost(uint64, tag = "3")]
    pub leader: NodeId,
    /// The log's own members may not be these yet.
    #[prost(bool, tag = "4")]
    pub is_moving: bool,
    /// The replicas that it was created with.
    #[prost(uint64, repeated, tag = "5")]
    pub founders: Vec<ReplicaId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Placed {
    #[prost(uint64, tag = "1")]
    pub id: ReplicaId,
    /// Its files exist, so their absence is damage. It takes no part in the log before.
    #[prost(bool, tag = "2")]
    pub is_made: bool,
    /// It stays until the log has let it go.
    #[prost(bool, tag = "3")]
    pub is_leaving: bool,
}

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
