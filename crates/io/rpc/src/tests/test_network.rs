//! Nodes that are joined in memory, by connections that a test can pause, count or corrupt.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use fairtail_clock::Clock;
use fairtail_log::LogId;
use fairtail_raft::NodeId;
use fairtail_tier::Claim;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex, split};
use tokio::sync::watch;

use crate::proto::{ConnectionKind, Hello};
use crate::{
    CallError, Channel, ClusterPort, Connecting, IncomingCall, Method, Network, Service, Socket,
    StreamingMethod, Transport, encode_frame, frame,
};

pub(super) const LOG: LogId = LogId(7);
pub(super) const MIB: usize = 1 << 20;
pub(super) const CLAIM: Claim = Claim { cluster: 1, generation: 1 };
pub(super) const REMOVED_NODE: NodeId = 99;
const SOCKET_BUFFER_BYTES: usize = 64 << 10;

/// Methods that differ only in their id.
pub(super) struct Raw<const ID: u32>;

impl<const ID: u32> Method for Raw<ID> {
    const ID: u32 = ID;
    type Request = Bytes;
    type Response = Bytes;
}

impl<const ID: u32> StreamingMethod for Raw<ID> {
    const WINDOW: u32 = MIB as u32;
}

pub(super) fn filled(length: usize) -> Bytes {
    vec![0xa5; length].into()
}

/// Returns once no task can make progress.
pub(super) async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// Fails the test if `work` is stuck.
pub(super) async fn promptly<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_millis(1), work).await.expect("it is held up")
}

type Handler = dyn Fn(IncomingCall) -> BoxFuture<'static, Result<(), CallError>> + Send + Sync;

struct TestService(Box<Handler>);

impl Service for TestService {
    fn serve(self: Arc<Self>, call: IncomingCall) -> BoxFuture<'static, Result<(), CallError>> {
        self.0(call)
    }

    fn has_removed(&self, node: NodeId) -> bool {
        node == REMOVED_NODE
    }
}

/// Answers method 1 with its request, and knows no other.
pub(super) async fn echo(call: IncomingCall) -> Result<(), CallError> {
    let (request, responder) = call.into_unary::<Raw<1>>()?;
    responder.respond(&request).await
}

pub(super) async fn assert_echoes(channel: &Channel) {
    let request = Bytes::from("ping");
    assert_eq!(promptly(channel.call::<Raw<1>>(LOG, &request)).await, Ok(request));
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Direction {
    FromDialler,
    ToDialler,
}

type Path = (ConnectionKind, Direction);

#[derive(Default)]
struct Wiring {
    nodes: Mutex<BTreeMap<String, Arc<Network>>>,
    paused: watch::Sender<BTreeSet<Path>>,
    /// The next bytes on these paths get a bit flipped.
    to_corrupt: Mutex<BTreeSet<Path>>,
    carried: Mutex<BTreeMap<Path, usize>>,
}

#[derive(Clone, Default)]
pub(super) struct TestNetwork(Arc<Wiring>);

impl Transport for TestNetwork {
    fn connect<'a>(&'a self, address: &'a str) -> Connecting<'a> {
        let node = self.0.nodes.lock().get(address).cloned();
        Box::pin(async move {
            let node = node.ok_or(io::ErrorKind::ConnectionRefused)?;
            let (dialler, dialler_side) = duplex(SOCKET_BUFFER_BYTES);
            let (acceptor, acceptor_side) = duplex(SOCKET_BUFFER_BYTES);
            tokio::spawn(node.serve(acceptor));
            tokio::spawn(self.clone().relay(dialler_side, acceptor_side));
            Ok(Box::new(dialler) as Box<dyn Socket>)
        })
    }
}

impl TestNetwork {
    pub(super) fn port(&self, node: NodeId) -> ClusterPort {
        ClusterPort {
            address: format!("node{node}"),
            secret: b"the cluster's secret".into(),
            transport: Arc::new(self.clone()),
        }
    }

    pub(super) fn add_node<F>(
        &self,
        id: NodeId,
        handler: impl Fn(IncomingCall) -> F + Send + Sync + 'static,
    ) -> Arc<Network>
    where
        F: Future<Output = Result<(), CallError>> + Send + 'static,
    {
        let node = Network::new(id, CLAIM, Some(self.port(id)), Clock::start());
        node.set_service(Arc::new(TestService(Box::new(move |call| handler(call).boxed()))));
        self.0.nodes.lock().insert(self.port(id).address, node.clone());
        node
    }

    pub(super) fn pause(&self, kind: ConnectionKind, direction: Direction) {
        self.0.paused.send_modify(|paused| _ = paused.insert((kind, direction)));
    }

    pub(super) fn resume(&self) {
        self.0.paused.send_modify(BTreeSet::clear);
    }

    pub(super) fn corrupt(&self, kind: ConnectionKind, direction: Direction) {
        self.0.to_corrupt.lock().insert((kind, direction));
    }

    pub(super) fn carried(&self, kind: ConnectionKind, direction: Direction) -> usize {
        self.0.carried.lock().get(&(kind, direction)).copied().unwrap_or(0)
    }

    async fn relay(self, mut dialler: DuplexStream, mut acceptor: DuplexStream) -> io::Result<()> {
        let hello = frame::read(&mut dialler, MIB).await?;
        acceptor.write_all(&encode_frame(hello.kind as u8, hello.tag, &hello.body)).await?;
        let kind = Hello::decode(hello.body)?.kind();
        let (from_dialler, to_dialler) = split(dialler);
        let (from_acceptor, to_acceptor) = split(acceptor);
        tokio::try_join!(
            self.pump(from_dialler, to_acceptor, (kind, Direction::FromDialler)),
            self.pump(from_acceptor, to_dialler, (kind, Direction::ToDialler)),
        )
        .map(drop)
    }

    async fn pump(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        path: Path,
    ) -> io::Result<()> {
        let mut paused = self.0.paused.subscribe();
        let mut buffer = vec![0; SOCKET_BUFFER_BYTES];
        loop {
            let length = from.read(&mut buffer).await?;
            if length == 0 {
                return to.shutdown().await;
            }
            paused.wait_for(|paused| !paused.contains(&path)).await.map(drop).unwrap();
            if self.0.to_corrupt.lock().remove(&path) {
                buffer[length - 1] ^= 1;
            }
            *self.0.carried.lock().entry(path).or_default() += length;
            to.write_all(&buffer[..length]).await?;
        }
    }
}

/// Nodes 1 and 2, with their link up.
pub(super) struct Pair {
    pub network: TestNetwork,
    pub first: Arc<Network>,
    pub second: Arc<Network>,
    /// From the first to the second.
    pub channel: Channel,
}

impl Pair {
    /// The second node serves calls with `handler`.
    pub(super) async fn start<F>(
        handler: impl Fn(IncomingCall) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), CallError>> + Send + 'static,
    {
        let network = TestNetwork::default();
        let first = network.add_node(1, echo);
        let second = network.add_node(2, handler);
        first.add_member(2, "node2");
        first.watch_peers().wait_for(|peers| peers.is_live(2)).await.unwrap();
        second.watch_peers().wait_for(|peers| peers.is_live(1)).await.unwrap();
        let channel = first.channel(2).unwrap();
        Self { network, first, second, channel }
    }
}

/// Counts the values from [`Self::track`] that are alive.
#[derive(Clone, Default)]
pub(super) struct Tracker(Arc<()>);

impl Tracker {
    pub(super) fn track(&self) -> Weak<()> {
        Arc::downgrade(&self.0)
    }

    pub(super) fn alive(&self) -> usize {
        Arc::weak_count(&self.0)
    }
}
