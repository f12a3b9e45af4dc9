//! Connections between servers. As with TCP, bytes arrive in order or the connection ends: a
//! partition holds them back until it heals.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use fairtail_rpc::{Connecting, Socket, Transport};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep};
use tokio_util::sync::CancellationToken;

use crate::scenario::one_in;
use crate::time::{Millis, now, sleep};

/// A server's number. Its address is that number as text.
type Address = usize;

#[derive(Default)]
pub(crate) struct SimNetwork(Mutex<Routes>);

#[derive(Default)]
struct Routes {
    listeners: BTreeMap<Address, Endpoint>,
    /// Until when nothing passes from one server to another.
    blocked: BTreeMap<(Address, Address), Millis>,
    slow_until: Millis,
    pipes: Vec<Weak<Pipe>>,
}

/// One process's access to the network.
#[derive(Clone)]
pub(crate) struct Endpoint {
    network: Weak<SimNetwork>,
    address: Address,
    process: CancellationToken,
    accepted: mpsc::UnboundedSender<SimSocket>,
}

/// One direction of a connection.
struct Pipe {
    from: Address,
    to: Address,
    state: Mutex<InFlight>,
}

#[derive(Default)]
struct InFlight {
    /// Each with the time at which it arrives. An empty one is the end of the stream.
    packets: VecDeque<(Millis, Bytes)>,
    is_closed: bool,
    reader: Option<Waker>,
}

pub(crate) struct SimSocket {
    endpoint: Endpoint,
    incoming: Arc<Pipe>,
    outgoing: Arc<Pipe>,
    arrival: Pin<Box<Sleep>>,
}

impl SimNetwork {
    /// Returns a process's transport, and the connections that others make to it.
    pub(crate) fn bind(
        self: &Arc<Self>,
        address: Address,
        process: CancellationToken,
    ) -> (Endpoint, mpsc::UnboundedReceiver<SimSocket>) {
        let (accepted, connections) = mpsc::unbounded_channel();
        let endpoint = Endpoint { network: Arc::downgrade(self), address, process, accepted };
        self.0.lock().listeners.insert(address, endpoint.clone());
        (endpoint, connections)
    }

    pub(crate) fn block_until(&self, from: Address, to: Address, end: Millis) {
        let blocked = &mut self.0.lock().blocked;
        let until = blocked.entry((from, to)).or_default();
        *until = end.max(*until);
    }

    pub(crate) fn be_slow_until(&self, end: Millis) {
        self.0.lock().slow_until = end;
    }

    /// Closes a server's sockets, as its kernel does when the process ends.
    pub(crate) fn close_sockets_of(&self, address: Address) {
        for pipe in self.pipes().iter().filter(|pipe| pipe.from == address) {
            pipe.push(self.arrival(pipe.from, pipe.to), Bytes::new());
        }
    }

    /// Ends some of a server's connections, and loses what is on its way.
    pub(crate) fn reset_connections_of(&self, address: Address) {
        let pipes = self.pipes();
        for pipe in pipes.iter().filter(|pipe| pipe.from == address || pipe.to == address) {
            if one_in(4) {
                let reader = pipe.take_reader();
                *pipe.state.lock() = InFlight { reader, ..InFlight::default() };
                pipe.push(now(), Bytes::new());
            }
        }
    }

    fn pipes(&self) -> Vec<Arc<Pipe>> {
        let pipes = &mut self.0.lock().pipes;
        pipes.retain(|pipe| pipe.strong_count() > 0);
        pipes.iter().filter_map(Weak::upgrade).collect()
    }

    fn open_pipe(&self, from: Address, to: Address) -> Arc<Pipe> {
        let pipe = Arc::new(Pipe { from, to, state: Mutex::default() });
        self.0.lock().pipes.push(Arc::downgrade(&pipe));
        pipe
    }

    /// When a packet that is sent now arrives.
    fn arrival(&self, from: Address, to: Address) -> Millis {
        let routes = self.0.lock();
        let now = now();
        let latency = match now < routes.slow_until {
            true => fastrand::u64(..200),
            false if one_in(100) => fastrand::u64(..20),
            false => fastrand::u64(..2),
        };
        routes.blocked.get(&(from, to)).map_or(now, |&until| until.max(now)) + latency
    }
}

impl Pipe {
    fn push(&self, arrival: Millis, bytes: Bytes) {
        let mut state = self.state.lock();
        if state.is_closed {
            return;
        }
        state.is_closed = bytes.is_empty();
        state.packets.push_back((arrival, bytes));
        drop(state);
        if let Some(reader) = self.take_reader() {
            reader.wake();
        }
    }

    fn take_reader(&self) -> Option<Waker> {
        self.state.lock().reader.take()
    }

    fn has_ended(&self) -> bool {
        let state = self.state.lock();
        state.is_closed && state.packets.back().is_some_and(|&(arrival, _)| arrival <= now())
    }
}

impl Endpoint {
    /// None once the process has ended.
    fn network(&self) -> Option<Arc<SimNetwork>> {
        self.network.upgrade().filter(|_| !self.process.is_cancelled())
    }

    async fn live_network(&self) -> Arc<SimNetwork> {
        match self.network() {
            Some(network) => network,
            None => std::future::pending().await,
        }
    }

    async fn dial(&self, to: Address) -> io::Result<SimSocket> {
        for (from, to) in [(self.address, to), (to, self.address)] {
            let arrival = self.live_network().await.arrival(from, to);
            sleep(arrival - now()).await;
        }
        let network = self.live_network().await;
        let listener = network.0.lock().listeners.get(&to).cloned();
        let listener = listener.filter(|listener| !listener.process.is_cancelled());
        let listener = listener.ok_or(io::ErrorKind::ConnectionRefused)?;
        let there = network.open_pipe(self.address, to);
        let back = network.open_pipe(to, self.address);
        let _ = listener.accepted.send(listener.socket(there.clone(), back.clone()));
        Ok(self.socket(back, there))
    }

    fn socket(&self, incoming: Arc<Pipe>, outgoing: Arc<Pipe>) -> SimSocket {
        let arrival = Box::pin(tokio::time::sleep(Duration::ZERO));
        SimSocket { endpoint: self.clone(), incoming, outgoing, arrival }
    }
}

impl Transport for Endpoint {
    fn connect<'a>(&'a self, address: &'a str) -> Connecting<'a> {
        Box::pin(async move {
            let socket = self.dial(address.parse().expect("an address is a number")).await?;
            Ok(Box::new(socket) as Box<dyn Socket>)
        })
    }
}

impl SimSocket {
    fn send(&self, bytes: Bytes) {
        if let Some(network) = self.endpoint.network() {
            self.outgoing.push(network.arrival(self.outgoing.from, self.outgoing.to), bytes);
        }
    }
}

impl AsyncRead for SimSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { endpoint, incoming, arrival: timer, .. } = self.get_mut();
        if endpoint.process.is_cancelled() {
            return Poll::Pending;
        }
        let InFlight { packets, reader, .. } = &mut *incoming.state.lock();
        let Some((arrival, bytes)) = packets.front_mut() else {
            *reader = Some(context.waker().clone());
            return Poll::Pending;
        };
        if let wait @ 1.. = arrival.saturating_sub(now()) {
            timer.as_mut().reset(Instant::now() + Duration::from_millis(wait));
            ready!(timer.as_mut().poll(context));
        }
        if !bytes.is_empty() {
            let length = bytes.len().min(buffer.remaining());
            buffer.put_slice(&bytes[..length]);
            bytes.advance(length);
            packets.pop_front_if(|(_, rest)| rest.is_empty());
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for SimSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.incoming.has_ended() {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let mut bytes = Vec::with_capacity(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        // A short write splits a frame across packets.
        if bytes.len() > 1 && one_in(30) {
            bytes.truncate(fastrand::usize(1..bytes.len()));
        }
        let written = bytes.len();
        if written > 0 {
            self.send(bytes.into());
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.send(Bytes::new());
        Poll::Ready(Ok(()))
    }
}

impl Drop for SimSocket {
    fn drop(&mut self) {
        self.send(Bytes::new());
    }
}
