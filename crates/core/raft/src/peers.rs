//! Which nodes this one can reach, and where replicas live.

use std::collections::BTreeMap;

use fairtail_machine::NodeId;

pub use crate::proto::Presence;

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

/// When each node last came and went, so that a group can act late on several changes at once.
#[derive(Default)]
pub(crate) struct PeerHistory {
    /// Counts the changes.
    version: u64,
    lost_in: BTreeMap<NodeId, u64>,
    found_in: BTreeMap<NodeId, u64>,
}

/// The changes after some version.
pub(crate) struct PeerChanges<'a> {
    history: &'a PeerHistory,
    since: u64,
}

impl PeerHistory {
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn record(&mut self, before: &Peers, after: &Peers) {
        self.version += 1;
        let lost = before.0.keys().filter(|&&node| !after.is_live(node));
        self.lost_in.extend(lost.map(|&node| (node, self.version)));
        let found = after.0.keys().filter(|&&node| !before.is_live(node));
        self.found_in.extend(found.map(|&node| (node, self.version)));
    }

    pub(crate) fn since(&self, version: u64) -> PeerChanges<'_> {
        PeerChanges { history: self, since: version }
    }
}

impl PeerChanges<'_> {
    pub(crate) fn was_lost(&self, node: NodeId) -> bool {
        self.history.lost_in.get(&node).is_some_and(|&version| version > self.since)
    }

    pub(crate) fn was_found(&self, node: NodeId) -> bool {
        self.history.found_in.get(&node).is_some_and(|&version| version > self.since)
    }
}
