//! Delivers one subscription's chunks, a chunk for each credit. The messages are not parsed or
//! copied: a frame's header and the stored bytes go to the socket side by side.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use fairtail_broker::stream::{ReadError, Reader, Record, Start, Stream};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::code::{Code, Fault, key};
use crate::outbox::Outbox;
use crate::request::Correlation;
use crate::response::Frame;
use crate::session::close_frame;

const MOST_CREDIT: usize = 1 << 28;
const STALLED_AFTER: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const SEEK_PATIENCE: Duration = Duration::from_millis(2);

pub(crate) struct Subscription {
    pub stream: u64,
    credit: Arc<Semaphore>,
    task: JoinHandle<()>,
    is_answered: oneshot::Receiver<()>,
}

impl Subscription {
    /// Finds the start and sends the response apart from the session, since that may wait for
    /// the store while the connection has other work.
    pub(crate) fn start(
        id: u8,
        stream: Stream,
        start: Start,
        credit: u16,
        correlation: Correlation,
        outbox: Outbox,
    ) -> Self {
        let (stream_id, credit) = (stream.id(), Arc::new(Semaphore::new(credit.into())));
        let granted = credit.clone();
        let (answered, is_answered) = oneshot::channel();
        let task = tokio::spawn(async move {
            let reader = stream.subscribe(start).await.inspect_err(|error| {
                tracing::warn!(%error, "cannot find where a subscription starts");
                granted.close();
            });
            let code = reader.as_ref().map_or_else(|error| error.clone().into(), |_| Code::Ok);
            outbox.send(Frame::response(key::SUBSCRIBE, correlation, code)).await;
            drop(answered);
            let Ok(reader) = reader else { return };
            match deliver(id, reader, &granted, &outbox).await {
                // The session hears of the deletion too, and tells the client.
                ReadError::Deleted => {}
                error => {
                    // The protocol has no error for one subscription, and skipping would hide a gap.
                    tracing::error!(%error, "closing a consumer whose stream cannot be read");
                    let fault = Fault(
                        Code::InternalError,
                        "the stream cannot be read: see the server's log",
                    );
                    outbox.close_with(close_frame(fault));
                }
            }
        });
        Self { stream: stream_id, credit, task, is_answered }
    }

    /// Keeps responses in the order of their requests, unless the store is slow.
    pub(crate) async fn answered(&mut self, start: Start) {
        let patience = if matches!(start, Start::Time(_)) { SEEK_PATIENCE } else { Duration::MAX };
        let _ = timeout(patience, &mut self.is_answered).await;
    }

    pub(crate) fn was_refused(&self) -> bool {
        self.credit.is_closed()
    }

    pub(crate) fn grant(&self, credit: u16) {
        if self.credit.available_permits() < MOST_CREDIT {
            self.credit.add_permits(credit.into());
        }
    }

    /// Once this returns, no further chunk is put in the outbox.
    pub(crate) async fn end(mut self) {
        self.task.abort();
        let _ = (&mut self.task).await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn deliver(id: u8, mut reader: Reader, credit: &Semaphore, outbox: &Outbox) -> ReadError {
    loop {
        // Nothing is read until there is credit for it, and a stalled consumer holds no memory.
        if timeout(STALLED_AFTER, credit.acquire()).await.is_err() {
            reader.rest();
            drop(credit.acquire().await);
        }
        let most = credit.available_permits();
        let bytes = match reader.fill(most).await {
            Ok(bytes) => bytes as usize,
            Err(ReadError::Passing(error)) => {
                tracing::warn!(%error, "a consumer waits for the object store or another node");
                tokio::time::sleep(RETRY_AFTER).await;
                continue;
            }
            Err(error) => return error,
        };
        let Ok(reserved) = timeout(STALLED_AFTER, outbox.reserve_delivery(bytes)).await else {
            reader.rest();
            outbox.reserve_delivery(bytes).await;
            continue;
        };
        let records = reader.take(most);
        credit.forget_permits(records.len());
        reserved.send_parts(frames(id, records));
    }
}

fn frames(subscription: u8, records: Vec<Record>) -> Vec<Bytes> {
    let mut headers = Vec::with_capacity(64 * records.len());
    for record in &records {
        let chunk_header = record.chunk_header();
        headers.put_u32((5 + chunk_header.len() + record.payload.data.len()) as u32);
        headers.put_u16(key::DELIVER);
        headers.put_u16(1);
        headers.put_u8(subscription);
        headers.put_slice(&chunk_header);
    }
    let header_bytes = headers.len() / records.len();
    let mut headers = Bytes::from(headers);
    records
        .into_iter()
        .flat_map(|record| [headers.split_to(header_bytes), record.payload.data])
        .collect()
}
