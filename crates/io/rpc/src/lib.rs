//! The connections between nodes. Each node dials each other three times: for heartbeats and
//! votes, for appends and snapshots, and for forwarded calls. All logs share them.
//!
//! A message on the first is lost only with the link, and every driver then hears of that.

mod frame;
mod handshake;
mod inbound;
mod link;
mod outbox;
mod socket;
mod time;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use fairtail_log::LogId;
use fairtail_tier::Claim;
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{SetOnce, watch};

pub use handshake::{Credentials, HandshakeError, Refusal, ask_as_stranger, is_member_at};
pub use link::{Call, Line, OnAnswer};
pub use socket::{Encrypted, Encrypting, Encryption};

use fairtail_clock::Clock;
use fairtail_raft::{NodeId, PeerMessage, Peers, Presence};
use link::Link;

/// Takes the messages for one kind of log.
pub trait Inlet: Send + Sync {
    fn deliver(&self, log: LogId, message: PeerMessage);
    fn peers_changed(&self, peers: &Arc<Peers>);
}

/// What a node does for others.
pub trait Service: Send + Sync {
    /// Calls are admitted one at a time, in the order in which they were made. What that returns
    /// runs beside other calls, and is dropped if the caller goes.
    fn admit(self: Arc<Self>, call: Bytes) -> BoxFuture<'static, BoxFuture<'static, Bytes>>;
    fn has_removed(&self, node: NodeId) -> bool;
}

pub struct Network {
    node: NodeId,
    claim: Claim,
    /// None on a node with no cluster port.
    credentials: Option<Credentials>,
    clock: Clock,
    is_clock_resumed: AtomicBool,
    is_clock_settled: AtomicBool,
    links: RwLock<BTreeMap<NodeId, Arc<Link>>>,
    inlets: RwLock<BTreeMap<u8, Arc<dyn Inlet>>>,
    service: SetOnce<Arc<dyn Service>>,
    peers: watch::Sender<Arc<Peers>>,
    /// Held while `peers` changes, so that every inlet sees the same order.
    changing: Mutex<()>,
    removed: SetOnce<()>,
}

impl Network {
    pub fn new(
        node: NodeId,
        claim: Claim,
        credentials: Option<Credentials>,
        clock: Clock,
    ) -> Arc<Self> {
        let peers = watch::Sender::new(Arc::new(Peers([(node, Presence::Starting)].into())));
        Arc::new(Self {
            node,
            claim,
            credentials,
            clock,
            is_clock_resumed: AtomicBool::new(false),
            is_clock_settled: AtomicBool::new(false),
            links: RwLock::default(),
            inlets: RwLock::default(),
            service: SetOnce::default(),
            peers,
            changing: Mutex::default(),
            removed: SetOnce::default(),
        })
    }

    /// Calls wait until this is given.
    pub fn provide(&self, service: Arc<dyn Service>) {
        let _ = self.service.set(service);
    }

    pub fn attach(&self, number: u8, inlet: Arc<dyn Inlet>) {
        let _changing = self.changing.lock();
        inlet.peers_changed(&self.peers());
        self.inlets.write().insert(number, inlet);
    }

    pub fn peers(&self) -> Arc<Peers> {
        self.peers.borrow().clone()
    }

    pub fn watch_peers(&self) -> watch::Receiver<Arc<Peers>> {
        self.peers.subscribe()
    }

    pub fn set_presence(&self, presence: Presence) {
        self.note_presence(self.node, || Some(presence));
        self.links.read().values().for_each(|link| link.beat_now());
    }

    fn note_presence(&self, node: NodeId, presence: impl FnOnce() -> Option<Presence>) {
        let _changing = self.changing.lock();
        let (presence, mut peers) = (presence(), Peers::clone(&self.peers()));
        let before = match presence {
            Some(presence) => peers.0.insert(node, presence),
            None => peers.0.remove(&node),
        };
        if before == presence {
            return;
        }
        match (before, presence) {
            (None, _) => tracing::info!(node, "a node is within reach"),
            (Some(Presence::Stopping), None) => tracing::info!(node, "a node has stopped"),
            (_, None) => tracing::warn!(node, "a node is out of reach"),
            _ => {}
        }
        let peers = Arc::new(peers);
        self.inlets.read().values().for_each(|inlet| inlet.peers_changed(&peers));
        self.peers.send_replace(peers);
    }

    /// Keeps a link to a member, from now on.
    pub fn list(self: &Arc<Self>, node: NodeId, address: &str) {
        if node != self.node && self.credentials.is_some() {
            self.link(node).set_listed_address(address);
        }
    }

    fn link(self: &Arc<Self>, node: NodeId) -> Arc<Link> {
        self.links.write().entry(node).or_insert_with(|| Link::start(self.clone(), node)).clone()
    }

    /// Ends the links to nodes that have been removed from the cluster.
    pub fn drop_links(&self, is_removed: impl Fn(NodeId) -> bool) {
        let removed: Vec<_> =
            self.links.write().extract_if(.., |&node, _| is_removed(node)).collect();
        removed.into_iter().for_each(|(_, link)| link.end());
    }

    /// Returns when a member says that this node has been removed.
    pub async fn removed(&self) {
        self.removed.wait().await;
    }

    pub fn send(&self, inlet: u8, log: LogId, message: PeerMessage) {
        if let Some(link) = self.links.read().get(&message.node()) {
            link.send(inlet, log, message);
        }
    }

    /// None unless the node is live.
    pub fn line(&self, node: NodeId) -> Option<Line> {
        self.links.read().get(&node)?.line()
    }
}
