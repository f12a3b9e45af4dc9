//! The frames of all calls that wait for one connection.
//!
//! Each call's frames keep their order, and calls take turns. Small and large messages have
//! separate budgets and separate turns, so no amount of large ones delays a small one by more than
//! one write.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::io;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use foldhash::HashMap;
use parking_lot::Mutex;
use prost::Message;
use tokio::io::AsyncWrite;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::fragments::{FRAGMENT_BYTES, LARGE_MESSAGE_BUDGET, large_message_charge};
use crate::frame::{self, MAX_MESSAGE_BYTES, WRITE_BATCH_BYTES};
use crate::proto::{CallError, CallErrorKind, FragmentHeader, FrameKind};

const MAX_SMALL_MESSAGE_BYTES: usize = 16 << 10;
const SMALL_MESSAGE_BUDGET: usize = 16 << 20;
/// Signals cannot wait for room. Each call has only a few, so this many mean that the other side
/// is not reading, and the connection is closed.
const MAX_SIGNAL_BYTES: usize = 64 << 20;
/// The memory that a waiting frame takes beside its body.
const FRAME_OVERHEAD: usize = 128;
const MAX_CAUSE_BYTES: usize = 4096;

pub(super) type CallId = u64;

/// Room in the queue for one message.
pub(super) struct Reservation {
    /// The longest body that it covers.
    pub length: usize,
    permit: OwnedSemaphorePermit,
}

pub(super) struct SendQueue {
    turns: Mutex<Turns>,
    arrived: Notify,
    small_budget: Arc<Semaphore>,
    large_budget: Arc<Semaphore>,
}

#[derive(Default)]
struct Turns {
    /// Each call's next frame is in one of these two, by its size.
    small: VecDeque<QueuedFrame>,
    large: VecDeque<QueuedFrame>,
    /// For each call that has a next frame, the frames after it. Never iterated over.
    followers: HashMap<CallId, VecDeque<QueuedFrame>>,
    signal_bytes: usize,
    is_closed: bool,
}

struct QueuedFrame {
    call: CallId,
    kind: FrameKind,
    /// What is left of it.
    body: Bytes,
    /// Its first fragment has been written.
    is_begun: bool,
    /// None for a signal.
    permit: Option<OwnedSemaphorePermit>,
}

impl Default for SendQueue {
    fn default() -> Self {
        Self {
            turns: Mutex::default(),
            arrived: Notify::new(),
            small_budget: Arc::new(Semaphore::new(SMALL_MESSAGE_BUDGET)),
            large_budget: Arc::new(Semaphore::new(LARGE_MESSAGE_BUDGET)),
        }
    }
}

impl SendQueue {
    /// The budget that a body of this length takes from, and how much.
    fn charge(&self, length: usize) -> (Arc<Semaphore>, u32) {
        if length <= MAX_SMALL_MESSAGE_BYTES {
            (self.small_budget.clone(), (length + FRAME_OVERHEAD) as u32)
        } else {
            (self.large_budget.clone(), large_message_charge(length) as u32)
        }
    }

    /// Waits, first come first served, until there is room for a body of this length.
    pub(super) async fn reserve(&self, length: usize) -> Result<Reservation, CallError> {
        if length > MAX_MESSAGE_BYTES {
            let cause = format!("a message of {length} bytes is too large to send to another node");
            return Err(CallError::new(CallErrorKind::BadMessage, cause));
        }
        if let Some(reservation) = self.try_reserve(length) {
            return Ok(reservation);
        }
        let (budget, charge) = self.charge(length);
        let permit = budget.acquire_many_owned(charge).await.map_err(|_| CallError::not_sent())?;
        Ok(Reservation { length, permit })
    }

    pub(super) fn try_reserve(&self, length: usize) -> Option<Reservation> {
        let (budget, charge) = self.charge(length);
        let permit = budget.try_acquire_many_owned(charge).ok()?;
        (length <= MAX_MESSAGE_BYTES).then_some(Reservation { length, permit })
    }

    /// Once queued, a message is always sent whole, unless the connection ends.
    pub(super) fn push(&self, call: CallId, kind: FrameKind, body: Bytes, room: Reservation) {
        assert!(body.len() <= room.length, "a message is larger than its reservation");
        self.enqueue(QueuedFrame { call, kind, body, is_begun: false, permit: Some(room.permit) });
    }

    /// Queues a small frame that steers a call and carries none of its data.
    pub(super) fn push_signal(&self, call: CallId, kind: FrameKind, body: &impl Message) {
        let body = body.encode_to_vec().into();
        self.enqueue(QueuedFrame { call, kind, body, is_begun: false, permit: None });
    }

    pub(super) fn push_error(&self, call: CallId, mut error: CallError) {
        error.cause.truncate(error.cause.floor_char_boundary(MAX_CAUSE_BYTES));
        self.push_signal(call, FrameKind::Error, &error);
    }

    fn enqueue(&self, frame: QueuedFrame) {
        let mut turns = self.turns.lock();
        if turns.is_closed {
            return;
        }
        turns.signal_bytes += frame.signal_bytes();
        match turns.followers.entry(frame.call) {
            Entry::Occupied(mut followers) => followers.get_mut().push_back(frame),
            Entry::Vacant(followers) => {
                followers.insert(VecDeque::new());
                turns.schedule(frame);
            }
        }
        drop(turns);
        self.arrived.notify_one();
    }

    /// Whether the signals that wait have passed their bound.
    pub(super) fn is_overrun(&self) -> bool {
        self.turns.lock().signal_bytes > MAX_SIGNAL_BYTES
    }

    /// Drops what waits, and fails every reservation from now on.
    pub(super) fn close(&self) {
        self.small_budget.close();
        self.large_budget.close();
        *self.turns.lock() = Turns { is_closed: true, ..Turns::default() };
    }

    /// Runs until the connection fails.
    pub(super) async fn write_to(&self, writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        let fill = |buffer: &mut Vec<u8>| {
            self.fill(buffer, WRITE_BATCH_BYTES / 2, |turns| turns.small.pop_front());
            self.fill(buffer, WRITE_BATCH_BYTES, |turns| turns.large.pop_front());
        };
        frame::write_batches(writer, &self.arrived, fill).await
    }

    /// Adds the frames that `next` gives until the buffer has `length` bytes. The lock is not held
    /// while a body is copied.
    fn fill(
        &self,
        buffer: &mut Vec<u8>,
        length: usize,
        next: impl Fn(&mut Turns) -> Option<QueuedFrame>,
    ) {
        while buffer.len() < length {
            let Some(mut frame) = next(&mut self.turns.lock()) else { return };
            let signal_bytes = frame.signal_bytes();
            let is_complete = frame.put_next_part(buffer);
            let mut turns = self.turns.lock();
            if turns.is_closed {
                return;
            }
            if is_complete {
                turns.signal_bytes -= signal_bytes;
                turns.schedule_follower(frame.call);
            } else {
                turns.large.push_back(frame);
            }
        }
    }
}

impl Turns {
    fn schedule(&mut self, frame: QueuedFrame) {
        if frame.body.len() <= MAX_SMALL_MESSAGE_BYTES {
            self.small.push_back(frame);
        } else {
            self.large.push_back(frame);
        }
    }

    fn schedule_follower(&mut self, call: CallId) {
        let Entry::Occupied(mut followers) = self.followers.entry(call) else { return };
        match followers.get_mut().pop_front() {
            Some(frame) => self.schedule(frame),
            None => _ = followers.remove(),
        }
    }
}

impl QueuedFrame {
    fn signal_bytes(&self) -> usize {
        if self.permit.is_none() { FRAME_OVERHEAD + self.body.len() } else { 0 }
    }

    /// Writes the whole frame, or its next fragment. Returns whether nothing is left.
    fn put_next_part(&mut self, buffer: &mut Vec<u8>) -> bool {
        let mut put = |kind: FrameKind, body: &[u8]| {
            frame::put(buffer, kind as u8, self.call, |buffer| buffer.put_slice(body));
        };
        if !self.is_begun {
            if self.body.len() <= FRAGMENT_BYTES {
                put(self.kind, &self.body);
                return true;
            }
            let header = FragmentHeader { kind: self.kind.into(), length: self.body.len() as u64 };
            put(FrameKind::FragmentHeader, &header.encode_to_vec());
            self.is_begun = true;
        }
        put(FrameKind::Fragment, &self.body.split_to(self.body.len().min(FRAGMENT_BYTES)));
        self.body.is_empty()
    }
}
