//! The end of a connection that carries out calls. It ends each call exactly once: with a
//! response, an error, or the end of a stream.

use std::collections::BTreeMap;
use std::io;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_log::LogId;
use parking_lot::Mutex;
use prost::Message;
use tokio::io::{AsyncRead, BufReader};
use tokio::task::AbortHandle;

use super::fragments::Reassembler;
use super::method::{Method, StreamingMethod};
use super::send_queue::{CallId, Reservation};
use super::stream::{Multiplexer, Side, StreamHandle, StreamReceiver, StreamSender};
use crate::frame::{self, Frame, MAX_MESSAGE_BYTES, READ_BUFFER_BYTES, invalid};
use crate::proto::{CallError, CallErrorKind, CallHeader, FrameKind, WindowUpdate};
use crate::transport::Socket;

/// The calls of one connection that may run at once. Further ones are refused.
const MAX_CALLS: usize = 1 << 18;
/// A running call may hold a request and a response of this size without being charged for them.
/// So no amount of large requests keeps out a poll or a delete.
const UNCHARGED_BYTES: usize = 1024;
/// For the larger requests of running calls. Past this, further large requests are refused.
const MAX_REQUEST_BYTES: usize = 256 << 20;
/// How long the room for a response is kept while the response is made again. A long poll may
/// have to wait anew, and must not keep others out meanwhile.
const RESERVATION_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Callee {
    multiplexer: Arc<Multiplexer>,
    running: Mutex<RunningCalls>,
}

#[derive(Default)]
struct RunningCalls {
    by_id: BTreeMap<CallId, RunningCall>,
    request_bytes: usize,
}

struct RunningCall {
    /// None only while the task is being spawned.
    task: Option<AbortHandle>,
    request_bytes: usize,
    is_streaming: bool,
}

/// A call that another node has made.
pub struct IncomingCall {
    callee: Arc<Callee>,
    id: CallId,
    header: CallHeader,
    input: CallInput,
}

enum CallInput {
    Unary(Bytes),
    Streaming(StreamHandle),
}

impl IncomingCall {
    pub fn method(&self) -> u32 {
        self.header.method
    }

    pub fn log(&self) -> LogId {
        LogId(self.header.log)
    }

    pub fn into_unary<M: Method>(self) -> Result<(M::Request, Responder<M>), CallError> {
        match self.input {
            CallInput::Unary(request) if self.header.method == M::ID => {
                let request = M::Request::decode(request).map_err(|error| {
                    let cause = format!("another node cannot read this request: {error}");
                    CallError::new(CallErrorKind::BadMessage, cause)
                })?;
                Ok((request, Responder { callee: self.callee, id: self.id, method: PhantomData }))
            }
            _ => Err(CallError::unknown_method(self.header.method)),
        }
    }

    #[expect(clippy::type_complexity, reason = "the two halves, as for a channel")]
    pub fn into_streaming<M: StreamingMethod>(
        self,
    ) -> Result<(StreamSender<M::Response>, StreamReceiver<M::Request>), CallError> {
        match self.input {
            CallInput::Streaming(handle) if self.header.method == M::ID => Ok(handle.split()),
            _ => Err(CallError::unknown_method(self.header.method)),
        }
    }
}

/// Sends the response to a unary call.
///
/// When either method returns `Ok`, the response is queued, and the caller gets it unless the
/// connection fails. When one is dropped or fails, nothing was sent.
pub struct Responder<M> {
    callee: Arc<Callee>,
    id: CallId,
    method: PhantomData<fn(M)>,
}

impl<M: Method> Responder<M> {
    /// Holds the response until the send queue has room, so it is for responses that are small.
    pub async fn respond(self, response: &M::Response) -> Result<(), CallError> {
        let room = self.callee.multiplexer.queue.reserve(response.encoded_len()).await?;
        self.send(response, room)
    }

    /// Responds with what `make` returns.
    ///
    /// A response's size is not known until it is made. If the send queue has no room for a large
    /// one, it is dropped, and made again once there is room. So calls that wait
    /// hold no memory, and `make` must be safe to repeat.
    pub async fn respond_with<F>(self, mut make: impl FnMut() -> F) -> Result<(), CallError>
    where
        F: Future<Output = Result<M::Response, CallError>>,
    {
        let queue = &self.callee.multiplexer.queue;
        let mut reserved: Option<Reservation> = None;
        loop {
            let length = {
                let mut making = pin!(make());
                let mut made = None;
                if reserved.is_some() {
                    made = tokio::time::timeout(RESERVATION_TIMEOUT, &mut making).await.ok();
                    reserved.take_if(|_| made.is_none());
                }
                let response = match made {
                    Some(made) => made?,
                    None => making.await?,
                };
                let length = response.encoded_len();
                let mut room = reserved.take().filter(|room| length <= room.length);
                if room.is_none() {
                    room = match length {
                        0..=UNCHARGED_BYTES => Some(queue.reserve(length).await?),
                        _ => queue.try_reserve(length),
                    };
                }
                if let Some(room) = room {
                    return self.send(&response, room);
                }
                length
            };
            // The next response may be somewhat larger.
            let margin = (length / 4).min(MAX_MESSAGE_BYTES.saturating_sub(length));
            reserved = Some(queue.reserve(length + margin).await?);
        }
    }

    fn send(&self, response: &M::Response, room: Reservation) -> Result<(), CallError> {
        self.callee.remove(self.id).ok_or_else(CallError::cancelled)?;
        let body = response.encode_to_vec().into();
        self.callee.multiplexer.queue.push(self.id, FrameKind::Response, body, room);
        Ok(())
    }
}

/// Carries out the calls that arrive on `socket`, until it fails. Each runs on a task of its own,
/// which is aborted if the caller cancels or if this ends.
pub(crate) async fn serve<F>(
    socket: Box<dyn Socket>,
    handler: impl Fn(IncomingCall) -> F,
) -> io::Result<()>
where
    F: Future<Output = Result<(), CallError>> + Send + 'static,
{
    let callee = CloseOnDrop(Arc::default());
    let (reader, writer) = tokio::io::split(socket);
    // `try_join` polls each first in turn, so a busy direction does not starve the other.
    tokio::try_join!(callee.0.read(reader, handler), callee.0.multiplexer.queue.write_to(writer))
        .map(drop)
}

struct CloseOnDrop(Arc<Callee>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        let Callee { multiplexer, running } = &*self.0;
        let running = std::mem::take(&mut *running.lock());
        running.by_id.into_values().filter_map(|call| call.task).for_each(|task| task.abort());
        multiplexer.queue.close();
        multiplexer.streams.lock().end_all(&CallError::connection_lost());
    }
}

/// Ends a call with its task, also if the task panics.
struct EndOnDrop {
    callee: Arc<Callee>,
    id: CallId,
    outcome: Option<Result<(), CallError>>,
}

impl EndOnDrop {
    async fn run(mut self, work: impl Future<Output = Result<(), CallError>>) {
        self.outcome = Some(work.await);
    }
}

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        let failed = || Err(CallError::interrupted("the call's task has failed"));
        self.callee.end(self.id, self.outcome.take().unwrap_or_else(failed));
    }
}

impl Callee {
    async fn read<F>(
        self: &Arc<Self>,
        reader: impl AsyncRead + Unpin,
        handler: impl Fn(IncomingCall) -> F,
    ) -> io::Result<()>
    where
        F: Future<Output = Result<(), CallError>> + Send + 'static,
    {
        let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, reader);
        let mut reassembler = Reassembler::default();
        loop {
            let frame = reassembler.read(&mut reader).await?;
            let Some(call) = self.handle(frame)? else { continue };
            let id = call.id;
            let ending = EndOnDrop { callee: self.clone(), id, outcome: None };
            let task = tokio::spawn(ending.run(handler(call)));
            if let Some(call) = self.running.lock().by_id.get_mut(&id) {
                call.task = Some(task.abort_handle());
            }
        }
    }

    /// Returns the call that the frame starts, if any.
    fn handle(self: &Arc<Self>, frame: Frame) -> io::Result<Option<IncomingCall>> {
        let (id, streams) = (frame.tag, &self.multiplexer.streams);
        match frame.kind {
            FrameKind::Request | FrameKind::Open => return self.admit(frame),
            FrameKind::Cancel => self.abort(id, CallError::cancelled()),
            FrameKind::Message => {
                streams.lock().push_message(id, frame.body)?;
                let evict = || streams.lock().evict();
                while let Some((evicted, error)) = evict() {
                    self.abort(evicted, error);
                }
            }
            FrameKind::End => streams.lock().end_inbound(id),
            FrameKind::WindowUpdate => {
                let update = WindowUpdate::decode(frame.body).map_err(invalid)?;
                streams.lock().add_send_credit(id, update.bytes);
            }
            kind => return Err(frame::unexpected(kind)),
        }
        Ok(None)
    }

    fn admit(self: &Arc<Self>, frame: Frame) -> io::Result<Option<IncomingCall>> {
        let Frame { kind, tag: id, mut body } = frame;
        let header = CallHeader::decode_length_delimited(&mut body).map_err(invalid)?;
        let Multiplexer { queue, streams } = &*self.multiplexer;
        if queue.is_overrun() {
            return Err(invalid("the caller does not read its responses"));
        }
        let request_bytes = if body.len() > UNCHARGED_BYTES { body.len() } else { 0 };
        let mut running = self.running.lock();
        if running.by_id.len() >= MAX_CALLS
            || (request_bytes > 0 && running.request_bytes >= MAX_REQUEST_BYTES)
        {
            let cause = "another node has too many of this node's requests under way";
            queue.push_error(id, CallError::new(CallErrorKind::Overloaded, cause));
            return Ok(None);
        }
        let is_streaming = kind == FrameKind::Open;
        if running.by_id.contains_key(&id)
            || (is_streaming && !streams.lock().open(id, header.window))
        {
            return Err(invalid("a call's id is in use"));
        }
        running.by_id.insert(id, RunningCall { task: None, request_bytes, is_streaming });
        running.request_bytes += request_bytes;
        let input = if is_streaming {
            let multiplexer = self.multiplexer.clone();
            CallInput::Streaming(StreamHandle { multiplexer, call: id, side: Side::Callee })
        } else {
            CallInput::Unary(body)
        };
        Ok(Some(IncomingCall { callee: self.clone(), id, header, input }))
    }

    /// Whoever removes a call must send the frame that ends it.
    fn remove(&self, id: CallId) -> Option<RunningCall> {
        let mut running = self.running.lock();
        let call = running.by_id.remove(&id)?;
        running.request_bytes -= call.request_bytes;
        Some(call)
    }

    /// Does nothing if the call has ended already.
    fn end(&self, id: CallId, outcome: Result<(), CallError>) -> Option<RunningCall> {
        let call = self.remove(id)?;
        let Multiplexer { queue, streams } = &*self.multiplexer;
        if call.is_streaming {
            streams.lock().end(id, outcome.clone());
        }
        match outcome {
            Ok(()) => queue.push_signal(id, FrameKind::End, &()),
            Err(error) => queue.push_error(id, error),
        }
        Some(call)
    }

    fn abort(&self, id: CallId, error: CallError) {
        if let Some(task) = self.end(id, Err(error)).and_then(|call| call.task) {
            task.abort();
        }
    }
}
