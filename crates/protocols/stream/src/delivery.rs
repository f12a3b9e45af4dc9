//! Delivers one subscription's chunks, a chunk for each credit. The messages are not parsed:
//! a frame's header and the stored bytes go to the socket side by side.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use fairtail_broker::stream::{
    CHUNK_HEADER_BYTES, ReadError, Reader, Record, Registration, Stream,
};
use fairtail_broker::users::Direction;
use fairtail_net::memory::LoanPurpose;
use fairtail_stream_codec::{Code, Fault, Frame, key};
use futures_util::FutureExt;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::admission::Admission;
use crate::outbox::Outbox;

const STALL_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Deliveries of this size wait for room when memory is tight. Smaller ones never do.
const LARGE_DELIVERY_BYTES: usize = 64 * 1024;

pub(crate) struct DeliveryTask {
    pub subscription: u8,
    pub stream: Stream,
    pub admission: Admission,
    pub registration: Registration,
    pub credit: Arc<Semaphore>,
    pub outbox: Outbox,
    /// The version of Deliver. Version 2 adds the offset of the stream's newest chunk.
    pub version: u16,
    /// What the client agreed to in Tune.
    pub max_frame: usize,
}

impl DeliveryTask {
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
                Fault::new(Code::InternalError, "the stream cannot be read: see the server's log");
            self.outbox.close_with(Frame::close(fault).finish());
        }
    }

    async fn deliver(&self, mut reader: Reader) -> ReadError {
        let Self { credit, outbox, .. } = self;
        let mut held = None;
        loop {
            // Nothing is read until there is credit for it.
            drop(self.wait(&mut reader, credit.acquire()).await);
            self.wait(&mut reader, self.admission.await_quota(Direction::Read)).await;
            // While memory is tight, the connection has one chunk under way at a time.
            let is_tight = outbox.account.is_tight();
            if is_tight {
                self.wait(&mut reader, outbox.reserve_delivery(usize::MAX)).await;
            }
            let max_chunks = if is_tight { 1 } else { credit.available_permits() };
            let bytes = match reader.fill(max_chunks).await {
                Ok(bytes) => bytes as usize,
                Err(ReadError::Passing(error)) => {
                    tracing::warn!(%error, "a consumer waits for the object store or another node");
                    tokio::time::sleep(RETRY_DELAY).await;
                    continue;
                }
                Err(error) => return error,
            };
            let reserved = self.wait(&mut reader, outbox.reserve_delivery(bytes)).await;
            let is_large = bytes >= LARGE_DELIVERY_BYTES;
            if is_large && held.is_none() && outbox.account.is_tight() {
                // This hold is kept even if the reader drops its buffers meanwhile and must read
                // again.
                held = Some(self.wait(&mut reader, outbox.account.hold_when_free(bytes)).await);
            }
            let mut records = reader.take(max_chunks);
            if is_tight || !is_large {
                // Copied, or the chunk would keep alive the whole buffer that it was read in.
                for Record { payload, .. } in &mut records {
                    payload.data = Bytes::copy_from_slice(&payload.data);
                }
            }
            if !records.is_empty() {
                held = None;
                self.admission
                    .charge(Direction::Read, records.iter().map(|r| r.payload.data.len()).sum());
                credit.forget_permits(records.len());
                reserved.send_parts(self.frames(records));
                // Afterwards, so that nothing comes between the check for memory and its use.
                self.admission.take_turn(&self.stream, bytes).await;
            }
        }
    }

    /// Waits for the client to grant credit or to read. Meanwhile the reader keeps its read-ahead
    /// only for a limited time, and only if the node can lend the memory.
    async fn wait<T>(&self, reader: &mut Reader, client: impl Future<Output = T>) -> T {
        let mut client = std::pin::pin!(client);
        if let Some(ready) = client.as_mut().now_or_never() {
            return ready;
        }
        if let Some(_lent) =
            self.outbox.account.borrow(LoanPurpose::ReadAhead, reader.kept_bytes() as usize)
            && let Ok(ready) = timeout(STALL_TIMEOUT, &mut client).await
        {
            return ready;
        }
        reader.rest();
        client.await
    }

    fn frames(&self, records: Vec<Record>) -> Vec<Bytes> {
        let mut headers = Vec::with_capacity(72 * records.len());
        let last_chunk = self.stream.last_chunk();
        for record in &records {
            let newest = last_chunk.unwrap_or(0).max(record.first_offset).to_be_bytes();
            let newest = &newest[..if self.version == 2 { 8 } else { 0 }];
            let chunk_header = record.chunk_header();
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
