//! The simplest machine that shows what a log has applied.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use fairtail_log::{Damage, Millis, PayloadBuilder, Record};
use fairtail_machine::{
    Capture, Effect, Effects, EncodedState, Failure, Leader, Machine, NodeId, Offsets, Pending,
    ReplicaError, Reply, RequestId, Retention,
};
use fairtail_raft::Driver;
use parking_lot::Mutex;

/// Added to an offset that has been acknowledged, it asks for the log's end, which must be past it.
pub(crate) const READ: u64 = 1 << 62;

/// The offset that each message was acknowledged at, or why it was not.
pub(crate) type Outcomes = Arc<Mutex<Vec<(u64, Result<u64, ReplicaError>)>>>;

pub(crate) fn collect_replies(driver: &mut Driver<TestMachine>, outcomes: &Outcomes) {
    for (_, effect) in driver.drain_effects() {
        let Effect::Reply(RequestId(message), reply) = effect else { continue };
        let outcome = reply.map(Reply::into_response).map_err(|failure| match failure {
            Failure::Replica(error) => error,
            Failure::Final(error) => panic!("the test machine refuses nothing: {error}"),
        });
        outcomes.lock().push((message, outcome));
    }
}

/// What the replicas have done, in order.
pub(crate) type Journal = Arc<Mutex<Vec<Event>>>;

pub(crate) enum Event {
    Applied { offset: u64, message: u64, state: u64 },
    Served { term: u64, node: NodeId },
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Shape {
    pub retention: Retention,
    /// Like a queue, it needs only its newest messages and a few old ones.
    pub is_queue: bool,
    pub segment_bytes: u64,
    pub message_bytes: usize,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            retention: Retention::default(),
            is_queue: false,
            segment_bytes: 4000,
            message_bytes: 320,
        }
    }
}

/// Its state is a hash of every message, in order.
pub(crate) struct TestMachine {
    hash: u64,
    messages: u64,
    pub restores: u32,
    pub events: u32,
    shape: Shape,
    pending: Pending<RequestId>,
    effects: Effects<u64, Infallible>,
    journal: Journal,
}

impl TestMachine {
    pub(crate) const FIRST_STATE: Bytes = Bytes::from_static(&[0; 16]);

    pub(crate) fn new(shape: Shape, journal: Journal) -> Self {
        Self {
            hash: 0,
            messages: 0,
            restores: 0,
            events: 0,
            shape,
            pending: Pending::default(),
            effects: Effects::default(),
            journal,
        }
    }

    pub(crate) fn snapshot(&self) -> Bytes {
        [self.hash.to_be_bytes(), self.messages.to_be_bytes()].concat().into()
    }

    pub(crate) fn needed(&self) -> Option<Offsets> {
        self.shape.is_queue.then(|| (0..self.messages).filter(|&n| self.is_needed(n)).collect())
    }

    fn is_needed(&self, offset: u64) -> bool {
        // Now and then its consumers catch up, and keep up for a while.
        let caught_up_at = self.messages.min(self.messages / 200 * 200 + 100).saturating_sub(2);
        !self.shape.is_queue
            || offset % 70 == 30
            || (offset + 20 >= self.messages && offset >= caught_up_at)
    }
}

impl Machine for TestMachine {
    /// The id of a request is its message.
    type Request = u64;
    type Response = u64;
    type Task = Infallible;
    type Event = ();
    /// The hash, and the number of messages.
    type State = (u64, u64);

    fn decode(mut bytes: Bytes) -> Result<Self::State, Damage> {
        Ok((bytes.get_u64(), bytes.get_u64()))
    }

    fn restore(&mut self, (hash, messages): Self::State) -> Self::State {
        self.restores += 1;
        (std::mem::replace(&mut self.hash, hash), std::mem::replace(&mut self.messages, messages))
    }

    fn needs_any(&self, mut offsets: std::ops::Range<u64>) -> bool {
        !self.shape.is_queue || offsets.any(|offset| self.is_needed(offset))
    }

    fn capture(&mut self) -> Capture {
        let state = EncodedState { bytes: self.snapshot(), needed: self.needed() };
        Capture::new(|| state)
    }

    fn apply(&mut self, record: &Record, _: Millis) -> Result<(), Damage> {
        self.hash = self.hash.wrapping_mul(31).wrapping_add(record.payload.checksum.into());
        self.messages += 1;
        let message = record.payload.body(0).and_then(|mut body| body.try_get_u64().ok());
        let (offset, message) = (record.first_offset, message.unwrap_or(0));
        self.journal.lock().push(Event::Applied { offset, message, state: self.hash });
        if let Some(id) = self.pending.pop(record.index) {
            self.effects.reply(id, record.first_offset);
        }
        Ok(())
    }

    fn step_down(&mut self, cause: &ReplicaError) {
        self.pending.take_all().for_each(|id| self.effects.fail(id, cause.clone()));
    }

    fn request(&mut self, id: RequestId, message: u64, leader: &mut dyn Leader) {
        self.journal.lock().push(Event::Served { term: leader.term(), node: leader.node() });
        if message >= READ {
            return self.effects.reply(id, self.messages);
        }
        let mut payload = PayloadBuilder::default();
        payload.push_body(&message.to_be_bytes().repeat(self.shape.message_bytes / 8));
        self.pending.push(leader.propose(&[], payload.finish()), id);
    }

    fn handle(&mut self, (): (), _: &mut dyn Leader) {
        self.events += 1;
    }

    fn effects(&mut self) -> &mut Effects<u64, Infallible> {
        &mut self.effects
    }

    fn needs_read_index(message: &u64) -> bool {
        *message >= READ
    }

    fn retention(&self) -> Retention {
        self.shape.retention
    }

    fn dead_messages(&self) -> u64 {
        self.needed().map_or(0, |needed| self.messages - needed.len())
    }

    fn segment_bytes(&self) -> u64 {
        self.shape.segment_bytes
    }
}
