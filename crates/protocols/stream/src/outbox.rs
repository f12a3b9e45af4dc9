//! The frames on their way to one client, written many at a time and without a copy.
//!
//! Each frame holds a permit until it has been written, which bounds the channel. So a client that
//! stops reading stalls only its own deliveries and requests. The total over all connections is
//! bounded by their memory accounts.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_net::memory::{HeldMemory, MemoryAccount};
use fairtail_stream_codec::{Frame, key};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// For responses, and for messages from their arrival until their confirm is written.
const REQUEST_WINDOW: usize = 8 << 20;
const DELIVERY_WINDOW: usize = 1 << 20;
const MIN_CHARGE: usize = 256;
const MAX_ITEMS_PER_WRITE: usize = 128;

struct Item {
    parts: Parts,
    _room: Option<(OwnedSemaphorePermit, HeldMemory)>,
}

enum Parts {
    One(Bytes),
    Many(Vec<Bytes>),
    /// The last frame of the connection.
    Last(Bytes),
}

#[derive(Clone)]
pub(crate) struct Outbox {
    sender: mpsc::UnboundedSender<Item>,
    requests: Arc<Semaphore>,
    deliveries: Arc<Semaphore>,
    pub account: MemoryAccount,
}

/// Reserved space in the outbox, for a frame that will be ready later.
pub(crate) struct OutboxSlot {
    sender: mpsc::UnboundedSender<Item>,
    permit: OwnedSemaphorePermit,
    account: MemoryAccount,
}

pub(crate) struct OutboxWriter {
    receiver: mpsc::UnboundedReceiver<Item>,
    account: MemoryAccount,
}

pub(crate) fn new(account: MemoryAccount) -> (Outbox, OutboxWriter) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let [requests, deliveries] =
        [REQUEST_WINDOW, DELIVERY_WINDOW].map(Semaphore::new).map(Arc::new);
    (
        Outbox { sender, requests, deliveries, account: account.clone() },
        OutboxWriter { receiver, account },
    )
}

async fn acquire(window: &Arc<Semaphore>, bytes: usize, size: usize) -> OwnedSemaphorePermit {
    let permit = window.clone().acquire_many_owned(bytes.clamp(MIN_CHARGE, size) as u32).await;
    permit.expect("the semaphore is never closed")
}

impl Outbox {
    pub(crate) async fn reserve(&self, bytes: usize) -> OutboxSlot {
        let permit = acquire(&self.requests, bytes, REQUEST_WINDOW).await;
        OutboxSlot { sender: self.sender.clone(), permit, account: self.account.clone() }
    }

    pub(crate) async fn send(&self, frame: Frame) {
        let frame = frame.finish();
        self.reserve(frame.len()).await.send(frame);
    }

    pub(crate) async fn reserve_delivery(&self, bytes: usize) -> OutboxSlot {
        let permit = acquire(&self.deliveries, bytes, DELIVERY_WINDOW).await;
        OutboxSlot { sender: self.sender.clone(), permit, account: self.account.clone() }
    }

    /// Returns when every response and confirm that is owed has been written.
    pub(crate) async fn settled(&self) {
        self.reserve(REQUEST_WINDOW).await;
    }

    pub(crate) fn close_with(&self, frame: Bytes) {
        let _ = self.sender.send(Item { parts: Parts::Last(frame), _room: None });
    }
}

impl OutboxSlot {
    pub(crate) fn send(self, frame: Bytes) {
        self.put(frame.len(), Parts::One(frame));
    }

    pub(crate) fn send_parts(self, parts: Vec<Bytes>) {
        self.put(parts.iter().map(Bytes::len).sum(), Parts::Many(parts));
    }

    fn put(self, bytes: usize, parts: Parts) {
        let held = self.account.hold(MIN_CHARGE + bytes);
        let _ = self.sender.send(Item { parts, _room: Some((self.permit, held)) });
    }
}

impl OutboxWriter {
    /// Writes until the last frame, and sends a heartbeat whenever there has been nothing else.
    pub(crate) async fn write_to(
        mut self,
        mut writer: impl AsyncWrite + Unpin,
        heartbeat: Option<Duration>,
    ) -> io::Result<()> {
        let mut items = Vec::new();
        loop {
            let arrival = self.receiver.recv_many(&mut items, MAX_ITEMS_PER_WRITE);
            match tokio::time::timeout(heartbeat.unwrap_or(Duration::MAX), arrival).await {
                Ok(0) => return writer.shutdown().await,
                Ok(_) => {}
                Err(_) => writer.write_all(&Frame::new(key::HEARTBEAT).finish()).await?,
            }
            let last = items.iter().position(|item| matches!(item.parts, Parts::Last(_)));
            items.truncate(last.map_or(usize::MAX, |last| last + 1));
            write_items(&mut writer, &items, &self.account).await?;
            if last.is_some() {
                return writer.shutdown().await;
            }
            if items.drain(..).any(|item| matches!(item.parts, Parts::Many(_))) {
                // A replay always has more to write, and would starve other connections on this
                // thread.
                tokio::task::yield_now().await;
            }
        }
    }
}

async fn write_items(
    writer: &mut (impl AsyncWrite + Unpin),
    items: &[Item],
    account: &MemoryAccount,
) -> io::Result<()> {
    let parts = items.iter().flat_map(|item| match &item.parts {
        Parts::One(frame) | Parts::Last(frame) => std::slice::from_ref(frame),
        Parts::Many(parts) => parts,
    });
    let mut slices: Vec<_> =
        parts.filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match writer.write_vectored(rest).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => IoSlice::advance_slices(&mut rest, written),
        }
        account.note_progress();
    }
    // TLS keeps what the socket had no room for, and would send it only with the next frame.
    writer.flush().await
}

#[cfg(test)]
mod tests {
    use fairtail_net::memory::ClientMemory;
    use futures_util::FutureExt;
    use tokio::io::BufWriter;

    use super::*;

    #[tokio::test]
    async fn a_writer_that_buffers_holds_nothing_back() {
        let (outbox, outbox_writer) = new(ClientMemory::new(1 << 20).account());
        let mut writer = BufWriter::new(Vec::new());
        outbox.reserve(5).await.send(Bytes::from("frame"));
        assert!(outbox_writer.write_to(&mut writer, None).now_or_never().is_none());
        assert_eq!(writer.get_ref(), b"frame");
    }
}
