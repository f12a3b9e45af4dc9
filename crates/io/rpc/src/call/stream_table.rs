//! The flow-control state and the unread messages of one connection's streaming calls.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use super::send_queue::CallId;
use crate::frame::invalid;
use crate::proto::CallError;

/// For all of a connection's streaming calls. Past this, the call that holds the most is ended.
const MAX_UNREAD_BYTES: usize = 256 << 20;
/// What a message takes from a window beside its length, so that empty messages are bounded too.
/// Both ends must agree on it.
const MESSAGE_OVERHEAD: usize = 64;

#[derive(Default)]
pub(super) struct StreamTable {
    streams: BTreeMap<CallId, StreamState>,
    unread_bytes: usize,
}

#[derive(Default)]
struct StreamState {
    window: usize,
    /// What this end may still send. The message that uses up a window takes it below zero.
    send_credit: i64,
    /// The same for the other end, as far as this end has granted it.
    receive_credit: i64,
    /// Read, and not yet granted again.
    consumed: usize,
    unread: VecDeque<Bytes>,
    unread_bytes: usize,
    /// What the reader gets after the last message. Once it is set, no more are taken in.
    inbound_end: Option<Result<(), CallError>>,
    /// Set when the call has ended.
    send_error: Option<CallError>,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

/// A message that has been read.
pub(super) struct Consumed {
    pub body: Bytes,
    /// The credit to grant to the other end now, if any.
    pub grant: Option<u64>,
}

impl StreamState {
    fn wake(&mut self) {
        [self.reader.take(), self.writer.take()].into_iter().flatten().for_each(Waker::wake);
    }
}

impl StreamTable {
    /// Returns false if the id is in use.
    pub(super) fn open(&mut self, call: CallId, window: u32) -> bool {
        // With an empty window nothing could ever be sent.
        let window = window.max(1);
        let stream = StreamState {
            window: window as usize,
            send_credit: window.into(),
            receive_credit: window.into(),
            ..StreamState::default()
        };
        let is_free = !self.streams.contains_key(&call);
        self.streams.entry(call).or_insert(stream);
        is_free
    }

    pub(super) fn remove(&mut self, call: CallId) {
        self.discard_unread(call);
        self.streams.remove(&call);
    }

    /// Messages for a call that has ended here are dropped: they were already on their way.
    pub(super) fn push_message(&mut self, call: CallId, body: Bytes) -> io::Result<()> {
        let Some(stream) = self.streams.get_mut(&call).filter(|s| s.inbound_end.is_none()) else {
            return Ok(());
        };
        if stream.receive_credit <= 0 {
            return Err(invalid("a streaming call has overrun its window"));
        }
        let cost = body.len() + MESSAGE_OVERHEAD;
        stream.receive_credit -= cost as i64;
        stream.unread_bytes += cost;
        self.unread_bytes += cost;
        stream.unread.push_back(body);
        stream.reader.take().into_iter().for_each(Waker::wake);
        Ok(())
    }

    /// If too much is unread, ends the call that holds the most, and returns it with the reason.
    pub(super) fn evict(&mut self) -> Option<(CallId, CallError)> {
        if self.unread_bytes <= MAX_UNREAD_BYTES {
            return None;
        }
        let (&call, _) = self.streams.iter().max_by_key(|(_, stream)| stream.unread_bytes)?;
        let error = CallError::interrupted("the call was ended: it left too many messages unread");
        self.stop_reading(call, error.clone());
        self.end(call, Err(error.clone()));
        Some((call, error))
    }

    pub(super) fn add_send_credit(&mut self, call: CallId, bytes: u64) {
        if let Some(stream) = self.streams.get_mut(&call) {
            stream.send_credit = stream.send_credit.saturating_add_unsigned(bytes);
            stream.writer.take().into_iter().for_each(Waker::wake);
        }
    }

    /// The other end has sent its last message.
    pub(super) fn end_inbound(&mut self, call: CallId) {
        if let Some(stream) = self.streams.get_mut(&call) {
            stream.inbound_end.get_or_insert(Ok(()));
            stream.wake();
        }
    }

    /// Ends both directions. Messages that have arrived can still be read. Returns false if the
    /// call had already ended.
    pub(super) fn end(&mut self, call: CallId, outcome: Result<(), CallError>) -> bool {
        let Some(stream) = self.streams.get_mut(&call).filter(|s| s.send_error.is_none()) else {
            return false;
        };
        let ended = || CallError::interrupted("the call has ended");
        stream.send_error = Some(outcome.clone().err().unwrap_or_else(ended));
        stream.inbound_end.get_or_insert(outcome);
        stream.wake();
        true
    }

    pub(super) fn end_all(&mut self, error: &CallError) {
        for call in self.streams.keys().copied().collect::<Vec<_>>() {
            self.end(call, Err(error.clone()));
        }
    }

    /// Drops the messages that are unread and those that come later. A reader gets `error`.
    pub(super) fn stop_reading(&mut self, call: CallId, error: CallError) {
        self.discard_unread(call);
        if let Some(stream) = self.streams.get_mut(&call) {
            stream.inbound_end = Some(Err(error));
            stream.wake();
        }
    }

    fn discard_unread(&mut self, call: CallId) {
        if let Some(stream) = self.streams.get_mut(&call) {
            self.unread_bytes -= std::mem::take(&mut stream.unread_bytes);
            stream.unread = VecDeque::new();
        }
    }

    fn stream(&mut self, call: CallId) -> &mut StreamState {
        self.streams.get_mut(&call).expect("a stream is in the table while it has a handle")
    }

    /// Gives None after the last message.
    pub(super) fn poll_message(
        &mut self,
        call: CallId,
        context: &Context<'_>,
    ) -> Poll<Result<Option<Consumed>, CallError>> {
        let stream = self.stream(call);
        let Some(body) = stream.unread.pop_front() else {
            if let Some(end) = &stream.inbound_end {
                return Poll::Ready(end.clone().map(|()| None));
            }
            stream.reader = Some(context.waker().clone());
            return Poll::Pending;
        };
        let cost = body.len() + MESSAGE_OVERHEAD;
        stream.unread_bytes -= cost;
        stream.consumed += cost;
        // Granting half a window at a time keeps the sender busy with few updates.
        let mut grant = None;
        if 2 * stream.consumed >= stream.window && stream.inbound_end.is_none() {
            stream.receive_credit += stream.consumed as i64;
            grant = Some(std::mem::take(&mut stream.consumed) as u64);
        }
        self.unread_bytes -= cost;
        Poll::Ready(Ok(Some(Consumed { body, grant })))
    }

    /// Ready when a message may be sent.
    pub(super) fn poll_send_credit(
        &mut self,
        call: CallId,
        context: &Context<'_>,
    ) -> Poll<Result<(), CallError>> {
        let stream = self.stream(call);
        if let Some(error) = &stream.send_error {
            return Poll::Ready(Err(error.clone()));
        }
        if stream.send_credit > 0 {
            return Poll::Ready(Ok(()));
        }
        stream.writer = Some(context.waker().clone());
        Poll::Pending
    }

    pub(super) fn spend_send_credit(&mut self, call: CallId, length: usize) {
        self.stream(call).send_credit -= (length + MESSAGE_OVERHEAD) as i64;
    }
}
