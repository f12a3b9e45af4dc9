//! Groups of consumers of which one is active, as a stream's leader keeps them.
//!
//! The members and the active one are in the log, so a new leader goes on from there. Each member
//! keeps a call waiting at the leader, and is dropped a while after that ends. By then it has
//! found that it cannot reach a leader, and has stopped.

use std::collections::BTreeMap;

use fairtail_log::Millis;
use fairtail_raft::{NodeId, Reply};
use prost::Message;

use crate::Error;

/// Longer than a member searches for a leader.
const GRACE: Millis = 4000;
const MAX_MEMBERS: usize = 1000;
const MAX_GROUPS: usize = 10_000;

#[derive(Clone, PartialEq, Message)]
pub(super) struct Group {
    /// In the order of arrival. A group with none is removed.
    #[prost(message, repeated, tag = "1")]
    pub members: Vec<Member>,
    /// The one that may be consuming. No other is made active until it has stopped or gone.
    #[prost(fixed64, optional, tag = "2")]
    active: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Member {
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub node: NodeId,
    /// Differs after each start of that node.
    #[prost(fixed64, tag = "3")]
    pub process: u64,
    /// The stream's place among a super stream's partitions, or zero.
    #[prost(uint32, tag = "4")]
    pub partition: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum MemberState {
    /// Answered as soon as it is a member.
    Joining = 0,
    /// Answered when it is to be active.
    Waiting = 1,
    /// Answered when it is to stop.
    Active = 2,
    /// It is stopping, and is not answered.
    Yielding = 3,
    /// Answered as soon as it is no member.
    Leaving = 4,
}

#[derive(Clone, Message)]
pub(crate) struct GroupHeartbeat {
    #[prost(string, tag = "1")]
    pub group: String,
    #[prost(message, required, tag = "2")]
    pub member: Member,
    #[prost(enumeration = "MemberState", tag = "3")]
    pub member_state: i32,
}

pub(super) type Caller = Reply<Result<(), Error>>;

enum Presence {
    Here(MemberState, Caller),
    AwayUntil(Millis),
}

#[derive(Default)]
pub(super) struct Groups {
    /// With what has only been proposed.
    groups: BTreeMap<String, (Group, BTreeMap<u64, Presence>)>,
    review_at: Option<Millis>,
    /// What to log, and whom to answer once that is committed.
    pub changed: BTreeMap<String, Group>,
    pub due: Vec<Caller>,
}

impl Groups {
    /// `here` is a member of this node, for its node and process.
    pub(super) fn lead(groups: &BTreeMap<String, Group>, here: Member, now: Millis) -> Self {
        let presence = |member: &Member| {
            let has_died = member.node == here.node && member.process != here.process;
            (member.id, Presence::AwayUntil(if has_died { now } else { now + GRACE }))
        };
        let attended = |(name, group): (&String, &Group)| {
            (name.clone(), (group.clone(), group.members.iter().map(presence).collect()))
        };
        let review_at = (!groups.is_empty()).then_some(now);
        Self { groups: groups.iter().map(attended).collect(), review_at, ..Self::default() }
    }

    pub(super) fn into_callers(self) -> impl Iterator<Item = Caller> {
        let presences =
            self.groups.into_values().flat_map(|(_, presences)| presences.into_values());
        presences
            .filter_map(
                |presence| {
                    if let Presence::Here(_, caller) = presence { Some(caller) } else { None }
                },
            )
            .chain(self.due)
    }

    pub(super) fn deadline(&self) -> Option<Millis> {
        self.review_at
    }

    pub(super) fn attend(&mut self, attend: GroupHeartbeat, caller: Caller, now: Millis) {
        let (member_state, GroupHeartbeat { group: name, member, .. }) =
            (attend.member_state(), attend);
        let is_full = match self.groups.get(&name) {
            Some((group, presences)) => {
                group.members.len() >= MAX_MEMBERS && !presences.contains_key(&member.id)
            }
            None => self.groups.len() >= MAX_GROUPS,
        };
        if is_full && member_state != MemberState::Leaving {
            let cause =
                format!("a stream has up to {MAX_GROUPS} groups of {MAX_MEMBERS} consumers");
            return caller.send(Err(Error::OverLimit(cause)));
        }
        let (group, presences) = self.groups.entry(name.clone()).or_default();
        let before = group.clone();
        if presences.insert(member.id, Presence::Here(member_state, caller)).is_none() {
            group.members.push(member);
        }
        self.settle(&name, &before, now);
    }

    /// A member's call has ended.
    pub(super) fn review_group(&mut self, name: &str, now: Millis) {
        if let Some((before, _)) = self.groups.get(name) {
            self.settle(name, &before.clone(), now);
        }
    }

    pub(super) fn review(&mut self, now: Millis) {
        if self.review_at.take_if(|at| *at <= now).is_some() {
            for name in self.groups.keys().cloned().collect::<Vec<_>>() {
                self.review_group(&name, now);
            }
        }
    }

    fn settle(&mut self, name: &str, before: &Group, now: Millis) {
        let (group, presences) = self.groups.get_mut(name).expect("the caller found it");
        let has_gone = |_: &u64, presence: &mut Presence| match presence {
            Presence::Here(member_state, _) => *member_state == MemberState::Leaving,
            Presence::AwayUntil(until) => *until <= now,
        };
        for (_, gone) in presences.extract_if(.., has_gone) {
            if let Presence::Here(_, caller) = gone {
                self.due.push(caller);
            }
        }
        group.members.retain(|member| presences.contains_key(&member.id));

        let partition = group.members.last().map_or(0, |member| member.partition as usize);
        let wanted =
            group.members.get(partition % group.members.len().max(1)).map(|member| member.id);
        let may_be_consuming = |id: &u64| match presences.get(id) {
            Some(Presence::Here(member_state, _)) => {
                matches!(member_state, MemberState::Active | MemberState::Yielding)
            }
            away => away.is_some(),
        };
        group.active = group.active.filter(may_be_consuming).or(wanted);

        for (&id, presence) in presences.iter_mut() {
            let is_chosen = Some(id) == wanted && wanted == group.active;
            if let Presence::Here(member_state, caller) = presence {
                let is_due = match member_state {
                    MemberState::Joining | MemberState::Leaving => true,
                    MemberState::Waiting => is_chosen,
                    // One that was dropped and has come back was not the active one.
                    MemberState::Active => !is_chosen,
                    MemberState::Yielding => false,
                };
                if (is_due || caller.is_abandoned())
                    && let Presence::Here(_, caller) =
                        std::mem::replace(presence, Presence::AwayUntil(now + GRACE))
                {
                    self.due.extend(is_due.then_some(caller));
                }
            }
            if let Presence::AwayUntil(until) = *presence {
                self.review_at = Some(self.review_at.map_or(until, |at| at.min(until)));
            }
        }
        if group != before {
            self.changed.insert(name.into(), group.clone());
        }
        if group.members.is_empty() {
            self.groups.remove(name);
        }
    }
}
