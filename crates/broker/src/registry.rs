//! This node's handle on each log of the cluster, whether or not it has a replica.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use fairtail_log::LogId;
use fairtail_metadata::LogKind;
use fairtail_node::Replica;
use fairtail_raft::NodeId;
use foldhash::HashMap;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::Broker;
use crate::stream::Consumers;

/// It is also the number by which nodes name a kind of log to each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Catalogue = 0,
    Queue = 1,
    Stream = 2,
}

pub(crate) struct Log {
    pub id: LogId,
    pub kind: Kind,
    /// This node's replica, once it has been opened.
    pub local: watch::Sender<Option<Replica>>,
    /// The node that last answered for it; zero for none.
    pub hint: AtomicU64,
    /// One more than the first offset of a stream's newest chunk, as far as this node knows.
    pub last_chunk: AtomicU64,
    pub consumers: Consumers,
    pub deleted: CancellationToken,
}

pub(crate) struct Registry {
    pub catalogue: Arc<Log>,
    logs: RwLock<HashMap<LogId, Arc<Log>>>,
    /// Of this node's clients, on any stream.
    pub failed_offset_stores: AtomicU64,
}

impl From<LogKind> for Kind {
    fn from(kind: LogKind) -> Self {
        match kind {
            LogKind::Queue => Self::Queue,
            LogKind::Stream => Self::Stream,
        }
    }
}

impl Log {
    fn new(id: LogId, kind: Kind) -> Arc<Self> {
        Arc::new(Self {
            id,
            kind,
            local: watch::Sender::default(),
            hint: AtomicU64::default(),
            last_chunk: AtomicU64::default(),
            consumers: Consumers::default(),
            deleted: CancellationToken::default(),
        })
    }

    pub(crate) fn replica(&self) -> Option<Replica> {
        self.local.borrow().clone()
    }

    /// As this node's replica has it.
    pub(crate) fn known_leader(&self) -> Option<NodeId> {
        self.local.borrow().as_ref().and_then(|replica| *replica.leader.borrow())
    }
}

impl Registry {
    pub(crate) fn new(catalogue_replica: Replica) -> Self {
        let catalogue = Log::new(fairtail_metadata::LOG, Kind::Catalogue);
        catalogue.local.send_replace(Some(catalogue_replica));
        Self {
            logs: RwLock::new([(catalogue.id, catalogue.clone())].into_iter().collect()),
            catalogue,
            failed_offset_stores: AtomicU64::new(0),
        }
    }

    pub(crate) fn get(&self, id: LogId) -> Option<Arc<Log>> {
        self.logs.read().get(&id).cloned()
    }

    pub(crate) fn remove(&self, id: LogId) -> Option<Arc<Log>> {
        self.logs.write().remove(&id).inspect(|log| log.deleted.cancel())
    }

    pub(crate) fn count_led_by(&self, node: NodeId) -> usize {
        let is_led =
            |log: &&Arc<Log>| log.kind != Kind::Catalogue && log.known_leader() == Some(node);
        self.logs.read().values().filter(is_led).count()
    }
}

impl Broker {
    /// None if the log is deleted, or this node has not heard of it yet.
    pub(crate) fn log(&self, id: LogId) -> Option<Arc<Log>> {
        self.registry.get(id).or_else(|| {
            // Under the lock, so that a deletion finds the entry or prevents it.
            let mut logs = self.registry.logs.write();
            let listing = self.catalogue.listing(id).filter(|listing| !listing.is_deleted)?;
            Some(logs.entry(id).or_insert_with(|| Log::new(id, listing.kind().into())).clone())
        })
    }
}
