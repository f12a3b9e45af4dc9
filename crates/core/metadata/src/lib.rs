//! The log that names all the others, and the nodes, and says which holds what.
//!
//! It records intent, which a node carries out idempotently and can resume after a crash. Only
//! what is committed here lets a log's files be removed.

mod change;
mod clock_steps;
mod listing;
mod machine;
mod placement;
mod proto;
mod roster;
mod state;
mod users;

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use fairtail_log::LogId;
use fairtail_tier::{generation_of, generation_start};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

pub use change::{Assignment, Change, Command, Creation, Link, Mark, Moves, Outcome, Verdict};
pub use clock_steps::{ClockStep, ClockSteps};
pub use listing::{Listing, LogKind, Placed, Placement};
pub use machine::CatalogueMachine;
pub use proto::SuperCreation;
pub use roster::{Member, Role};
pub use users::{Allow, Declaration, MAX_USERS, Reencryption, User, UserEdit, UserList};

use fairtail_raft::{Intent, NodeId, Peers};
use state::State;

pub const LOG: LogId = LogId(0);
/// The id of the node that founds a cluster or restores one.
pub const FOUNDER: NodeId = 1;

/// The committed catalogue, for any thread to read.
#[derive(Clone, Default)]
pub struct Catalogue(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: RwLock<State>,
    /// The index of the last change.
    applied: watch::Sender<u64>,
    changed: Mutex<Changed>,
    /// Its own log's, which a node joins only once it has caught up.
    voters: Mutex<Vec<NodeId>>,
    /// A copy of the state's, which changes before `applied` does.
    users: watch::Sender<UserList>,
    has_lost_its_users: AtomicBool,
}

impl Shared {
    fn publish_users(&self) {
        let state = self.state.read();
        self.users.send_if_modified(|list| {
            let is_changed = state.users.copy_to(list);
            self.has_lost_its_users.fetch_or(is_changed && list.is_empty(), Ordering::Relaxed);
            is_changed
        });
    }
}

/// What has changed since it was last taken.
#[derive(Default)]
pub struct Changed {
    /// With [`LOG`] if the members have.
    pub logs: BTreeSet<LogId>,
    /// Replicas or leaders may be better placed elsewhere now.
    pub may_rebalance: bool,
}

impl Catalogue {
    /// The state of a new cluster's catalogue.
    pub fn first_state(secret: Bytes) -> Bytes {
        State::first(secret).save()
    }

    /// The machine that keeps this catalogue up to date.
    pub fn machine(&self) -> CatalogueMachine {
        CatalogueMachine::new(self.clone())
    }

    /// The key with which any node signs what it hands to clients.
    pub fn secret(&self) -> Bytes {
        self.0.state.read().secret.clone()
    }

    /// Once the log is restorable up to this index, so is all that has been seen here.
    pub fn last_change(&self) -> u64 {
        *self.0.applied.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<u64> {
        self.0.applied.subscribe()
    }

    pub fn take_changed(&self) -> Changed {
        std::mem::take(&mut self.0.changed.lock())
    }

    /// Counts a log as changed, because this node has more to do about it.
    pub fn revisit(&self, log: LogId) {
        self.0.changed.lock().logs.insert(log);
        self.0.applied.send_modify(|_| {});
    }

    /// The generation whose ids it gives out.
    pub fn generation(&self) -> u32 {
        generation_of(self.0.state.read().last_id)
    }

    /// Whether the id has been given out, and the log deleted since.
    pub fn has_forgotten(&self, log: LogId) -> bool {
        let state = self.0.state.read();
        (1..=state.last_id).contains(&log.0) && !state.listings.contains_key(&log)
    }

    /// Whether an earlier generation gave the id out, perhaps after what a restore brought back.
    pub fn predates_restore(&self, log: LogId) -> bool {
        log.0 < generation_start(self.generation())
    }

    pub fn find(&self, kind: LogKind, name: &str) -> Option<LogId> {
        self.0.state.read().names[kind as usize].get(name).copied()
    }

    pub fn listing(&self, log: LogId) -> Option<Arc<Listing>> {
        self.0.state.read().listings.get(&log).cloned()
    }

    /// Every log, with those that have only a tombstone.
    pub fn listings(&self) -> Vec<Arc<Listing>> {
        self.0.state.read().listings.values().cloned().collect()
    }

    /// The logs whose names are wanted, in the order of those.
    pub fn listings_named(
        &self,
        kind: LogKind,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Vec<Arc<Listing>> {
        let state = self.0.state.read();
        let wanted = state.names[kind as usize].iter().filter(|(name, _)| is_wanted(name));
        wanted.filter_map(|(_, log)| state.listings.get(log).cloned()).collect()
    }

    /// Up to `most` names with a prefix, in order, from the first one past `after`.
    pub fn list(&self, kind: LogKind, prefix: &str, after: &str, most: usize) -> Vec<String> {
        let start = if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) };
        let state = self.0.state.read();
        let names = state.names[kind as usize].range::<str, _>((start, Bound::Unbounded));
        let matching = names.map(|(name, _)| name).take_while(|name| name.starts_with(prefix));
        matching.take(most).cloned().collect()
    }

    /// The name and the routing key of each partition that is left.
    pub fn partitions(&self, super_stream: &str) -> Option<Vec<(String, String)>> {
        let state = self.0.state.read();
        let partitions = state.super_streams.get(super_stream)?.partitions.iter();
        let listed = |log| state.listings.get(&LogId(log)).filter(|listing| !listing.is_deleted);
        Some(
            partitions.filter_map(|p| Some((listed(p.log)?.name.clone(), p.key.clone()))).collect(),
        )
    }

    /// The queues that may send their dead letters to `target`.
    pub fn linked_to(&self, target: &str) -> Vec<String> {
        let state = self.0.state.read();
        let linked = state
            .listings
            .values()
            .filter(|l| !l.is_deleted && l.links.iter().any(|link| link == target));
        linked.map(|listing| listing.name.clone()).collect()
    }

    pub fn has_users(&self) -> bool {
        !self.0.users.borrow().is_empty()
    }

    /// Whether the last user has gone since [`Self::forgive_lost_users`].
    pub fn has_lost_its_users(&self) -> bool {
        self.0.has_lost_its_users.load(Ordering::Relaxed)
    }

    pub fn forgive_lost_users(&self) {
        self.0.has_lost_its_users.store(false, Ordering::Relaxed);
    }

    pub fn user(&self, name: &str) -> Option<Arc<User>> {
        self.0.users.borrow().get(name).cloned()
    }

    pub fn watch_users(&self) -> watch::Receiver<UserList> {
        self.0.users.subscribe()
    }

    /// Whether the node's file said the same when it last started.
    pub fn knows(&self, declaration: &Declaration) -> bool {
        self.0.state.read().users.knows(declaration)
    }

    /// Whether it holds any secret, or the digest of one that a file has had.
    pub fn has_secrets(&self) -> bool {
        self.0.state.read().users.has_secrets()
    }

    /// Of the key that secrets are encrypted under. Zero until there is one.
    pub fn secrets_key_id(&self) -> u64 {
        self.0.state.read().users.key_id
    }

    /// The change that puts every secret under a key, unless they all are. `encrypt` gets a user's
    /// name, a value and whether that is encrypted already, and returns None to leave it.
    pub fn reencryption(
        &self,
        key_id: u64,
        encrypt: impl Fn(&str, &Bytes, bool) -> Option<Bytes>,
    ) -> Option<Reencryption> {
        let users = self.0.state.read().users.clone();
        users.reencryption(key_id, encrypt)
    }

    pub fn with_clock_steps<T>(&self, read: impl FnOnce(&ClockSteps) -> T) -> T {
        read(&self.0.state.read().clock_steps)
    }

    pub fn members(&self) -> Vec<Member> {
        self.0.state.read().roster.members.clone()
    }

    pub fn member(&self, node: NodeId) -> Option<Member> {
        self.0.state.read().roster.get(node).cloned()
    }

    pub fn has_removed(&self, node: NodeId) -> bool {
        let roster = &self.0.state.read().roster;
        (1..=roster.last_node).contains(&node) && roster.get(node).is_none()
    }

    pub fn reaches_majority(&self, peers: &Peers) -> bool {
        fairtail_raft::is_majority(&self.0.voters.lock(), |voter| peers.is_live(voter))
    }

    /// Where the catalogue's own replicas should be.
    pub fn intent(&self) -> Intent {
        self.0.state.read().roster.intent()
    }

    /// The members that are on their way out and hold nothing any more.
    pub fn emptied(&self) -> Vec<NodeId> {
        let state = self.0.state.read();
        let nodes = state.roster.members.iter().map(|member| member.id);
        nodes.filter(|&node| state.has_emptied(node)).collect()
    }

    /// The next moves towards an even spread.
    pub fn plan(&self, peers: &Peers) -> Moves {
        let state = self.0.state.read();
        let (roster, loads) = (state.roster.clone(), state.loads.clone());
        let listings: Vec<_> = state.listings.values().cloned().collect();
        drop(state);
        placement::plan(&listings, &roster, loads, peers)
    }
}
