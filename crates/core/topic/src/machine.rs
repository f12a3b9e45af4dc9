//! Numbers and deduplicates a topic's events, batches them into records, and replies once those are
//! applied.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use fairtail_log::{Damage, Millis, PayloadBuilder, Record};
use fairtail_machine::{
    Capture, Effects, Error, Leader, Machine, Pending, ReplicaError, RequestId,
};
use prost::Message;

use crate::api::first_sequence_at;
use crate::proto::StoredState;
use crate::state::{State, ordered};
use crate::{
    Cursors, Description, Event, NewEvent, Operation, Original, Outcome, Publish, Published,
};

const CHUNK_BYTES: usize = 64 * 1024;
/// About 150 bytes each. Five minutes of 10,000 publishes a second fit.
const MAX_DEDUPLICATION_IDS: usize = 3_000_000;

pub enum TopicTask {
    /// Deliver whatever the subscriptions lack.
    Deliver,
    /// Forget what was learnt in an earlier term: another leader may have moved the cursors since.
    Reset,
}

enum OnCommit {
    Acknowledge,
    ReplyPublished(Vec<Original>),
    ReplyErasure,
}

/// The next record, and what waits for it.
#[derive(Default)]
struct Draft {
    command: StoredState,
    payload: PayloadBuilder,
    on_commit: Vec<(RequestId, OnCommit)>,
}

/// What the leader has taken, and may not have applied yet.
#[derive(Default)]
struct Proposed {
    last_sequence: u64,
    min_version: u64,
    originals: BTreeMap<(u64, u64), Original>,
}

#[derive(Default)]
pub struct TopicMachine {
    state: State,
    effects: Effects<Outcome, TopicTask>,
    is_leader: bool,
    proposed: Proposed,
    draft: Draft,
    pending: Pending<Vec<(RequestId, OnCommit)>>,
}

impl TopicMachine {
    pub fn describe(&self) -> Description {
        Description {
            cursors: Cursors::clone(&self.state.cursors),
            next_offset: self.state.next_offset,
        }
    }

    fn propose(&mut self, leader: &mut dyn Leader) {
        let Draft { command, payload, on_commit } = std::mem::take(&mut self.draft);
        self.pending.push(leader.propose(&command.encode_to_vec(), payload.finish()), on_commit);
    }

    fn publish(&mut self, id: RequestId, publish: Publish, leader: &mut dyn Leader) {
        if publish.version < self.min_version() {
            return self.effects.reply(id, Outcome::Stale(()));
        }
        if self.state.has_ids(MAX_DEDUPLICATION_IDS, leader.now()) {
            let cause =
                format!("this topic has taken {MAX_DEDUPLICATION_IDS} messages in five minutes");
            return self.effects.fail(id, Error::OverLimit(cause));
        }
        // A replay sends the events from before its version, and the others follow it. So a FIFO
        // topic, whose events have keys, takes none of an earlier version after these.
        if publish.events.iter().any(|event| event.key.is_some()) {
            self.raise_min_version(publish.version);
        }
        let stored = publish.events.into_iter().map(|event| self.append(event, leader)).collect();
        // A duplicate waits too, since its original may not be committed yet.
        self.draft.on_commit.push((id, OnCommit::ReplyPublished(stored)));
    }

    fn min_version(&self) -> u64 {
        self.state.min_version.max(self.proposed.min_version)
    }

    fn raise_min_version(&mut self, version: u64) {
        if version > self.min_version() {
            (self.proposed.min_version, self.draft.command.min_version) = (version, version);
        }
    }

    fn append(
        &mut self,
        NewEvent { encoded, id, key }: NewEvent,
        leader: &mut dyn Leader,
    ) -> Original {
        let now = leader.now();
        let original = |key| {
            self.proposed
                .originals
                .get(&ordered(key))
                .copied()
                .or_else(|| self.state.original(key, now))
        };
        if let Some(original) = key.and_then(original) {
            return original;
        }
        let sequence = first_sequence_at(now)
            .max(self.state.last_sequence.max(self.proposed.last_sequence) + 1);
        // Encodings that are joined decode as one message.
        let entry =
            [&encoded[..], &Event { sequence, ..Event::default() }.encode_to_vec()].concat();
        if !self.draft.payload.is_empty()
            && !self.draft.payload.has_room(1, entry.len(), CHUNK_BYTES)
        {
            self.propose(leader);
        }
        self.draft.payload.push_body(&entry);
        (self.proposed.last_sequence, self.draft.command.last_sequence) = (sequence, sequence);
        let stored = Original { key: key.unwrap_or_default(), id, sequence };
        if let Some(key) = key {
            self.proposed.originals.insert(ordered(key), stored);
            self.draft.command.originals.push(stored);
        }
        stored
    }
}

impl Machine for TopicMachine {
    type Request = Operation;
    type Response = Outcome;
    type Task = TopicTask;
    type Event = std::convert::Infallible;
    type State = State;

    fn decode(bytes: Bytes) -> Result<State, Damage> {
        State::decode(bytes)
    }

    fn restore(&mut self, state: State) -> State {
        std::mem::replace(&mut self.state, state)
    }

    fn capture(&mut self) -> Capture {
        let state = self.state.clone();
        Capture::new(move || state.encode())
    }

    fn apply(&mut self, record: &Record, _: Millis) -> Result<(), Damage> {
        let command = StoredState::decode(&record.command[..])?;
        for original in &command.originals {
            self.proposed.originals.remove(&ordered(original.key));
        }
        self.state.apply(command, record);
        if self.is_leader && record.has_messages() {
            self.effects.start(TopicTask::Deliver);
        }
        for (id, on_commit) in self.pending.pop(record.index).into_iter().flatten() {
            let outcome = match on_commit {
                OnCommit::Acknowledge => Outcome::Done(()),
                OnCommit::ReplyPublished(stored) => {
                    Outcome::Published(Published { stored, next_offset: self.state.next_offset })
                }
                OnCommit::ReplyErasure => Outcome::ErasedAt(self.state.erased_at),
            };
            self.effects.reply(id, outcome);
        }
        Ok(())
    }

    fn effects(&mut self) -> &mut Effects<Outcome, TopicTask> {
        &mut self.effects
    }

    fn lead(&mut self, _: Millis) {
        self.is_leader = true;
        self.effects.start(TopicTask::Reset);
        if self.state.cursors.kept_from < self.state.next_offset {
            self.effects.start(TopicTask::Deliver);
        }
    }

    fn step_down(&mut self, cause: &ReplicaError) {
        (self.is_leader, self.proposed) = (false, Proposed::default());
        let unproposed = std::mem::take(&mut self.draft).on_commit;
        for (id, _) in self.pending.take_all().flatten().chain(unproposed) {
            self.effects.fail(id, cause.clone());
        }
    }

    fn needs_read_index(operation: &Operation) -> bool {
        matches!(
            operation,
            Operation::Describe(()) | Operation::Flush(_) | Operation::EraseDelivered(_)
        )
    }

    fn request(&mut self, id: RequestId, operation: Operation, leader: &mut dyn Leader) {
        let Draft { command, on_commit, .. } = &mut self.draft;
        match operation {
            Operation::Publish(publish) => self.publish(id, publish, leader),
            Operation::Describe(()) | Operation::Flush(_) => {
                let description = self.describe();
                self.effects.reply(id, Outcome::Description(description));
            }
            Operation::SaveCursors(cursors) => {
                command.cursors = Some(cursors);
                on_commit.push((id, OnCommit::Acknowledge));
            }
            Operation::RaiseVersion(version) => {
                on_commit.push((id, OnCommit::Acknowledge));
                self.raise_min_version(version);
            }
            Operation::EraseDelivered(is_forced)
                if is_forced || self.state.cursors.kept_from > self.state.erased_below =>
            {
                command.erases_delivered = true;
                on_commit.push((id, OnCommit::ReplyErasure));
            }
            Operation::EraseDelivered(_) => {
                self.effects.reply(id, Outcome::ErasedAt(self.state.erased_at))
            }
        }
    }

    fn handle(&mut self, event: Self::Event, _: &mut dyn Leader) {
        match event {}
    }

    fn poll(&mut self, leader: &mut dyn Leader) {
        if !leader.is_write_in_flight() {
            self.flush(leader);
        }
    }

    fn flush(&mut self, leader: &mut dyn Leader) {
        if !self.draft.on_commit.is_empty() {
            self.propose(leader);
        }
    }

    fn dead_messages(&self) -> u64 {
        self.state.cursors.kept_from
    }

    fn needs_any(&self, offsets: Range<u64>) -> bool {
        offsets.end > self.state.cursors.kept_from
    }

    fn snapshot_needed_after(&self) -> u64 {
        self.state.erased_at
    }

    fn erase_through(&self) -> u64 {
        self.state.erased_at
    }

    fn free_buffers(&mut self) {
        self.pending.shrink();
        self.effects.shrink();
    }
}
