//! The two halves that each end of a streaming call holds.

use std::future::poll_fn;
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;

use super::send_queue::{CallId, SendQueue};
use super::stream_table::{Consumed, StreamTable};
use crate::proto::{CallError, FrameKind, WindowUpdate};

/// What the calls at one end of a connection share.
#[derive(Default)]
pub(super) struct Multiplexer {
    pub queue: SendQueue,
    pub streams: Mutex<StreamTable>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Caller,
    Callee,
}

/// Keeps a streaming call in the table until both of its halves are dropped.
pub(super) struct StreamHandle {
    pub multiplexer: Arc<Multiplexer>,
    pub call: CallId,
    pub side: Side,
}

impl StreamHandle {
    pub(super) fn split<S, R>(self) -> (StreamSender<S>, StreamReceiver<R>) {
        let handle = Arc::new(self);
        (
            StreamSender { handle: handle.clone(), message: PhantomData },
            StreamReceiver { handle, message: PhantomData },
        )
    }
}

impl Drop for StreamHandle {
    fn drop(&mut self) {
        self.multiplexer.streams.lock().remove(self.call);
    }
}

/// Sends one end's messages, which arrive in order. If one is lost, so are all after it.
pub struct StreamSender<T> {
    handle: Arc<StreamHandle>,
    message: PhantomData<fn(T)>,
}

impl<T: Message> StreamSender<T> {
    /// Waits until the other end's window has room, and queues the message. If this fails or is
    /// dropped, the message was not sent.
    pub async fn send(&mut self, message: &T) -> Result<(), CallError> {
        let StreamHandle { multiplexer, call, .. } = &*self.handle;
        poll_fn(|context| multiplexer.streams.lock().poll_send_credit(*call, context)).await?;
        let length = message.encoded_len();
        let room = multiplexer.queue.reserve(length).await?;
        multiplexer.streams.lock().spend_send_credit(*call, length);
        multiplexer.queue.push(*call, FrameKind::Message, message.encode_to_vec().into(), room);
        Ok(())
    }

    /// Tells the callee that the caller has no more messages. The callee's own messages end when
    /// its handler returns, so there this does nothing.
    pub fn finish(self) {
        let StreamHandle { multiplexer, call, side } = &*self.handle;
        if *side == Side::Caller {
            multiplexer.queue.push_signal(*call, FrameKind::End, &());
        }
    }
}

/// Receives the other end's messages. Dropping the caller's receiver cancels the call.
pub struct StreamReceiver<T> {
    handle: Arc<StreamHandle>,
    message: PhantomData<fn() -> T>,
}

impl<T: Message + Default> StreamReceiver<T> {
    /// Returns None after the last message. If the future is dropped, no message is lost.
    pub async fn receive(&mut self) -> Result<Option<T>, CallError> {
        // A busy stream would otherwise never let its thread run another task.
        tokio::task::consume_budget().await;
        let StreamHandle { multiplexer, call, .. } = &*self.handle;
        let next = poll_fn(|context| multiplexer.streams.lock().poll_message(*call, context));
        let Some(Consumed { body, grant }) = next.await? else { return Ok(None) };
        if let Some(bytes) = grant {
            multiplexer.queue.push_signal(*call, FrameKind::WindowUpdate, &WindowUpdate { bytes });
        }
        T::decode(body).map(Some).map_err(CallError::unreadable)
    }
}

impl<T> Drop for StreamReceiver<T> {
    fn drop(&mut self) {
        let StreamHandle { multiplexer, call, side } = &*self.handle;
        let mut streams = multiplexer.streams.lock();
        streams.stop_reading(*call, CallError::cancelled());
        if *side == Side::Caller && streams.end(*call, Err(CallError::cancelled())) {
            multiplexer.queue.push_signal(*call, FrameKind::Cancel, &());
        }
    }
}
