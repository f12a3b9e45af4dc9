//! Which nodes this one can reach, and where replicas live.

use std::collections::BTreeMap;

pub use crate::proto::Presence;

use fairtail_machine::NodeId;

/// A replica's node in the low half, and the version of the placement that added it in the high
/// half. So a node that is given a log again does not vote as its old self.
pub type ReplicaId = u64;

pub fn node_of(replica: ReplicaId) -> NodeId {
    replica & u64::from(u32::MAX)
}

pub fn replica_id(node: NodeId, placement: u64) -> ReplicaId {
    placement << 32 | node
}

/// The nodes with which this one can talk both ways, and itself.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Peers(pub BTreeMap<NodeId, Presence>);

impl Peers {
    pub fn is_live(&self, node: NodeId) -> bool {
        self.0.contains_key(&node)
    }

    pub fn is(&self, node: NodeId, presence: Presence) -> bool {
        self.0.get(&node) == Some(&presence)
    }

    pub fn serving(&self) -> impl Iterator<Item = NodeId> {
        self.0.keys().copied().filter(|&node| self.is(node, Presence::Serving))
    }
}

/// Whether `counts` holds for more than half of the voters.
pub fn is_majority<T: Copy>(voters: &[T], counts: impl Fn(T) -> bool) -> bool {
    2 * voters.iter().filter(|&&voter| counts(voter)).count() > voters.len()
}
