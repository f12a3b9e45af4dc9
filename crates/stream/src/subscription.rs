//! Delivers one subscription's chunks, a chunk for each credit. The messages are not parsed or
//! copied: a frame's header and the stored bytes go to the socket side by side.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use fairtail_broker::Error;
use fairtail_broker::stream::{Cursor, Record};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::code::{Code, Fault, key};
use crate::outbox::Outbox;
use crate::session::close_frame;

const MOST_CREDIT: usize = 1 << 28;

pub(crate) struct Subscription {
    pub stream: u64,
    credit: Arc<Semaphore>,
    task: JoinHandle<()>,
}

impl Subscription {
    pub(crate) fn start(id: u8, stream: u64, cursor: Cursor, credit: u16, outbox: Outbox) -> Self {
        let credit = Arc::new(Semaphore::new(credit.into()));
        let granted = credit.clone();
        let task = tokio::spawn(async move {
            match deliver(id, cursor, &granted, &outbox).await {
                // The session hears of the deletion too, and tells the client.
                Error::NotFound => {}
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
        Self { stream, credit, task }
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

async fn deliver(id: u8, mut cursor: Cursor, credit: &Semaphore, outbox: &Outbox) -> Error {
    loop {
        // Nothing is read until there is credit for it.
        drop(credit.acquire().await);
        match cursor.next(credit.available_permits()).await {
            Ok(records) => {
                credit.forget_permits(records.len());
                outbox.deliver(frames(id, records)).await;
            }
            Err(error) => return error.into(),
        }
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
