//! Carries Raft snapshots of any size, in pieces, on a connection of their own.
//!
//! Each snapshot is one streaming call, which ends once the receiver's driver has it. An append
//! that overtook its log's snapshot would be rejected, and make the leader send another snapshot.
//! So until the call ends, that log's appends are held back. No other log's are.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use fairtail_log::LogId;
use fairtail_raft::{NodeId, PeerMessage, Wire};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use crate::call::{self, Channel, IncomingCall, Method, StreamingMethod};
use crate::frame::{invalid, with_timeout};
use crate::local::LocalNode;
use crate::proto::{CallError, CallErrorKind, SnapshotPiece};
use crate::raft_queue::{QueuedMessage, RaftQueue};
use crate::transport::Socket;

const PIECE_BYTES: usize = 128 << 10;
/// To one node. There are several, so that a large snapshot does not hold up small ones.
const MAX_TRANSFERS: usize = 4;
/// Of the snapshots for one node that wait or are in transit. Past this, further ones are dropped,
/// and Raft asks for them again.
const MAX_PENDING_BYTES: usize = 256 << 20;
/// For each piece, and for the receiver to check the whole.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(60);
/// A larger snapshot is checked on a blocking thread, since that takes time in proportion to it.
const MAX_INLINE_BYTES: usize = 1 << 20;

struct InstallSnapshot;

impl Method for InstallSnapshot {
    const ID: u32 = 1;
    type Request = SnapshotPiece;
    type Response = ();
}

impl StreamingMethod for InstallSnapshot {
    const WINDOW: u32 = 4 << 20;
}

/// Sends one node's appends and snapshots, in order for each log.
pub(crate) struct Replication {
    pub appends: RaftQueue,
    pub snapshots: Channel,
    pending: Mutex<PendingSnapshots>,
    snapshot_queued: Notify,
}

#[derive(Default)]
struct PendingSnapshots {
    queue: VecDeque<QueuedSnapshot>,
    /// The logs whose snapshot is queued or in transit, each with its latest append since.
    held_appends: BTreeMap<LogId, Option<QueuedMessage>>,
    /// Of the snapshots and the held appends.
    bytes: usize,
}

struct QueuedSnapshot {
    log_kind: u8,
    message: Wire,
    bytes: usize,
}

impl Replication {
    pub(crate) fn new(appends: RaftQueue, snapshots: Channel) -> Self {
        Self { appends, snapshots, pending: Mutex::default(), snapshot_queued: Notify::new() }
    }

    /// Queues an append or a snapshot, or drops it if there is no room.
    pub(crate) fn send(&self, log_kind: u8, message: Wire) {
        let log = LogId(message.log);
        let pending = &mut *self.pending.lock();
        let has_room = pending.bytes < MAX_PENDING_BYTES;
        match (pending.held_appends.get_mut(&log), message.snapshot.is_empty()) {
            (None, true) => _ = self.appends.push(QueuedMessage::Raft { log_kind, message }),
            (None, false) if has_room => {
                let bytes = size_of::<QueuedSnapshot>() + message.snapshot.len();
                pending.bytes += bytes;
                pending.held_appends.insert(log, None);
                pending.queue.push_back(QueuedSnapshot { log_kind, message, bytes });
                self.snapshot_queued.notify_one();
            }
            // After a snapshot the leader only probes, so the latest append is all that matters.
            (Some(held), true) if has_room => {
                let append = QueuedMessage::Raft { log_kind, message };
                pending.bytes += append.bytes();
                pending.bytes -= held.replace(append).map_or(0, |earlier| earlier.bytes());
            }
            _ => {}
        }
    }

    /// Sends the snapshots that are queued, until a transfer fails.
    pub(crate) async fn send_snapshots(&self) -> io::Result<()> {
        try_join_all((0..MAX_TRANSFERS).map(|_| self.send_in_turn())).await.map(drop)
    }

    async fn send_in_turn(&self) -> io::Result<()> {
        loop {
            let Some(snapshot) = self.pending.lock().queue.pop_front() else {
                self.snapshot_queued.notified().await;
                continue;
            };
            let QueuedSnapshot { log_kind, message, bytes } = snapshot;
            let log = LogId(message.log);
            self.transfer(log_kind, message).await?;
            let mut pending = self.pending.lock();
            pending.bytes -= bytes;
            if let Some(append) = pending.held_appends.remove(&log).flatten() {
                pending.bytes -= append.bytes();
                self.appends.push(append);
            }
        }
    }

    async fn transfer(&self, log_kind: u8, mut message: Wire) -> io::Result<()> {
        let (mut sender, mut receiver) =
            self.snapshots.open::<InstallSnapshot>(LogId(message.log)).await?;
        let mut rest = std::mem::take(&mut message.snapshot);
        let mut piece =
            SnapshotPiece { log_kind: log_kind.into(), message: Some(message), data: Bytes::new() };
        while !rest.is_empty() {
            piece.data = rest.split_to(rest.len().min(PIECE_BYTES));
            let send = async { io::Result::Ok(sender.send(&piece).await?) };
            with_timeout(PROGRESS_TIMEOUT, send).await?;
            piece = SnapshotPiece::default();
        }
        sender.finish();
        let delivered = async { io::Result::Ok(receiver.receive().await?) };
        with_timeout(PROGRESS_TIMEOUT, delivered).await.map(drop)
    }
}

/// Takes the snapshots that the node `from` sends on `socket`, until the connection ends.
pub(crate) async fn receive_snapshots(
    socket: Box<dyn Socket>,
    from: NodeId,
    local: Arc<LocalNode>,
) -> io::Result<()> {
    let transfers = Arc::new(Semaphore::new(MAX_TRANSFERS));
    let receive = |call: IncomingCall| {
        let (local, slot) = (local.clone(), transfers.clone().try_acquire_owned());
        async move {
            let too_many = |_| CallError::new(CallErrorKind::Overloaded, "too many snapshots");
            let _slot = slot.map_err(too_many)?;
            receive_snapshot(call, from, &local).await.inspect_err(|error| {
                tracing::warn!(node = from, %error, "refusing a snapshot");
            })
        }
    };
    call::serve(socket, receive).await
}

async fn receive_snapshot(
    call: IncomingCall,
    from: NodeId,
    local: &LocalNode,
) -> Result<(), CallError> {
    let bad_message = |cause: io::Error| CallError::new(CallErrorKind::BadMessage, cause);
    let (_, mut receiver) = call.into_streaming::<InstallSnapshot>()?;
    let Some(SnapshotPiece { log_kind, message: Some(message), data }) = receiver.receive().await?
    else {
        return Err(bad_message(invalid("a snapshot lacks its first piece")));
    };
    let mut pieces = vec![data];
    while let Some(piece) = receiver.receive().await? {
        pieces.push(piece.data);
    }
    let bytes: usize = pieces.iter().map(Bytes::len).sum();
    let assemble = move || {
        let mut snapshot = BytesMut::with_capacity(bytes);
        pieces.into_iter().for_each(|piece| snapshot.put(piece));
        PeerMessage::from_wire(Wire { snapshot: snapshot.freeze(), ..message }).map_err(invalid)
    };
    let assembled = if bytes <= MAX_INLINE_BYTES {
        assemble()
    } else {
        tokio::task::spawn_blocking(assemble).await.unwrap_or_else(|error| Err(error.into()))
    };
    let (log, message) = assembled.map_err(bad_message)?;
    local.deliver(from, log_kind.into(), log, message, bytes).map_err(bad_message)
}
