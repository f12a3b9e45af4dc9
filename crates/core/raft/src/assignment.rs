//! Where the catalogue wants a log's replicas and its leader.

use fairtail_log::RaftConfig;
use fairtail_machine::NodeId;

use crate::peers::ReplicaId;

/// Every replica is told this, and whichever leads acts on it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Assignment {
    /// Keeps a leader whose node has an older catalogue from undoing a newer placement.
    pub version: u64,
    pub voters: Vec<ReplicaId>,
    pub learners: Vec<ReplicaId>,
    /// The voters, the learners, and the replicas that are to be removed.
    pub hosted: Vec<ReplicaId>,
    pub leader: Option<NodeId>,
    /// The catalogue waits to hear that the members have settled.
    pub is_moving: bool,
    /// The log elects a leader even when it is idle.
    pub is_always_led: bool,
}

impl Assignment {
    pub(crate) fn has_all_voters_in(&self, members: &RaftConfig) -> bool {
        self.voters.iter().all(|voter| members.voters.contains(voter))
    }

    pub(crate) fn wants(&self, replica: ReplicaId) -> bool {
        self.voters.contains(&replica) || self.learners.contains(&replica)
    }
}
