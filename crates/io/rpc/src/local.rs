//! What all of a node's links share: who this node is, which nodes are live, and where incoming
//! Raft messages go.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use fairtail_log::LogId;
use fairtail_raft::{NodeId, PeerMessage, Peers, Presence, node_of};
use fairtail_tier::Claim;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{SetOnce, watch};

use crate::clock_sync::ClockSync;
use crate::frame::invalid;

/// Takes the Raft messages for one kind of log. No method may block.
pub trait RaftHandler: Send + Sync {
    /// `bytes` is the message's encoded size. A handler that has no room for an append or a
    /// snapshot loses only that message, which Raft sends again. Having no room for any other
    /// message ends the link, because Raft counts on those while the link is up.
    fn deliver(&self, log: LogId, message: PeerMessage, bytes: usize) -> Result<(), InboxFull>;

    /// Called for every change, in order.
    fn peers_changed(&self, peers: &Arc<Peers>);
}

#[derive(Debug)]
pub struct InboxFull;

pub(crate) struct LocalNode {
    pub id: NodeId,
    pub claim: Claim,
    pub clock: ClockSync,
    pub peers: watch::Sender<Arc<Peers>>,
    /// Set when a member says that this node has been removed.
    pub removed: SetOnce<()>,
    /// By the kind of log.
    handlers: RwLock<BTreeMap<u8, Arc<dyn RaftHandler>>>,
    /// Held while `peers` changes, so that every handler sees the same order.
    peers_lock: Mutex<()>,
}

impl LocalNode {
    pub(crate) fn new(id: NodeId, claim: Claim, clock: ClockSync) -> Self {
        Self {
            id,
            claim,
            clock,
            peers: watch::Sender::new(Arc::new(Peers([(id, Presence::Starting)].into()))),
            removed: SetOnce::default(),
            handlers: RwLock::default(),
            peers_lock: Mutex::default(),
        }
    }

    pub(crate) fn peers(&self) -> Arc<Peers> {
        self.peers.borrow().clone()
    }

    pub(crate) fn add_handler(&self, log_kind: u8, handler: Arc<dyn RaftHandler>) {
        let _in_order = self.peers_lock.lock();
        handler.peers_changed(&self.peers());
        self.handlers.write().insert(log_kind, handler);
    }

    /// `presence` returns None for a node that is not live. It runs under the lock, so that two
    /// changes of one link are published in the order in which they were made.
    pub(crate) fn update_presence(
        &self,
        node: NodeId,
        presence: impl FnOnce() -> Option<Presence>,
    ) {
        let _in_order = self.peers_lock.lock();
        let presence = presence();
        let mut peers = Peers::clone(&self.peers());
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
        self.handlers.read().values().for_each(|handler| handler.peers_changed(&peers));
        self.peers.send_replace(peers);
    }

    /// Hands on a message that came from the node `from`. An error must end the link.
    pub(crate) fn deliver(
        &self,
        from: NodeId,
        log_kind: u64,
        log: LogId,
        message: PeerMessage,
        bytes: usize,
    ) -> io::Result<()> {
        if node_of(message.from) != from || message.node() != self.id {
            return Err(invalid("a message is between other nodes"));
        }
        let handlers = self.handlers.read();
        let Some(handler) = u8::try_from(log_kind).ok().and_then(|kind| handlers.get(&kind)) else {
            return Ok(());
        };
        let may_be_lost = message.is_bulk();
        match handler.deliver(log, message, bytes) {
            Ok(()) => {}
            Err(InboxFull) if may_be_lost => {
                tracing::debug!(node = from, %log, "dropping records: their driver is behind");
            }
            Err(InboxFull) => return Err(invalid("a driver here has stopped taking messages")),
        }
        Ok(())
    }
}
