//! The catalogue's replicated state, and how each change applies to it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use fairtail_log::{Damage, LogId, generation_start};
use prost::Message;
use rpds::RedBlackTreeMapSync;

use crate::change::Move;
use crate::placement::{self, Loads};
use crate::roster::Roster;
use crate::users::Users;
use crate::{
    Assignment, Change, ClockSteps, Creation, FOUNDER, LOG, Link, Listing, LogKind, Mark, Member,
    Placement, Role, SuperCreation, Verdict,
};
use fairtail_raft::NodeId;

use crate::proto::{Partition, RecentOutcome, SavedState, SuperStream};

const MAX_LINKS: usize = 8;
/// A call is repeated for a few seconds at most.
const REMEMBERED_OUTCOMES: usize = 4096;

/// A clone shares nearly everything with the original, so each version can be handed to readers.
#[derive(Clone, Default)]
pub struct State {
    /// The index of the last change.
    pub(crate) changed_at: u64,
    pub(crate) secret: Bytes,
    pub(crate) last_id: u64,
    pub(crate) listings: RedBlackTreeMapSync<LogId, Arc<Listing>>,
    pub(crate) roster: Roster,
    pub(crate) super_streams: RedBlackTreeMapSync<String, SuperStream>,
    pub(crate) users: Arc<Users>,
    pub(crate) clock_steps: ClockSteps,
    /// Oldest first.
    outcomes: Arc<VecDeque<RecentOutcome>>,
    /// These two follow from the listings. The names are by kind.
    pub(crate) names: [RedBlackTreeMapSync<String, LogId>; 2],
    pub(crate) loads: Loads,
}

/// What one or more changes have touched.
#[derive(Default)]
pub struct Changed {
    /// With [`LOG`] if the members have changed.
    pub logs: BTreeSet<LogId>,
    /// Replicas or leaders may be better placed elsewhere now.
    pub may_rebalance: bool,
    /// A snapshot has replaced the state, so any log may have changed.
    pub is_restored: bool,
}

fn verdict(is_changed: bool) -> Verdict {
    if is_changed { Verdict::Changed } else { Verdict::Unchanged }
}

impl State {
    /// The snapshot that a new cluster's catalogue starts from.
    pub fn first(secret: Bytes) -> Bytes {
        Self { changed_at: 1, secret, roster: Roster::of_founder(), ..Self::default() }.save()
    }

    pub(crate) fn save(&self) -> Bytes {
        let super_streams =
            self.super_streams.iter().map(|(name, one)| (name.clone(), one.clone()));
        let saved = SavedState {
            secret: self.secret.clone(),
            last_id: self.last_id,
            listings: self.listings.values().map(|listing| Listing::clone(listing)).collect(),
            roster: self.roster.clone(),
            changed_at: self.changed_at,
            super_streams: super_streams.collect(),
            outcomes: self.outcomes.iter().copied().collect(),
            users: Users::clone(&self.users),
            clock_steps: self.clock_steps.clone(),
        };
        saved.encode_to_vec().into()
    }

    pub(crate) fn restore(saved: &[u8]) -> Result<Self, Damage> {
        let saved = SavedState::decode(saved)?;
        let mut state = Self {
            changed_at: saved.changed_at,
            secret: saved.secret,
            last_id: saved.last_id,
            roster: saved.roster,
            super_streams: saved.super_streams.into_iter().collect(),
            users: Arc::new(saved.users),
            clock_steps: saved.clock_steps,
            outcomes: Arc::new(saved.outcomes.into()),
            ..Self::default()
        };
        saved.listings.into_iter().for_each(|listing| state.insert(listing));
        Ok(state)
    }

    fn users_mut(&mut self) -> &mut Users {
        Arc::make_mut(&mut self.users)
    }

    fn insert(&mut self, listing: Listing) {
        if !listing.is_deleted {
            self.names[listing.kind() as usize].insert_mut(listing.name.clone(), listing.id());
            self.loads.count(listing.kind(), &listing.placement, 1);
        }
        self.listings.insert_mut(listing.id(), Arc::new(listing));
    }

    /// `edit` says whether it has changed the listing. A deleted one stays as it is.
    fn edit(
        &mut self,
        log: u64,
        changed: &mut Changed,
        edit: impl FnOnce(&mut Listing) -> bool,
    ) -> Verdict {
        let Some(before) = self.listings.get(&LogId(log)).filter(|l| !l.is_deleted).cloned() else {
            return Verdict::Unchanged;
        };
        let mut listing = Listing::clone(&before);
        if !edit(&mut listing) {
            return Verdict::Unchanged;
        }
        self.names[before.kind() as usize].remove_mut(&before.name);
        self.loads.count(before.kind(), &before.placement, -1);
        self.insert(listing);
        changed.logs.insert(before.id());
        Verdict::Changed
    }

    fn edit_roster(
        &mut self,
        node: NodeId,
        changed: &mut Changed,
        edit: impl FnOnce(&mut Member),
    ) -> Verdict {
        if self.roster.get(node).is_none() {
            return Verdict::Unchanged;
        }
        changed.logs.insert(LOG);
        let edit = |members: &mut Vec<Member>| {
            members.iter_mut().find(|member| member.id == node).map(edit);
        };
        if self.roster.edit(edit) { Verdict::Changed } else { Verdict::Refused }
    }

    pub(crate) fn has_emptied(&self, node: NodeId) -> bool {
        let holds =
            |listing: &Arc<Listing>| !listing.is_deleted && listing.placement.on(node).is_some();
        self.roster.get(node).is_some_and(|member| member.role() == Role::Leaving)
            && !self.roster.is_moving
            && !self.listings.values().any(holds)
    }

    pub(crate) fn apply_once(
        &mut self,
        change: Change,
        token: u64,
        changed: &mut Changed,
    ) -> (u64, Verdict) {
        if token == 0 {
            return self.apply(change, changed);
        }
        if let Some(first) = self.outcomes.iter().find(|outcome| outcome.token == token) {
            return (first.id, first.verdict());
        }
        let (id, verdict) = self.apply(change, changed);
        let outcomes = Arc::make_mut(&mut self.outcomes);
        outcomes.drain(..outcomes.len().saturating_sub(REMEMBERED_OUTCOMES - 1));
        outcomes.push_back(RecentOutcome { token, id, verdict: verdict.into() });
        (id, verdict)
    }

    /// Returns also the id of the log or node that it concerns.
    fn apply(&mut self, change: Change, changed: &mut Changed) -> (u64, Verdict) {
        changed.may_rebalance |= !change.is_of_users()
            && !matches!(
                change,
                Change::Create(_) | Change::Made(_) | Change::Forget(_) | Change::Link(_)
            );
        match change {
            Change::Create(creation) => self.create(*creation, changed),
            Change::Made(Mark { log, number }) => {
                let made = |listing: &mut Listing| {
                    let replica = listing.placement.replicas.iter_mut().find(|r| r.id == number);
                    replica.is_some_and(|replica| !std::mem::replace(&mut replica.is_made, true))
                };
                (log, self.edit(log, changed, made))
            }
            Change::Delete(log) => {
                (log, self.edit(log, changed, |l| !std::mem::replace(&mut l.is_deleted, true)))
            }
            Change::Forget(log) => {
                let is_deleted = self.listings.get(&LogId(log)).is_some_and(|l| l.is_deleted);
                (log, verdict(is_deleted && self.listings.remove_mut(&LogId(log))))
            }
            Change::Broken(Mark { log, number }) => {
                (log, self.edit(log, changed, |l| give_up(&mut l.placement, number)))
            }
            Change::Restored(generation) => (0, self.restored(generation, changed)),
            Change::Move(moves) => {
                for Move { from, nodes, leader } in moves.moves {
                    let is_member = |&node: &NodeId| self.roster.get(node).is_some();
                    let is_sound = nodes.iter().all(is_member);
                    self.edit(from.log, changed, |Listing { placement, .. }| {
                        is_sound
                            && placement.version == from.number
                            && placement.move_to(&nodes, leader)
                    });
                }
                (0, Verdict::Changed)
            }
            Change::Settled(mark) => (mark.log, self.settled(mark, changed)),
            Change::Join(member) => self.join(member, changed),
            Change::Announce(told) => {
                (told.id, self.edit_roster(told.id, changed, |m| *m = m.as_told(&told)))
            }
            Change::Assign(Assignment { node, role, is_lost, min_other_active }) => {
                let others = self.roster.members.iter().filter(|m| m.id != node && m.is_active());
                if others.count() < min_other_active as usize {
                    return (node, Verdict::Refused);
                }
                let assign = |member: &mut Member| {
                    member.is_lost = is_lost.unwrap_or(member.is_lost);
                    if member.role() != Role::Leaving {
                        member.role = role.unwrap_or(member.role);
                    }
                };
                (node, self.edit_roster(node, changed, assign))
            }
            Change::Link(Link { log, target }) => {
                let link = |Listing { links, .. }: &mut Listing| {
                    links.retain(|link| *link != target);
                    links.drain(..links.len().saturating_sub(MAX_LINKS - 1));
                    links.push(target);
                    true
                };
                (log, self.edit(log, changed, link))
            }
            Change::CreateSuper(creation) => self.create_super(creation, changed),
            Change::DeleteSuper(name) => {
                let deleted = self.super_streams.get(&name).cloned();
                self.super_streams.remove_mut(&name);
                for partition in deleted.iter().flat_map(|deleted| &deleted.partitions) {
                    self.apply(Change::Delete(partition.log), changed);
                }
                (0, verdict(deleted.is_some()))
            }
            Change::Expel(node) => {
                changed.logs.insert(LOG);
                let expel = |members: &mut Vec<Member>| members.retain(|member| member.id != node);
                let is_expelled = self.has_emptied(node) && self.roster.edit(expel);
                if is_expelled {
                    self.users_mut().forget_node(node);
                }
                (node, verdict(is_expelled))
            }
            Change::AddUser(user) => (0, self.users_mut().add(*user)),
            Change::EditUser(edit) => (0, self.users_mut().edit(*edit)),
            Change::RemoveUser(name) => (0, self.users_mut().remove(&name)),
            Change::DeclareUsers(declaration) => (0, self.users_mut().declare(declaration)),
            Change::Reencrypt(reencryption) => (0, self.users_mut().reencrypt(*reencryption)),
            Change::ClockStep(step) => (0, verdict(self.clock_steps.push(step))),
        }
    }

    fn create(&mut self, creation: Creation, changed: &mut Changed) -> (u64, Verdict) {
        let Creation { listing, limit, live, leader } = creation;
        if let Some(id) = self.names[listing.kind() as usize].get(&listing.name) {
            return (id.0, Verdict::Unchanged);
        }
        if self.count() >= limit {
            return (0, Verdict::Refused);
        }
        self.last_id += 1;
        let placement = placement::found(&listing, &self.roster, &self.loads, &live, leader);
        changed.may_rebalance |= placement.replicas.len()
            < (listing.wanted_replicas as usize).min(self.roster.members.len());
        changed.logs.insert(LogId(self.last_id));
        self.insert(Listing { id: self.last_id, placement, is_deleted: false, ..listing });
        (self.last_id, Verdict::Changed)
    }

    fn count(&self) -> u64 {
        self.names
            .iter()
            .map(|names| names.size())
            .chain([self.super_streams.size()])
            .sum::<usize>() as u64
    }

    /// Returns the id of the first partition.
    fn create_super(&mut self, creation: SuperCreation, changed: &mut Changed) -> (u64, Verdict) {
        let SuperCreation { name, partitions, keys } = creation;
        let exists = |partition: &Creation| {
            self.names[LogKind::Stream as usize].contains_key(&partition.listing.name)
        };
        if self.super_streams.contains_key(&name) || partitions.iter().any(exists) {
            return (0, Verdict::Unchanged);
        }
        if partitions
            .iter()
            .any(|partition| self.count() + partitions.len() as u64 >= partition.limit)
        {
            return (0, Verdict::Refused);
        }
        let first = self.last_id + 1;
        let create = |(creation, key)| Partition { log: self.create(creation, changed).0, key };
        let partitions = partitions.into_iter().zip(keys).map(create).collect();
        self.super_streams.insert_mut(name, SuperStream { partitions });
        (first, Verdict::Changed)
    }

    fn settled(&mut self, Mark { log, number }: Mark, changed: &mut Changed) -> Verdict {
        if LogId(log) == LOG {
            changed.logs.insert(LOG);
            return verdict(
                self.roster.version == number && std::mem::take(&mut self.roster.is_moving),
            );
        }
        self.edit(log, changed, |Listing { placement, .. }| {
            placement.replicas.retain(|replica| !replica.is_leaving);
            placement.version == number && std::mem::take(&mut placement.is_moving)
        })
    }

    fn join(&mut self, told: Member, changed: &mut Changed) -> (u64, Verdict) {
        self.roster.last_node += 1;
        let id = self.roster.last_node;
        self.roster.edit(|members| {
            for old in members.iter_mut().filter(|old| old.address == told.address) {
                (old.role, old.is_lost) = (Role::Leaving.into(), true);
            }
            members.push(Member { id, ..Member::default() }.as_told(&told));
        });
        changed.logs.insert(LOG);
        (id, Verdict::Changed)
    }

    fn restored(&mut self, generation: u32, changed: &mut Changed) -> Verdict {
        if self.last_id >= generation_start(generation) {
            return Verdict::Unchanged;
        }
        self.last_id = generation_start(generation);
        self.roster = Roster::of_founder();
        self.users_mut().restored();
        changed.logs.insert(LOG);
        for log in self.listings.keys().copied().collect::<Vec<_>>() {
            self.edit(log.0, changed, |listing| {
                listing.placement = Placement::founded_on(vec![FOUNDER], FOUNDER);
                listing.placement.replicas[0].is_made = true;
                true
            });
        }
        Verdict::Changed
    }
}

/// The only replica is never given up. If it was the only one to stay, the move is called off.
fn give_up(placement: &mut Placement, replica: u64) -> bool {
    if placement.staying().map(|staying| staying.id).eq([replica]) {
        placement.replicas.iter_mut().for_each(|other| other.is_leaving = false);
    }
    let others: Vec<_> =
        placement.staying().filter(|r| r.id != replica).map(|r| r.node()).collect();
    let Some(&first) = others.first() else { return false };
    let leader = Some(placement.leader).filter(|node| others.contains(node)).unwrap_or(first);
    others.len() < placement.staying().count() && placement.move_to(&others, leader)
}
