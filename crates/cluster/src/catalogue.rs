//! The log that names all the others.
//!
//! It records intent, which a node carries out idempotently and can resume after a crash. Only
//! a tombstone here lets a log be removed.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use fairtail_log::{Damage, LogId, Millis, Payload, Record};
use fairtail_tier::{Offsets, generation_of, generation_start};
use parking_lot::RwLock;
use prost::Message;

use crate::{Error, Leader, Machine, NodeId, Pending, Reply};

pub const LOG: LogId = LogId(0);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, prost::Enumeration)]
pub enum LogKind {
    Queue = 0,
    Stream = 1,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum Phase {
    /// Its files may not exist yet.
    Creating = 0,
    /// Its files exist, so their absence is damage.
    Live = 1,
    /// A tombstone: the name is free, and the files and objects are to go.
    Deleted = 2,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Listing {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(enumeration = "LogKind", tag = "2")]
    kind: i32,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(enumeration = "Phase", tag = "4")]
    phase: i32,
    #[prost(uint64, repeated, tag = "5")]
    pub replicas: Vec<NodeId>,
    /// The state that the log starts from, also after a restore that finds no snapshot of it.
    #[prost(bytes = "bytes", tag = "6")]
    pub first_state: Bytes,
}

impl Listing {
    pub fn new(kind: LogKind, name: &str, replicas: Vec<NodeId>, first_state: Bytes) -> Self {
        Self { kind: kind.into(), name: name.into(), replicas, first_state, ..Self::default() }
    }

    pub fn id(&self) -> LogId {
        LogId(self.id)
    }
}

pub enum Change {
    /// Takes the name unless it is taken, or there are `limit` logs.
    Create {
        listing: Listing,
        limit: u64,
    },
    Created(LogId),
    Delete(LogId),
    /// The files and objects of a deleted log are gone.
    Forget(LogId),
    /// The cluster has been restored. Its ids go on from where this generation's start.
    Restored(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Changed(LogId),
    /// The name was taken by this log, or this log was past that step.
    Unchanged(LogId),
    TooMany,
}

#[derive(Message)]
struct Command {
    #[prost(oneof = "Step", tags = "1, 2, 3, 4, 6")]
    step: Option<Step>,
    #[prost(uint64, tag = "5")]
    limit: u64,
}

#[derive(prost::Oneof)]
enum Step {
    #[prost(message, tag = "1")]
    Create(Listing),
    #[prost(uint64, tag = "2")]
    Created(u64),
    #[prost(uint64, tag = "3")]
    Delete(u64),
    #[prost(uint64, tag = "4")]
    Forget(u64),
    #[prost(uint32, tag = "6")]
    Restored(u32),
}

#[derive(Message)]
struct Saved {
    #[prost(bytes = "bytes", tag = "1")]
    secret: Bytes,
    #[prost(uint64, tag = "2")]
    last_id: u64,
    #[prost(message, repeated, tag = "3")]
    listings: Vec<Listing>,
}

#[derive(Default)]
struct State {
    /// The index of the last change applied since the snapshot.
    changed_at: u64,
    secret: Bytes,
    last_id: u64,
    listings: BTreeMap<LogId, Listing>,
    queues: BTreeMap<String, LogId>,
    streams: BTreeMap<String, LogId>,
}

impl State {
    fn names(&self, kind: LogKind) -> &BTreeMap<String, LogId> {
        match kind {
            LogKind::Queue => &self.queues,
            LogKind::Stream => &self.streams,
        }
    }

    fn names_mut(&mut self, kind: LogKind) -> &mut BTreeMap<String, LogId> {
        match kind {
            LogKind::Queue => &mut self.queues,
            LogKind::Stream => &mut self.streams,
        }
    }

    fn insert(&mut self, listing: Listing) {
        if listing.phase() != Phase::Deleted {
            self.names_mut(listing.kind()).insert(listing.name.clone(), listing.id());
        }
        self.listings.insert(listing.id(), listing);
    }

    fn take_step(&mut self, step: Step, limit: u64) -> Outcome {
        let (id, from, to) = match step {
            Step::Create(listing) => return self.create(listing, limit),
            Step::Restored(generation) => {
                self.last_id = self.last_id.max(generation_start(generation));
                return Outcome::Changed(LOG);
            }
            Step::Created(id) => (id, &[Phase::Creating][..], Some(Phase::Live)),
            Step::Delete(id) => (id, &[Phase::Creating, Phase::Live][..], Some(Phase::Deleted)),
            Step::Forget(id) => (id, &[Phase::Deleted][..], None),
        };
        let id = LogId(id);
        let Some(listing) = self.listings.get(&id).filter(|l| from.contains(&l.phase())).cloned()
        else {
            return Outcome::Unchanged(id);
        };
        if to == Some(Phase::Deleted) {
            self.names_mut(listing.kind()).remove(&listing.name);
        }
        match to {
            Some(to) => self.insert(Listing { phase: to.into(), ..listing }),
            None => drop(self.listings.remove(&id)),
        }
        Outcome::Changed(id)
    }

    fn create(&mut self, listing: Listing, limit: u64) -> Outcome {
        if let Some(&id) = self.names(listing.kind()).get(&listing.name) {
            return Outcome::Unchanged(id);
        }
        if (self.queues.len() + self.streams.len()) as u64 >= limit {
            return Outcome::TooMany;
        }
        self.last_id += 1;
        self.insert(Listing { id: self.last_id, ..listing });
        Outcome::Changed(LogId(self.last_id))
    }
}

/// The committed catalogue, for any thread to read.
#[derive(Clone, Default)]
pub struct Catalogue(Arc<RwLock<State>>);

impl Catalogue {
    /// The state of a new cluster's catalogue.
    pub fn first_state(secret: Bytes) -> Bytes {
        Saved { secret, ..Saved::default() }.encode_to_vec().into()
    }

    /// The machine that keeps this catalogue up to date.
    pub fn machine(&self) -> CatalogueMachine {
        CatalogueMachine { catalogue: self.clone(), pending: Pending::default() }
    }

    /// The key with which any node signs what it hands to clients.
    pub fn secret(&self) -> Bytes {
        self.0.read().secret.clone()
    }

    /// Once the log is restorable up to this index, so is all that has been seen here.
    pub fn last_change(&self) -> u64 {
        self.0.read().changed_at
    }

    /// The generation whose ids it gives out.
    pub fn generation(&self) -> u32 {
        generation_of(self.0.read().last_id)
    }

    /// Whether this generation gave the id out, and the log has been deleted since.
    pub fn has_forgotten(&self, log: LogId) -> bool {
        let state = self.0.read();
        let given_out = generation_start(generation_of(state.last_id)) + 1..=state.last_id;
        given_out.contains(&log.0) && !state.listings.contains_key(&log)
    }

    pub fn find(&self, kind: LogKind, name: &str) -> Option<LogId> {
        self.0.read().names(kind).get(name).copied()
    }

    pub fn listing(&self, log: LogId) -> Option<Listing> {
        self.0.read().listings.get(&log).cloned()
    }

    /// Every log, with those that have only a tombstone.
    pub fn logs(&self) -> Vec<LogId> {
        self.0.read().listings.keys().copied().collect()
    }

    /// Up to `most` names with a prefix, in order, from the first one past `after`.
    pub fn list(&self, kind: LogKind, prefix: &str, after: &str, most: usize) -> Vec<String> {
        let start = if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) };
        let state = self.0.read();
        let names = state.names(kind).range::<str, _>((start, Bound::Unbounded));
        let matching = names.map(|(name, _)| name).take_while(|name| name.starts_with(prefix));
        matching.take(most).cloned().collect()
    }
}

pub struct CatalogueMachine {
    catalogue: Catalogue,
    pending: Pending<Reply<Outcome>>,
}

impl Machine for CatalogueMachine {
    type Request = (Change, Reply<Outcome>);

    fn restore(&mut self, state: Bytes) -> Result<(), Damage> {
        let Saved { secret, last_id, listings } = Saved::decode(&state[..])?;
        let mut state = State { secret, last_id, ..State::default() };
        for listing in listings {
            state.insert(listing);
        }
        *self.catalogue.0.write() = state;
        Ok(())
    }

    fn snapshot(&self) -> Bytes {
        let state = self.catalogue.0.read();
        let listings = state.listings.values().cloned().collect();
        Saved { secret: state.secret.clone(), last_id: state.last_id, listings }
            .encode_to_vec()
            .into()
    }

    fn apply(&mut self, record: &Record, _: Millis) -> Result<(), Damage> {
        let Command { step, limit } = Command::decode(&record.command[..])?;
        let step = step.ok_or(Damage::Invalid("a command is of an unknown kind"))?;
        let mut state = self.catalogue.0.write();
        state.changed_at = record.index;
        let outcome = state.take_step(step, limit);
        drop(state);
        if let Some(reply) = self.pending.pop(record.index) {
            reply.send(outcome);
        }
        Ok(())
    }

    fn step_down(&mut self, cause: &Error) {
        self.pending.take_all().for_each(|reply| reply.fail(cause.clone()));
    }

    fn request(&mut self, (change, reply): Self::Request, leader: &mut Leader<'_>) {
        let (step, limit) = match change {
            Change::Create { listing, limit } => (Step::Create(listing), limit),
            Change::Created(log) => (Step::Created(log.0), 0),
            Change::Delete(log) => (Step::Delete(log.0), 0),
            Change::Forget(log) => (Step::Forget(log.0), 0),
            Change::Restored(generation) => (Step::Restored(generation), 0),
        };
        let command = Command { step: Some(step), limit }.encode_to_vec();
        self.pending.push(leader.propose(&command, Payload::default()), reply);
    }

    fn refuse((_, reply): Self::Request, cause: Error) {
        reply.fail(cause);
    }

    /// The snapshot is all there is to keep.
    fn needed(&self) -> Option<Offsets> {
        Some(Offsets::new())
    }
}
