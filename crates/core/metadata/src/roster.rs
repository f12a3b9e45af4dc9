//! The cluster's nodes. Each has a replica of the catalogue, and up to five of them vote.

use prost::Message;

use crate::FOUNDER;
use fairtail_raft::{Intent, NodeId};

const MAX_VOTERS: usize = 5;
/// With fewer, a node that is lost keeps its vote: it may come back, and dropping it gains nothing.
const FEWEST_VOTERS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum Role {
    Active = 0,
    /// It hands over all it has, and stays a member.
    Draining = 1,
    /// It is removed once it has.
    Leaving = 2,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Member {
    #[prost(uint64, tag = "1")]
    pub id: NodeId,
    #[prost(string, tag = "2")]
    pub address: String,
    /// Where stream clients find it.
    #[prost(string, tag = "3")]
    pub stream_host: String,
    #[prost(uint32, tag = "4")]
    pub stream_port: u32,
    /// Empty if it names none.
    #[prost(string, tag = "5")]
    pub zone: String,
    #[prost(enumeration = "Role", tag = "6")]
    pub role: i32,
    /// It has been out of reach for so long that its replicas go to other nodes.
    #[prost(bool, tag = "7")]
    pub is_lost: bool,
}

impl Member {
    pub fn is_active(&self) -> bool {
        self.role() == Role::Active
    }

    /// This member with what `told` says of itself.
    pub fn as_told(&self, told: &Self) -> Self {
        Self { id: self.id, role: self.role, is_lost: self.is_lost, ..told.clone() }
    }
}

#[derive(Clone, PartialEq, Eq, Message)]
pub(crate) struct Roster {
    /// By id.
    #[prost(message, repeated, tag = "1")]
    pub members: Vec<Member>,
    #[prost(uint64, tag = "2")]
    pub last_node: NodeId,
    /// These three are the catalogue's own placement.
    #[prost(uint64, tag = "3")]
    pub version: u64,
    #[prost(uint64, repeated, tag = "4")]
    pub voters: Vec<NodeId>,
    #[prost(bool, tag = "5")]
    pub is_moving: bool,
}

impl Roster {
    pub(crate) fn of_founder() -> Self {
        let members = vec![Member { id: FOUNDER, ..Member::default() }];
        Self { members, last_node: FOUNDER, voters: vec![FOUNDER], ..Self::default() }
    }

    pub(crate) fn get(&self, node: NodeId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == node)
    }

    pub(crate) fn zone(&self, node: NodeId) -> &str {
        self.get(node).map_or("", |member| &member.zone)
    }

    /// How many of `nodes` share the zone of `node`, apart from itself.
    pub(crate) fn crowding(&self, node: NodeId, nodes: &[NodeId]) -> usize {
        let zone = self.zone(node);
        let shares = |&&other: &&NodeId| other != node && self.zone(other) == zone;
        if zone.is_empty() { 0 } else { nodes.iter().filter(shares).count() }
    }

    /// Returns false, and changes nothing, if no active member would be left.
    pub(crate) fn edit(&mut self, edit: impl FnOnce(&mut Vec<Member>)) -> bool {
        let mut next = self.clone();
        edit(&mut next.members);
        if !next.members.iter().any(|member| member.is_active() && !member.is_lost) {
            return false;
        }
        next.voters = next.choose_voters();
        if next.voters != self.voters || next.members.len() != self.members.len() {
            (next.version, next.is_moving) = (next.version + 1, true);
        }
        *self = next;
        true
    }

    fn choose_voters(&self) -> Vec<NodeId> {
        let mut voters = Vec::new();
        while voters.len() < MAX_VOTERS {
            let is_eligible = |member: &&Member| {
                member.is_active()
                    && !voters.contains(&member.id)
                    && (!member.is_lost || voters.len() < FEWEST_VOTERS)
            };
            let order = |member: &&Member| {
                let crowding = self.crowding(member.id, &voters);
                (member.is_lost, crowding, !self.voters.contains(&member.id), member.id)
            };
            let Some(best) = self.members.iter().filter(is_eligible).min_by_key(order) else {
                break;
            };
            voters.push(best.id);
        }
        voters.sort_unstable();
        voters
    }

    pub(crate) fn intent(&self) -> Intent {
        let hosted: Vec<_> = self.members.iter().map(|member| member.id).collect();
        Intent {
            version: self.version,
            voters: self.voters.clone(),
            learners: hosted.iter().copied().filter(|id| !self.voters.contains(id)).collect(),
            leader: None,
            is_moving: self.is_moving,
            is_always_led: hosted.len() > 1,
            hosted,
        }
    }
}
