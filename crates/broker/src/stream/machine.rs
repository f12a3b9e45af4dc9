//! A stream's state, which is small: its settings, publishers' sequences, and consumers' offsets
//! and groups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use fairtail_cluster::{Error as LogError, Leader, Machine, Pending, Reply, SEGMENT_BYTES};
use fairtail_log::{Damage, Millis, Payload, PayloadBuilder, Record};
use fairtail_tier::Retention;
use prost::Message;

use super::calls::{Batch, Description, Query, StoredOffset, Write};
use super::groups::{Attend, Caller, Group, Groups, Member};
use super::writer::behind_a_failure;
use super::{Inspection, Settings};
use crate::registry::Log;
use crate::{Broker, Error};

/// Small batches are copied together into chunks of up to this size. A larger one is a chunk of
/// its own, and is not copied.
const MERGED_CHUNK_BYTES: usize = 64 * 1024;
const LARGEST_MERGED_BATCH: usize = 8 * 1024;
const SMALLEST_SEGMENT: u64 = 4096;
/// For each of the two tables.
const MOST_NAMES: usize = 100_000;

/// The snapshot, and also a command, which holds only what changes.
#[derive(Clone, PartialEq, Message)]
struct State {
    #[prost(message, optional, tag = "1")]
    settings: Option<Settings>,
    #[prost(btree_map = "string, uint64", tag = "2")]
    sequences: BTreeMap<String, u64>,
    #[prost(btree_map = "string, uint64", tag = "3")]
    offsets: BTreeMap<String, u64>,
    #[prost(btree_map = "string, message", tag = "4")]
    groups: BTreeMap<String, Group>,
    /// The first offset of the newest chunk. Only a snapshot has it.
    #[prost(uint64, optional, tag = "5")]
    last_chunk: Option<u64>,
}

pub(crate) enum Request {
    Write(Write, Reply<Result<(), Error>>),
    Query(Query, Reply<Option<u64>>),
    Describe(Reply<Description>),
    Inspect {
        has_store: bool,
        reply: Reply<Inspection>,
    },
    Retain(Retention, Reply<Result<(), Error>>),
    Attend(Attend, Caller),
    /// A call from a member of this group has been dropped.
    Review(String),
}

/// An answer that waits for all that came before it to be applied.
enum Answer {
    Stored(Reply<Result<(), Error>>),
    Query(Query, Reply<Option<u64>>),
}

/// The next record, and who waits for it.
#[derive(Default)]
struct Draft {
    changes: State,
    payload: PayloadBuilder,
    filter: Bytes,
    answers: Vec<Answer>,
}

pub(crate) struct StreamMachine {
    log: Arc<Log>,
    /// For its node and process.
    here: Member,
    groups: Groups,
    state: State,
    /// The leader's sequences, with what it has only proposed.
    sequences: BTreeMap<String, u64>,
    draft: Draft,
    pending: Pending<Vec<Answer>>,
}

impl StreamMachine {
    pub(crate) fn new(broker: &Broker, log: Arc<Log>) -> Self {
        let (groups, state, sequences, draft, pending) = Default::default();
        Self { log, here: broker.as_member(), groups, state, sequences, draft, pending }
    }

    pub(super) fn first_state(settings: Settings) -> Bytes {
        State { settings: Some(settings), ..State::default() }.encode_to_vec().into()
    }

    pub(super) fn settings_in(state: &[u8]) -> Option<Settings> {
        State::decode(state).ok()?.settings
    }

    fn note_last_chunk(&mut self, first_offset: Option<u64>) {
        self.state.last_chunk = first_offset;
        self.log.last_chunk.store(first_offset.map_or(0, |offset| offset + 1), Relaxed);
    }

    /// A member hears of its role only once that is committed.
    fn draft_groups(&mut self) {
        self.draft.changes.groups.append(&mut self.groups.changed);
        self.draft.answers.extend(self.groups.due.drain(..).map(Answer::Stored));
    }

    fn settings(&self) -> Settings {
        self.state.settings.unwrap_or_default()
    }

    fn propose_draft(&mut self, leader: &mut Leader<'_>) {
        if !self.draft.answers.is_empty() || !self.draft.changes.groups.is_empty() {
            let payload = std::mem::take(&mut self.draft.payload).finish();
            self.propose(Payload { filter: self.draft.filter.clone(), ..payload }, leader);
        }
    }

    fn propose(&mut self, payload: Payload, leader: &mut Leader<'_>) {
        let Draft { changes, answers, .. } = std::mem::take(&mut self.draft);
        self.pending.push(leader.propose(&changes.encode_to_vec(), payload), answers);
    }

    fn store_offset(
        &mut self,
        StoredOffset { consumer, offset }: StoredOffset,
    ) -> Result<(), Error> {
        if self.state.offsets.len() >= MOST_NAMES && !self.state.offsets.contains_key(&consumer) {
            return Err(Error::OverLimit(format!("a stream stores at most {MOST_NAMES} offsets")));
        }
        self.draft.changes.offsets.insert(consumer, offset);
        Ok(())
    }

    fn publish(&mut self, batch: Batch, reply: Reply<Result<(), Error>>, leader: &mut Leader<'_>) {
        let Batch { chunk, publisher, ids, follows } = batch;
        let (mut payload, mut highest) = (chunk.into(), None);
        if !publisher.is_empty() {
            highest = self.sequences.get(&publisher).copied();
            if highest.is_none() && self.sequences.len() >= MOST_NAMES {
                let cause = format!("a stream has at most {MOST_NAMES} named publishers");
                return reply.send(Err(Error::OverLimit(cause)));
            }
            if highest < follows {
                return reply.send(Err(behind_a_failure()));
            }
            payload = without_duplicates(payload, &ids, &mut highest);
        }
        // Some clients judge a chunk by its first entry, so a sub-batch shares none.
        let is_sub_batch = payload.data.first().is_some_and(|&byte| byte >= 0x80);
        let stands_alone = is_sub_batch || payload.data.len() > LARGEST_MERGED_BATCH;
        let fits =
            self.draft.payload.has_room(payload.entries, payload.data.len(), MERGED_CHUNK_BYTES);
        // Chunks with different filters stay apart, so that each can be skipped.
        let is_alike = self.draft.payload.is_empty() || self.draft.filter == payload.filter;
        if stands_alone || !fits || !is_alike {
            self.propose_draft(leader);
        }
        if let Some(highest) = highest {
            self.sequences.insert(publisher.clone(), highest);
            self.draft.changes.sequences.insert(publisher, highest);
        }
        self.draft.answers.push(Answer::Stored(reply));
        if stands_alone {
            self.propose(payload, leader);
        } else {
            self.draft.payload.push_entries(&payload.data, payload.entries, payload.messages);
            self.draft.filter = payload.filter;
        }
    }

    fn answer(&self, answer: Answer) {
        match answer {
            Answer::Stored(reply) => reply.send(Ok(())),
            Answer::Query(Query { name, is_of_publisher }, reply) => {
                let table =
                    if is_of_publisher { &self.state.sequences } else { &self.state.offsets };
                reply.send(table.get(&name).copied());
            }
        }
    }
}

fn without_duplicates(payload: Payload, ids: &[u64], highest: &mut Option<u64>) -> Payload {
    if ids.first().copied() > *highest && ids.is_sorted_by(|a, b| a < b) {
        *highest = ids.last().copied();
        return payload;
    }
    let mut kept = PayloadBuilder::default();
    for ((entry, messages), &id) in payload.iter().zip(ids) {
        if Some(id) > *highest {
            *highest = Some(id);
            kept.push_entries(entry, 1, messages);
        }
    }
    Payload { filter: payload.filter, ..kept.finish() }
}

impl Machine for StreamMachine {
    type Request = Request;

    fn restore(&mut self, state: Bytes) -> Result<(), Damage> {
        self.state = State::decode(state)?;
        self.note_last_chunk(self.state.last_chunk);
        Ok(())
    }

    fn snapshot(&self) -> Bytes {
        self.state.encode_to_vec().into()
    }

    fn apply(&mut self, record: &Record, _: Millis) -> Result<(), Damage> {
        let State { settings, sequences, offsets, groups, .. } =
            State::decode(&record.command[..])?;
        self.state.settings = settings.or(self.state.settings);
        self.state.sequences.extend(sequences);
        self.state.offsets.extend(offsets);
        for (name, group) in groups {
            if group.members.is_empty() {
                self.state.groups.remove(&name);
            } else {
                self.state.groups.insert(name, group);
            }
        }
        if record.payload.messages > 0 {
            self.note_last_chunk(Some(record.first_offset));
        }
        for answer in self.pending.pop(record.index).into_iter().flatten() {
            self.answer(answer);
        }
        Ok(())
    }

    fn lead(&mut self, now: Millis) {
        self.groups = Groups::lead(&self.state.groups, self.here, now);
        self.sequences.clone_from(&self.state.sequences);
    }

    fn step_down(&mut self, cause: &LogError) {
        self.sequences.clear();
        for caller in std::mem::take(&mut self.groups).into_callers() {
            caller.fail(cause.clone());
        }
        let unproposed = std::mem::take(&mut self.draft).answers;
        for answer in self.pending.take_all().flatten().chain(unproposed) {
            match answer {
                Answer::Stored(reply) => reply.fail(cause.clone()),
                Answer::Query(_, reply) => reply.fail(cause.clone()),
            }
        }
    }

    fn request(&mut self, request: Request, leader: &mut Leader<'_>) {
        match request {
            Request::Write(Write { term, .. }, reply) if term != leader.term() => {
                reply.fail(LogError::NotLeader { leader: None });
            }
            Request::Write(Write { batch: Some(batch), .. }, reply) => {
                self.publish(batch, reply, leader)
            }
            Request::Write(Write { offset, .. }, reply) => {
                match offset.map_or(Ok(()), |offset| self.store_offset(offset)) {
                    Ok(()) => self.draft.answers.push(Answer::Stored(reply)),
                    refused => reply.send(refused),
                }
            }
            Request::Query(query, reply) => {
                let unapplied = Some(&mut self.draft.answers).filter(|answers| !answers.is_empty());
                match unapplied.or(self.pending.last_mut()) {
                    Some(answers) => answers.push(Answer::Query(query, reply)),
                    None => self.answer(Answer::Query(query, reply)),
                }
            }
            Request::Describe(reply) => reply.send(Description {
                settings: self.settings(),
                term: leader.term(),
                leader: leader.node(),
                followers: leader.followers(),
                first_offset: leader.view().offsets().start,
                last_chunk: self.state.last_chunk,
                next_offset: leader.view().offsets().end,
            }),
            Request::Inspect { has_store, reply } => {
                reply.send(Inspection::new(
                    leader,
                    self.settings(),
                    &self.state.offsets,
                    has_store,
                ));
            }
            Request::Attend(attend, caller) => self.groups.attend(attend, caller, leader.now()),
            Request::Review(group) => self.groups.review_group(&group, leader.now()),
            Request::Retain(Retention { max_age, max_bytes }, reply) => {
                self.draft.changes.settings =
                    Some(Settings { max_age, max_bytes, ..self.settings() });
                self.draft.answers.push(Answer::Stored(reply));
            }
        }
    }

    fn refuse(request: Request, cause: LogError) {
        match request {
            Request::Write(_, reply) | Request::Retain(_, reply) | Request::Attend(_, reply) => {
                reply.fail(cause)
            }
            Request::Review(_) => {}
            Request::Query(_, reply) => reply.fail(cause),
            Request::Describe(reply) => reply.fail(cause),
            Request::Inspect { reply, .. } => reply.fail(cause),
        }
    }

    fn is_read(request: &Request) -> bool {
        matches!(request, Request::Query(..) | Request::Describe(_) | Request::Inspect { .. })
    }

    fn poll(&mut self, leader: &mut Leader<'_>) {
        self.groups.review(leader.now());
        self.draft_groups();
        if !leader.is_syncing() {
            self.propose_draft(leader);
        }
    }

    fn deadline(&self) -> Option<Millis> {
        self.groups.deadline()
    }

    fn retention(&self) -> Retention {
        self.settings().retention()
    }

    fn segment_bytes(&self) -> u64 {
        self.settings()
            .segment_bytes
            .map_or(SEGMENT_BYTES, |bytes| bytes.clamp(SMALLEST_SEGMENT, SEGMENT_BYTES))
    }

    fn rest(&mut self) {
        self.pending.shrink();
    }
}
