//! The Raft messages and heartbeats that wait for one connection. Drivers cannot wait, so a full
//! queue refuses what is pushed.

use std::collections::VecDeque;
use std::io;

use fairtail_raft::Wire;
use parking_lot::Mutex;
use prost::Message;
use tokio::io::AsyncWrite;
use tokio::sync::Notify;

use crate::frame::{self, WRITE_BATCH_BYTES};
use crate::proto::{FrameKind, Heartbeat};

/// The memory that a waiting message takes beside its encoded length.
const MESSAGE_OVERHEAD: usize = 256;

/// Messages are encoded by the connection's task, to keep the copy off the drivers' threads.
pub(crate) enum QueuedMessage {
    Heartbeat(Heartbeat),
    Raft { log_kind: u8, message: Wire },
}

impl QueuedMessage {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Heartbeat(_) => MESSAGE_OVERHEAD,
            Self::Raft { message, .. } => MESSAGE_OVERHEAD + message.encoded_len(),
        }
    }

    fn put(self, buffer: &mut Vec<u8>) {
        fn put(buffer: &mut Vec<u8>, kind: FrameKind, tag: u8, message: &impl Message) {
            let put_body = |buffer: &mut Vec<u8>| message.encode(buffer).expect("a vector grows");
            frame::put(buffer, kind as u8, tag.into(), put_body);
        }
        match self {
            Self::Heartbeat(heartbeat) => put(buffer, FrameKind::Heartbeat, 0, &heartbeat),
            Self::Raft { log_kind, message } => put(buffer, FrameKind::Raft, log_kind, &message),
        }
    }
}

pub(crate) struct RaftQueue {
    backlog: Mutex<Backlog>,
    max_bytes: usize,
    arrived: Notify,
}

#[derive(Default)]
struct Backlog {
    /// Each message with its size.
    messages: VecDeque<(QueuedMessage, usize)>,
    bytes: usize,
}

impl RaftQueue {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self { backlog: Mutex::default(), max_bytes, arrived: Notify::new() }
    }

    /// Returns false, and drops the message, if the queue is full.
    pub(crate) fn push(&self, message: QueuedMessage) -> bool {
        let bytes = message.bytes();
        {
            let mut backlog = self.backlog.lock();
            if backlog.bytes >= self.max_bytes {
                return false;
            }
            backlog.bytes += bytes;
            backlog.messages.push_back((message, bytes));
        }
        self.arrived.notify_one();
        true
    }

    fn pop(&self) -> Option<QueuedMessage> {
        let mut backlog = self.backlog.lock();
        let (message, bytes) = backlog.messages.pop_front()?;
        backlog.bytes -= bytes;
        Some(message)
    }

    /// Runs until the connection fails.
    pub(crate) async fn write_to(&self, writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        let fill = |buffer: &mut Vec<u8>| {
            while buffer.len() < WRITE_BATCH_BYTES
                && let Some(message) = self.pop()
            {
                message.put(buffer);
            }
        };
        frame::write_batches(writer, &self.arrived, fill).await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::BufWriter;

    use super::*;

    fn heartbeat() -> QueuedMessage {
        QueuedMessage::Heartbeat(Heartbeat::default())
    }

    #[tokio::test]
    async fn a_writer_that_buffers_holds_nothing_back() {
        let queue = RaftQueue::new(usize::MAX);
        let mut writer = BufWriter::new(Vec::new());
        queue.push(heartbeat());
        assert!(queue.write_to(&mut writer).now_or_never().is_none());
        let written = frame::read(&mut &writer.get_ref()[..], 100).await.unwrap();
        assert_eq!(written.kind, FrameKind::Heartbeat);
    }

    #[test]
    fn a_full_queue_refuses_until_it_is_written() {
        let queue = RaftQueue::new(3 * MESSAGE_OVERHEAD);
        let accepted: Vec<_> = (0..4).map(|_| queue.push(heartbeat())).collect();
        assert_eq!(accepted, [true, true, true, false]);
        queue.pop();
        assert!(queue.push(heartbeat()));
    }
}
