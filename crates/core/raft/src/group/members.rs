//! Brings a log's members to where the catalogue wants them, one voter at a time.
//!
//! A new replica is a learner until it keeps up, and an old one goes only after that.

use fairtail_log::{Kind, Payload};
use fairtail_tier::Members;
use prost::Message as _;
use raft::StateRole;
use raft::eraftpb::{ConfChange, ConfChangeType};

use super::Group;
use crate::driver::{Output, Turn};
use crate::{Machine, NodeId, Peers, ReplicaId};

/// Where a log should be. Every replica is told, and whichever leads acts on it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Intent {
    /// A leader whose node has an older catalogue must not undo a newer placement.
    pub version: u64,
    pub voters: Vec<ReplicaId>,
    pub learners: Vec<ReplicaId>,
    /// Those, and the ones that are to go.
    pub hosted: Vec<ReplicaId>,
    pub leader: Option<NodeId>,
    /// The catalogue waits for an [`Output::Settled`].
    pub is_moving: bool,
    /// It elects a leader even when idle.
    pub is_always_led: bool,
}

impl Intent {
    pub(super) fn has_its_voters(&self, members: &Members) -> bool {
        self.voters.iter().all(|voter| members.voters.contains(voter))
    }

    fn wants(&self, replica: &ReplicaId) -> bool {
        self.voters.contains(replica) || self.learners.contains(replica)
    }
}

impl<M: Machine> Group<M> {
    pub(crate) fn intend(&mut self, intent: Intent) {
        self.intent = Some(intent);
    }

    pub(super) fn current_intent(&self) -> Option<&Intent> {
        self.intent.as_ref().filter(|intent| intent.version >= self.members().placement)
    }

    pub(super) fn others(&self) -> Vec<ReplicaId> {
        let Members { voters, learners, .. } = self.members();
        voters.iter().chain(learners).copied().filter(|&id| id != self.replica()).collect()
    }

    pub(super) fn steer(&mut self, turn: &mut Turn) {
        let Some(intent) = self.current_intent().filter(|intent| intent.is_moving) else { return };
        if !self.is_serving() || self.handover.is_under_way() || self.raft.raft.has_pending_conf() {
            return;
        }
        let (members, placement) = (self.members(), intent.version);
        if members.is_settled && members.placement == placement {
            let leader_state = self.leader_state.as_mut().expect("it is serving");
            if leader_state.reported.replace(placement) != Some(placement) {
                turn.outputs.push(Output::Settled(self.id(), placement));
            }
        } else if let Some(next) = self.next_members(intent, &turn.peers) {
            let next = Members { version: members.version + 1, placement, ..next };
            self.as_leader(turn, |_, leader| {
                leader.append(Kind::Members, &next.encode_to_vec(), Payload::default());
            });
        }
    }

    fn next_members(&self, intent: &Intent, peers: &Peers) -> Option<Members> {
        let mut next = Members { is_settled: false, ..self.members().clone() };
        let wanted = intent.voters.iter().chain(&intent.learners);
        next.learners = wanted.copied().filter(|id| !next.voters.contains(id)).collect();
        next.learners.sort_unstable();
        if next.learners != self.members().learners {
            return Some(next);
        }
        if !intent.has_its_voters(&next) {
            let is_ready =
                |&id: &ReplicaId| intent.voters.contains(&id) && self.is_keeping_up(id, peers);
            next.voters.push(next.learners.remove(next.learners.iter().position(is_ready)?));
            return Some(next);
        }
        let unwanted = next.voters.iter().copied().filter(|id| !intent.voters.contains(id));
        let order = |&id: &ReplicaId| (id == self.replica(), self.is_reachable(id, peers));
        let Some(retiring) = unwanted.min_by_key(order) else {
            // One more record shows those that stay, also after a restart, that the last change
            // was committed. Only then may the others delete their files.
            return Some(Members { is_settled: true, ..next });
        };
        next.voters.retain(|&id| id != retiring);
        next.learners.extend(Some(retiring).filter(|id| intent.wants(id)));
        next.learners.sort_unstable();
        (retiring != self.replica() && self.reaches_majority(&next.voters, peers)).then_some(next)
    }

    /// Tells Raft of members that have been applied.
    pub(super) fn adopt_members(&mut self) {
        if self.raft.store().members.version == self.members().version {
            return;
        }
        let new = self.members().clone();
        self.applied.machine.members_changed(&new);
        let old = std::mem::replace(&mut self.raft.mut_store().members, new.clone());
        let mut change = |change_type, ids: &[ReplicaId], except: [&[ReplicaId]; 2]| {
            for &node_id in ids.iter().filter(|id| !except.iter().any(|ids| ids.contains(id))) {
                let change = ConfChange { change_type, node_id, ..ConfChange::default() };
                self.raft.apply_conf_change(&change).expect("voters are added before any go");
            }
        };
        change(ConfChangeType::AddNode, &new.voters, [&old.voters, &[]]);
        change(ConfChangeType::AddLearnerNode, &new.learners, [&old.learners, &[]]);
        let all_old = [old.voters, old.learners].concat();
        change(ConfChangeType::RemoveNode, &all_old, [&new.voters, &new.learners]);

        let raft = &mut self.raft.raft;
        if !raft.promotable() && raft.state != StateRole::Follower {
            raft.become_follower(raft.term, raft::INVALID_ID);
            self.check_leading();
        }
    }
}
