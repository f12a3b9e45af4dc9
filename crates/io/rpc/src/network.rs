//! A node's links to all the others, and the connections that arrive at its cluster port.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use fairtail_clock::Clock;
use fairtail_log::{LogId, Millis};
use fairtail_raft::{NodeId, PeerMessage, Peers, Presence};
use fairtail_tier::Claim;
use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use tokio::sync::{SetOnce, watch};

use crate::call::{self, Channel, IncomingCall};
use crate::clock_sync::{ClockSync, latest_settled};
use crate::handshake::{self, ClusterPort, Established, HandshakeError};
use crate::inbound::{receive_appends, receive_control};
use crate::link::Link;
use crate::local::{LocalNode, RaftHandler};
use crate::proto::{CallError, ClockReading, ConnectionKind, Hello};
use crate::snapshot::receive_snapshots;
use crate::transport::Socket;

const CLOCK_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// What a node does for others.
pub trait Service: Send + Sync {
    /// Must not block. The future runs on a task of its own, and is dropped if the caller cancels
    /// or the connection ends. An error goes to the caller.
    fn serve(self: Arc<Self>, call: IncomingCall) -> BoxFuture<'static, Result<(), CallError>>;

    /// Whether `node` has been removed from the cluster, so that its connections are refused.
    fn has_removed(&self, node: NodeId) -> bool;
}

pub struct Network {
    local: Arc<LocalNode>,
    /// None on a node that is not part of a cluster.
    port: Option<ClusterPort>,
    links: RwLock<BTreeMap<NodeId, Arc<Link>>>,
    service: SetOnce<Arc<dyn Service>>,
}

impl Network {
    pub fn new(node: NodeId, claim: Claim, port: Option<ClusterPort>, clock: Clock) -> Arc<Self> {
        Arc::new(Self {
            local: Arc::new(LocalNode::new(node, claim, ClockSync::new(clock))),
            port,
            links: RwLock::default(),
            service: SetOnce::default(),
        })
    }

    /// Other nodes' calls wait until there is a service.
    pub fn set_service(&self, service: Arc<dyn Service>) {
        let _ = self.service.set(service);
    }

    /// Raft messages for a kind of log that has no handler are dropped.
    pub fn add_handler(&self, log_kind: u8, handler: Arc<dyn RaftHandler>) {
        self.local.add_handler(log_kind, handler);
    }

    pub fn peers(&self) -> Arc<Peers> {
        self.local.peers()
    }

    pub fn watch_peers(&self) -> watch::Receiver<Arc<Peers>> {
        self.local.peers.subscribe()
    }

    /// Sets this node's own presence, and tells the others.
    pub fn set_presence(&self, presence: Presence) {
        self.local.update_presence(self.local.id, || Some(presence));
        self.send_heartbeats_now();
    }

    /// Keeps a link to a member from now on, or updates its address.
    pub fn add_member(&self, node: NodeId, address: &str) {
        if let Some(port) = self.port.as_ref().filter(|_| node != self.local.id) {
            self.link(port, node).set_listed_address(address);
        }
    }

    /// Ends the links to nodes that have been removed from the cluster.
    pub fn remove_members(&self, is_removed: impl Fn(NodeId) -> bool) {
        let removed: Vec<_> =
            self.links.write().extract_if(.., |&node, _| is_removed(node)).collect();
        removed.into_iter().for_each(|(_, link)| link.end());
    }

    /// Makes this node and whichever member has `address` known to each other. That finds the
    /// cluster again when the addresses in the catalogue are all out of date.
    pub async fn introduce(&self, address: &str) -> Result<(), HandshakeError> {
        let Some(port) = &self.port else { return Ok(()) };
        let member = handshake::dial(address, self.hello(port), port).await?.peer;
        self.link(port, member.node).set_announced_address(&member.address);
        Ok(())
    }

    /// Returns when a member says that this node has been removed.
    pub async fn removed(&self) {
        self.local.removed.wait().await;
    }

    /// Queues a Raft message, and never waits. Appends and snapshots may be dropped. Any other
    /// message is lost only with the link, which every [`RaftHandler`] then hears of.
    pub fn send(&self, log_kind: u8, log: LogId, message: PeerMessage) {
        if let Some(link) = self.links.read().get(&message.node()) {
            link.send(log_kind, log, message);
        }
    }

    /// The channel for calls to `node`, if it is live.
    pub fn channel(&self, node: NodeId) -> Option<Channel> {
        self.links.read().get(&node)?.channel()
    }

    /// Serves one connection to the cluster port, to its end.
    pub async fn serve(self: Arc<Self>, socket: impl Socket + 'static) {
        let Some(port) = &self.port else { return };
        let has_removed =
            |node| self.service.get().is_some_and(|service| service.has_removed(node));
        match handshake::accept(Box::new(socket), self.hello(port), port, has_removed).await {
            Ok(guest) if guest.peer.node == 0 => _ = self.serve_calls(guest.socket).await,
            Ok(member) => self.serve_member(port, member).await,
            Err(error) => tracing::debug!(%error, "refusing a connection to the cluster port"),
        }
    }

    async fn serve_member(&self, port: &ClusterPort, connection: Established) {
        let Established { socket, peer, .. } = connection;
        let link = self.link(port, peer.node);
        let is_control = peer.kind() == ConnectionKind::Control;
        if is_control {
            link.set_announced_address(&peer.address);
        }
        let is_introduction = peer.to == 0;
        if is_introduction {
            return;
        }
        let inbound = if is_control { link.replace_inbound() } else { link.inbound() };
        let serve = async {
            match peer.kind() {
                ConnectionKind::Control => {
                    let on_heartbeat = |heartbeat| link.note_heartbeat(&inbound, heartbeat);
                    receive_control(socket, peer.node, &self.local, on_heartbeat).await
                }
                ConnectionKind::Appends => receive_appends(socket, peer.node, &self.local).await,
                ConnectionKind::Snapshots => {
                    receive_snapshots(socket, peer.node, self.local.clone()).await
                }
                ConnectionKind::Calls => self.serve_calls(socket).await,
            }
        };
        if let Some(Err(error)) = inbound.run_until_cancelled(serve).await
            && error.kind() == io::ErrorKind::InvalidData
        {
            tracing::warn!(node = peer.node, %error, "closing a connection from a node");
        }
        link.close_inbound(&inbound);
    }

    async fn serve_calls(&self, socket: Box<dyn Socket>) -> io::Result<()> {
        let service = self.service.wait().await;
        call::serve(socket, |call| service.clone().serve(call)).await
    }

    fn hello(&self, port: &ClusterPort) -> Hello {
        Hello::new(self.local.claim, self.local.id, port)
    }

    fn link(&self, port: &ClusterPort, node: NodeId) -> Arc<Link> {
        let start = || Link::start(self.local.clone(), port.clone(), node);
        self.links.write().entry(node).or_insert_with(start).clone()
    }

    fn send_heartbeats_now(&self) {
        self.links.read().values().for_each(|link| link.send_heartbeat_now());
    }
}

/// The cluster's clock.
impl Network {
    /// Sets the clock to where it has got since this node last ran.
    pub fn resume_clock(&self, now: Millis) {
        self.local.clock.resume(now);
    }

    /// Returns once a node is heard that has the cluster's time, or false if this one is removed.
    pub async fn await_settled_clock(&self) -> bool {
        let removed = &self.local.removed;
        while latest_settled(&self.other_clocks()).is_none() && !removed.initialized() {
            tokio::time::sleep(CLOCK_POLL_INTERVAL).await;
        }
        !removed.initialized()
    }

    /// Takes the cluster's time. Call it once, before anything runs by the clock.
    pub fn settle_clock(&self) {
        self.local.clock.settle(self.other_clocks());
        self.send_heartbeats_now();
    }

    /// Moves the clock forward if the others are ahead. A suspended machine counts no time, and as
    /// a leader it would then stamp new messages with a time in the past.
    pub fn catch_up_clock(&self) {
        self.local.clock.catch_up(&self.other_clocks());
    }

    /// How far the system's clock is ahead of the monotonic one, on each node within reach.
    pub fn system_offsets(&self) -> Vec<i64> {
        let readings = self.other_clocks().into_iter().chain([self.local.clock.reading()]);
        readings.filter_map(|reading| reading.system_offset).collect()
    }

    fn other_clocks(&self) -> Vec<ClockReading> {
        self.links.read().values().filter_map(|link| link.clock_reading()).collect()
    }
}
