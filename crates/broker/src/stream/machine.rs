//! A stream's state, which is small: its settings, publishers' sequences, and consumers' offsets
//! and groups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use fairtail_log::{Damage, Millis, Payload, PayloadBuilder, Record};
use fairtail_raft::{Capture, EncodedState, Error as LogError, Leader, Machine, Pending, Reply};
use fairtail_tier::Retention;
use prost::Message;

use super::calls::{Batch, Description, Query, StoredOffset, Write};
use super::groups::{Caller, Group, GroupHeartbeat, Groups, Member};
use super::names::{MAX_NAMES, NameTable, Usage};
use super::writer::behind_a_failure;
use super::{Evictions, Inspection, Settings};
use crate::registry::Log;
use crate::{Broker, Error};

/// Small batches are copied together into chunks of up to this size. A larger one is a chunk of
/// its own, and is not copied.
const MERGED_CHUNK_BYTES: usize = 64 * 1024;
const MAX_MERGED_BATCH_BYTES: usize = 8 * 1024;
/// Bounds the seals, and so the uploads, that a flood of stored offsets causes.
const OVERHEAD_CHECK_INTERVAL: Millis = 1000;
const MAX_EARLIER_SETTINGS: usize = 32;
const EVICTION_WARNING_INTERVAL: Millis = 60_000;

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
    /// Set in a command that counts toward the next three fields. One from before they existed
    /// must not: some replicas replay it, and others have it in a snapshot that lacks them.
    #[prost(bool, tag = "6")]
    marks_use: bool,
    /// Only a snapshot has these three.
    #[prost(message, optional, tag = "7")]
    sequence_usage: Option<Usage>,
    #[prost(message, optional, tag = "8")]
    offset_usage: Option<Usage>,
    /// Oldest first.
    #[prost(message, repeated, tag = "9")]
    earlier_settings: Vec<Settings>,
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
    GroupHeartbeat(GroupHeartbeat, Caller),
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
    /// Without the two tables.
    state: State,
    sequences: NameTable,
    offsets: NameTable,
    /// The sequences that the leader has proposed, and not yet applied.
    proposed: BTreeMap<String, u64>,
    is_leader: bool,
    next_eviction_warning: Millis,
    overhead_check_at: Option<Millis>,
    draft: Draft,
    pending: Pending<Vec<Answer>>,
}

impl StreamMachine {
    pub(crate) fn new(broker: &Broker, log: Arc<Log>) -> Self {
        Self {
            log,
            here: broker.as_member(),
            groups: Groups::default(),
            state: State::default(),
            sequences: NameTable::default(),
            offsets: NameTable::default(),
            proposed: BTreeMap::new(),
            is_leader: false,
            next_eviction_warning: 0,
            overhead_check_at: None,
            draft: Draft::default(),
            pending: Pending::default(),
        }
    }

    pub(crate) fn evictions(&self) -> Evictions {
        Evictions { publishers: self.sequences.evicted(), offsets: self.offsets.evicted() }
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
        let Draft { mut changes, answers, .. } = std::mem::take(&mut self.draft);
        changes.marks_use = changes != State::default();
        self.pending.push(leader.propose(&changes.encode_to_vec(), payload), answers);
    }

    fn evict_excess_names(&mut self, now: Millis) {
        let tables = [("publisher", &mut self.sequences), ("stored offset", &mut self.offsets)];
        for (kind, table) in tables {
            if let Some(name) = table.evict_excess()
                && self.is_leader
                && self.next_eviction_warning <= now
            {
                self.next_eviction_warning = now + EVICTION_WARNING_INTERVAL;
                let (log, evicted) = (self.log.id, table.evicted());
                tracing::warn!(
                    %log, kind, ?name, evicted,
                    "a stream has {MAX_NAMES} names, and forgets the least recently used"
                );
            }
        }
    }

    fn publish(&mut self, batch: Batch, reply: Reply<Result<(), Error>>, leader: &mut Leader<'_>) {
        let Batch { chunk, publisher, ids, follows } = batch;
        let (mut payload, mut highest) = (chunk.into(), None);
        if !publisher.is_empty() {
            highest = self.proposed.get(&publisher).copied().or(self.sequences.get(&publisher));
            if highest < follows {
                return reply.send(Err(behind_a_failure()));
            }
            payload = without_duplicates(payload, &ids, &mut highest);
        }
        // Some clients judge a chunk by its first entry, so a sub-batch shares none.
        let is_sub_batch = payload.data.first().is_some_and(|&byte| byte >= 0x80);
        let stands_alone = is_sub_batch || payload.data.len() > MAX_MERGED_BATCH_BYTES;
        let fits =
            self.draft.payload.has_room(payload.entries, payload.data.len(), MERGED_CHUNK_BYTES);
        // Chunks with different filters stay apart, so that each can be skipped.
        let is_alike = self.draft.payload.is_empty() || self.draft.filter == payload.filter;
        if stands_alone || !fits || !is_alike {
            self.propose_draft(leader);
        }
        if let Some(highest) = highest {
            self.proposed.insert(publisher.clone(), highest);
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
                let table = if is_of_publisher { &self.sequences } else { &self.offsets };
                reply.send(table.get(&name));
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

/// A snapshot with its two tables indexed.
pub(crate) struct Decoded {
    state: State,
    sequences: NameTable,
    offsets: NameTable,
}

impl Machine for StreamMachine {
    type Request = Request;
    type State = Decoded;

    fn decode(bytes: Bytes) -> Result<Decoded, Damage> {
        let mut state = State::decode(bytes)?;
        let sequences = NameTable::restore(
            std::mem::take(&mut state.sequences),
            state.sequence_usage.take().unwrap_or_default(),
        );
        let offsets = NameTable::restore(
            std::mem::take(&mut state.offsets),
            state.offset_usage.take().unwrap_or_default(),
        );
        Ok(Decoded { state, sequences, offsets })
    }

    fn restore(&mut self, mut decoded: Decoded) -> Decoded {
        std::mem::swap(&mut self.state, &mut decoded.state);
        std::mem::swap(&mut self.sequences, &mut decoded.sequences);
        std::mem::swap(&mut self.offsets, &mut decoded.offsets);
        self.note_last_chunk(self.state.last_chunk);
        decoded
    }

    fn capture(&mut self) -> Capture {
        let ((sequences, sequence_usage), (offsets, offset_usage)) =
            (self.sequences.snapshot(), self.offsets.snapshot());
        let (sequence_usage, offset_usage) = (Some(sequence_usage), Some(offset_usage));
        let state =
            State { sequences, offsets, sequence_usage, offset_usage, ..self.state.clone() };
        Capture::new(move || EncodedState { bytes: state.encode_to_vec().into(), needed: None })
    }

    fn apply(&mut self, record: &Record, now: Millis) -> Result<(), Damage> {
        let State { settings, sequences, offsets, groups, marks_use, .. } =
            State::decode(&record.command[..])?;
        if let Some(before) = settings.and_then(|new| self.state.settings.replace(new))
            && marks_use
        {
            let earlier = &mut self.state.earlier_settings;
            earlier.retain(|known| *known != before);
            earlier.push(before);
            earlier.drain(..earlier.len().saturating_sub(MAX_EARLIER_SETTINGS));
        }
        let written_at = if marks_use { record.index } else { 0 };
        for (name, sequence) in sequences {
            self.sequences.set(&name, sequence, written_at);
            if self.proposed.get(&name) == Some(&sequence) {
                self.proposed.remove(&name);
            }
        }
        for (name, offset) in offsets {
            self.offsets.set(&name, offset, written_at);
        }
        if marks_use {
            self.evict_excess_names(now);
        }
        if self.is_leader && (marks_use || record.payload.messages == 0) {
            self.overhead_check_at.get_or_insert(now + OVERHEAD_CHECK_INTERVAL);
        }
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
        self.is_leader = true;
    }

    fn step_down(&mut self, cause: &LogError) {
        self.proposed.clear();
        (self.is_leader, self.overhead_check_at) = (false, None);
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
                if let Some(StoredOffset { consumer, offset }) = offset {
                    self.draft.changes.offsets.insert(consumer, offset);
                }
                self.draft.answers.push(Answer::Stored(reply));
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
                earlier_settings: self.state.earlier_settings.clone(),
            }),
            Request::Inspect { has_store, reply } => {
                reply.send(Inspection::new(
                    leader,
                    self.settings(),
                    &self.offsets,
                    self.evictions(),
                    has_store,
                ));
            }
            Request::GroupHeartbeat(attend, caller) => {
                self.groups.attend(attend, caller, leader.now())
            }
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
            Request::Write(_, reply)
            | Request::Retain(_, reply)
            | Request::GroupHeartbeat(_, reply) => reply.fail(cause),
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
        if self.overhead_check_at.take_if(|at| *at <= leader.now()).is_some() {
            leader.seal_if_mostly_overhead();
        }
        self.groups.review(leader.now());
        self.draft_groups();
        if !leader.is_syncing() {
            self.propose_draft(leader);
        }
    }

    fn deadline(&self) -> Option<Millis> {
        self.groups.deadline().into_iter().chain(self.overhead_check_at).min()
    }

    fn retention(&self) -> Retention {
        self.settings().retention()
    }

    fn segment_bytes(&self) -> u64 {
        self.settings().effective_segment_bytes()
    }

    fn rest(&mut self) {
        self.pending.shrink();
    }
}
