//! Delivers one subscription's chunks, a chunk for each credit. The messages are not parsed:
//! a frame's header and the stored bytes go to the socket side by side.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use fairtail_broker::Purpose;
use fairtail_broker::stream::{
    CHUNK_HEADER_BYTES, ReadError, Reader, Record, Registration, Stream,
};
use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::code::{Code, Fault, key};
use crate::outbox::Outbox;
use crate::session::close_frame;

const STALLED_AFTER: Duration = Duration::from_secs(5);
pub(crate) const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A smaller delivery waits for no other connection.
const LARGE_BYTES: usize = 64 * 1024;

pub(crate) struct Delivery {
    pub subscription: u8,
    pub stream: Stream,
    pub registration: Registration,
    pub credit: Arc<Semaphore>,
    pub outbox: Outbox,
    /// Of Deliver. The second says which chunk is the stream's newest.
    pub version: u16,
    /// What the client agreed to in Tune.
    pub max_frame: usize,
}

impl Delivery {
    /// Returns when the stream is deleted, which the session tells the client, or cannot be read.
    pub(crate) async fn run(&self, mut reader: Reader) {
        reader.read_for(&self.registration);
        // The length, key, version and subscription, and in the second version an offset.
        let header_bytes = 9 + if self.version == 2 { 8 } else { 0 } + CHUNK_HEADER_BYTES;
        reader.limit_chunks(self.max_frame.saturating_sub(header_bytes));
        if let error @ ReadError::Unreadable(_) = self.deliver(reader).await {
            // The protocol has no error for one subscription, and skipping would hide a gap.
            tracing::error!(%error, "closing a consumer whose stream cannot be read");
            let fault =
                Fault(Code::InternalError, "the stream cannot be read: see the server's log");
            self.outbox.close_with(close_frame(fault));
        }
    }

    async fn deliver(&self, mut reader: Reader) -> ReadError {
        let Self { credit, outbox, .. } = self;
        let mut room = None;
        loop {
            // Nothing is read until there is credit for it.
            drop(self.wait(&mut reader, credit.acquire()).await);
            // While memory is tight, the connection has one chunk under way at a time.
            let is_tight = outbox.account.is_tight();
            if is_tight {
                self.wait(&mut reader, outbox.reserve_delivery(usize::MAX)).await;
            }
            let most = if is_tight { 1 } else { credit.available_permits() };
            let bytes = match reader.fill(most).await {
                Ok(bytes) => bytes as usize,
                Err(ReadError::Passing(error)) => {
                    tracing::warn!(%error, "a consumer waits for the object store or another node");
                    tokio::time::sleep(RETRY_AFTER).await;
                    continue;
                }
                Err(error) => return error,
            };
            let reserved = self.wait(&mut reader, outbox.reserve_delivery(bytes)).await;
            let is_large = bytes >= LARGE_BYTES;
            if is_large && room.is_none() && outbox.account.is_tight() {
                // It is kept if the reader rests meanwhile, and has to read again.
                room = Some(self.wait(&mut reader, outbox.account.hold_in_turn(bytes)).await);
            }
            let mut records = reader.take(most);
            if is_tight || !is_large {
                // Or the chunk would keep in memory all that was read with it.
                for Record { payload, .. } in &mut records {
                    payload.data = Bytes::copy_from_slice(&payload.data);
                }
            }
            if !records.is_empty() {
                room = None;
                credit.forget_permits(records.len());
                reserved.send_parts(self.frames(records));
            }
        }
    }

    /// Waits for the client. The reader keeps what it has read only for a while, and only if the
    /// node can spare the memory.
    async fn wait<T>(&self, reader: &mut Reader, client: impl Future<Output = T>) -> T {
        let mut client = std::pin::pin!(client);
        if let Some(ready) = client.as_mut().now_or_never() {
            return ready;
        }
        if let Some(_lent) =
            self.outbox.account.borrow(Purpose::ReadingAhead, reader.kept_bytes() as usize)
            && let Ok(ready) = timeout(STALLED_AFTER, &mut client).await
        {
            return ready;
        }
        reader.rest();
        client.await
    }

    fn frames(&self, records: Vec<Record>) -> Vec<Bytes> {
        let (mut headers, last_chunk) =
            (Vec::with_capacity(72 * records.len()), self.stream.last_chunk());
        for record in &records {
            let newest = last_chunk.unwrap_or(0).max(record.first_offset).to_be_bytes();
            let (newest, chunk_header) =
                (&newest[..if self.version == 2 { 8 } else { 0 }], record.chunk_header());
            headers.put_u32(
                (5 + newest.len() + chunk_header.len() + record.payload.data.len()) as u32,
            );
            headers.put_u16(key::DELIVER);
            headers.put_u16(self.version);
            headers.put_u8(self.subscription);
            headers.put_slice(newest);
            headers.put_slice(&chunk_header);
        }
        let header_bytes = headers.len() / records.len();
        let mut headers = Bytes::from(headers);
        records
            .into_iter()
            .flat_map(|record| [headers.split_to(header_bytes), record.payload.data])
            .collect()
    }
}
