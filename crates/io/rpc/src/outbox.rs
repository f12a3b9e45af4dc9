//! The frames that wait for one connection. All that is there goes out in one write.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use parking_lot::Mutex;
use prost::Message;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

use crate::frame::{self, Frame, kind};
use fairtail_raft::Wire;

const WRITE_BYTES: usize = 256 * 1024;
/// What a frame costs beside its body.
const OVERHEAD: usize = 256;
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) enum Item {
    Frame(Frame),
    /// It is encoded by the writer, and not on a driver's thread.
    Peer(u8, Wire),
}

impl Item {
    pub(crate) fn frame(kind: u8, tag: u64, body: Bytes) -> Self {
        Self::Frame(Frame { kind, tag, body })
    }

    fn bytes(&self) -> usize {
        OVERHEAD
            + match self {
                Self::Frame(frame) => frame.body.len(),
                Self::Peer(_, wire) => wire.encoded_len(),
            }
    }

    fn put(self, buffer: &mut Vec<u8>) {
        match self {
            Self::Frame(Frame { kind, tag, body }) => {
                frame::put(buffer, kind, tag, |buffer| buffer.put_slice(&body));
            }
            Self::Peer(inlet, wire) => frame::put(buffer, kind::PEER, inlet.into(), |buffer| {
                wire.encode(buffer).expect("a vector grows");
            }),
        }
    }
}

pub(crate) struct Outbox {
    waiting: Mutex<(VecDeque<(Item, usize)>, usize)>,
    limit: usize,
    arrived: Notify,
}

impl Outbox {
    pub(crate) fn new(limit: usize) -> Self {
        Self { waiting: Mutex::default(), limit, arrived: Notify::new() }
    }

    /// Returns false, and drops the item, if `limit` bytes are waiting.
    pub(crate) fn push(&self, item: Item) -> bool {
        let size = item.bytes();
        {
            let (items, bytes) = &mut *self.waiting.lock();
            if *bytes >= self.limit {
                return false;
            }
            *bytes += size;
            items.push_back((item, size));
        }
        self.arrived.notify_one();
        true
    }

    fn pop(&self) -> Option<Item> {
        let (items, bytes) = &mut *self.waiting.lock();
        items.pop_front().map(|(item, size)| {
            *bytes -= size;
            item
        })
    }

    pub(crate) async fn write_to(&self, mut writer: impl AsyncWrite + Unpin) -> io::Error {
        let mut buffer = Vec::new();
        loop {
            while buffer.len() < WRITE_BYTES
                && let Some(item) = self.pop()
            {
                item.put(&mut buffer);
            }
            if buffer.is_empty() {
                self.arrived.notified().await;
            }
            for part in buffer.chunks(4 * WRITE_BYTES) {
                let write = async {
                    writer.write_all(part).await?;
                    writer.flush().await
                };
                match tokio::time::timeout(STALL_TIMEOUT, write).await {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => return error,
                    Err(_) => return io::ErrorKind::TimedOut.into(),
                }
            }
            buffer.clear();
            buffer.shrink_to(8 * WRITE_BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::BufWriter;

    use super::*;

    #[tokio::test]
    async fn a_writer_that_buffers_holds_nothing_back() {
        let (outbox, mut writer) = (Outbox::new(usize::MAX), BufWriter::new(Vec::new()));
        outbox.push(Item::frame(kind::CALL, 1, Bytes::from("body")));
        assert!(outbox.write_to(&mut writer).now_or_never().is_none());
        assert!(writer.get_ref().ends_with(b"body"));
    }
}
