//! Brings a log's members to where the catalogue wants them, one voter at a time.
//!
//! A new replica is a learner until it keeps up, and an old one is removed only after that.

use fairtail_log::{Kind, RaftConfig};
use fairtail_machine::Machine;
use prost::Message as _;
use raft::StateRole;
use raft::eraftpb::ConfChangeType;

use super::Group;
use crate::assignment::Assignment;
use crate::context::Context;
use crate::output::Output;
use crate::peers::{Peers, ReplicaId, is_majority};

impl<M: Machine> Group<M> {
    pub(crate) fn assign(&mut self, assignment: Assignment) {
        self.assignment = Some(assignment);
    }

    /// None if the log's members follow a newer assignment than this node has heard of.
    pub(super) fn current_assignment(&self) -> Option<&Assignment> {
        self.assignment.as_ref().filter(|wanted| wanted.version >= self.members().placement_version)
    }

    /// Proposes the next step toward the assignment, or reports that it has been reached.
    pub(super) fn change_raft_config(&mut self, context: &mut Context) {
        let Some(wanted) = self.current_assignment().filter(|wanted| wanted.is_moving) else {
            return;
        };
        if !self.is_ready_leader() || self.transfer.is_under_way() || self.raft.is_changing_config()
        {
            return;
        }
        let members = self.members();
        let placement = wanted.version;
        if members.confirms_placement && members.placement_version == placement {
            let state = self.leader_state.as_mut().expect("the replica is serving");
            if state.reported_completed.replace(placement) != Some(placement) {
                context.outputs.push(Output::MoveCompleted(self.id(), placement));
            }
        } else if let Some(next) = self.next_raft_config(wanted, &context.peers) {
            let next =
                RaftConfig { version: members.version + 1, placement_version: placement, ..next };
            self.as_leader(context, |_, leader| {
                leader.append(Kind::Members, &next.encode_to_vec());
            });
        }
    }

    fn next_raft_config(&self, wanted: &Assignment, peers: &Peers) -> Option<RaftConfig> {
        let mut next = RaftConfig { confirms_placement: false, ..self.members().clone() };
        let all_wanted = wanted.voters.iter().chain(&wanted.learners);
        next.learners = all_wanted.copied().filter(|id| !next.voters.contains(id)).collect();
        next.learners.sort_unstable();
        if next.learners != self.members().learners {
            return Some(next);
        }
        if !wanted.has_all_voters_in(&next) {
            let is_ready =
                |&id: &ReplicaId| wanted.voters.contains(&id) && self.is_keeping_up(id, peers);
            next.voters.push(next.learners.remove(next.learners.iter().position(is_ready)?));
            return Some(next);
        }
        let unwanted = next.voters.iter().copied().filter(|id| !wanted.voters.contains(id));
        let order = |&id: &ReplicaId| (id == self.replica(), self.is_reachable(id, peers));
        let Some(retiring) = unwanted.min_by_key(order) else {
            // One more record shows the remaining replicas, also after a restart, that the last
            // change was committed. Only then may the others delete their files.
            return Some(RaftConfig { confirms_placement: true, ..next });
        };
        next.voters.retain(|&id| id != retiring);
        next.learners.extend(Some(retiring).filter(|&id| wanted.wants(id)));
        next.learners.sort_unstable();
        let keeps_quorum = is_majority(&next.voters, |voter| self.is_reachable(voter, peers));
        (retiring != self.replica() && keeps_quorum).then_some(next)
    }

    /// Tells Raft of members that have been applied.
    pub(super) fn adopt_members(&mut self) {
        if self.raft.storage().members.version == self.members().version {
            return;
        }
        let new = self.members().clone();
        self.applied.machine.members_changed(&new);
        let old = std::mem::replace(&mut self.raft.storage_mut().members, new.clone());
        for &id in new.voters.iter().filter(|id| !old.voters.contains(id)) {
            self.raft.change_member(ConfChangeType::AddNode, id);
        }
        for &id in new.learners.iter().filter(|id| !old.learners.contains(id)) {
            self.raft.change_member(ConfChangeType::AddLearnerNode, id);
        }
        for id in old.voters.into_iter().chain(old.learners) {
            if !new.voters.contains(&id) && !new.learners.contains(&id) {
                self.raft.change_member(ConfChangeType::RemoveNode, id);
            }
        }
        if !self.raft.is_voter() && self.raft.role() != StateRole::Follower {
            self.raft.become_leaderless_follower();
            self.check_leading();
        }
    }
}
