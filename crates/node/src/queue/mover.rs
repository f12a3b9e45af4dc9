//! Reads the messages that are departing from one queue, and writes them to their next.

use std::sync::Arc;

use bytes::Bytes;
use fairtail_log::LogId;
use fairtail_machine::Error;
use fairtail_metadata::LogKind;
use fairtail_queue::api::{DeadLetterOrigin, Message, Operation, SendBatch, SendEntry};
use fairtail_queue::machine::{MoveBatch, MoveReport};
use fairtail_queue::{Arrival, Lease, MoveError};
use uuid::Uuid;

use super::call::execute;
use super::read;
use crate::random::random_bytes;
use crate::registry::LogHandle;
use crate::router::Router;

/// Bodies are read up to this much, and the rest wait for the next batch.
const MAX_BATCH_BYTES: usize = 4 << 20;

#[derive(Debug, PartialEq, Eq)]
enum Destination {
    Id(LogId),
    Name(String),
}

struct Prepared {
    lease: Lease,
    destination: Destination,
    sending: SendEntry,
}

pub(super) async fn run(router: &Arc<Router>, source: &LogHandle, batch: &MoveBatch) -> MoveReport {
    let mut report = MoveReport { term: batch.term, arrived: Vec::new(), failed: None };
    let mut ready = Vec::new();
    let mut bytes = 0;
    for &lease in &batch.leases {
        match prepare(router, source, batch, lease).await {
            Ok(Some(prepared)) => {
                bytes += prepared.sending.message.size();
                ready.push(prepared);
            }
            Ok(None) => {}
            Err(error) => report.failed = Some((lease, error)),
        }
        if report.failed.is_some() || bytes >= MAX_BATCH_BYTES {
            break;
        }
    }
    for run in ready.chunk_by(|a, b| a.destination == b.destination) {
        let Prepared { lease, destination, .. } = &run[0];
        let messages =
            SendBatch::new(run.iter().map(|prepared| prepared.sending.clone()).collect());
        if let Err(error) = send(router, destination, messages).await {
            tracing::warn!(log = %source.id, to = ?destination, %error, "cannot move messages");
            let error = match error {
                Error::NotFound => MoveError::NoSuchQueue,
                _ => MoveError::Unavailable,
            };
            report.failed = Some((*lease, error));
            break;
        }
        report.arrived.extend(run.iter().map(|prepared| prepared.lease));
    }
    report
}

async fn send(router: &Arc<Router>, to: &Destination, messages: SendBatch) -> Result<(), Error> {
    let log = match *to {
        Destination::Name(ref name) => router.find(LogKind::Queue, name).await?,
        Destination::Id(id) => {
            if router.log(id).is_none() {
                router.sync_catalogue().await?;
            }
            router.log(id).ok_or(Error::NotFound)?
        }
    };
    execute(router, &log, Operation::Send(messages)).await.map(drop)
}

/// The message as its next queue is to have it. None if it has been dropped.
async fn prepare(
    router: &Router,
    source: &LogHandle,
    batch: &MoveBatch,
    lease: Lease,
) -> Result<Option<Prepared>, MoveError> {
    let view = source.replica().ok_or(MoveError::Unavailable)?.view;
    let read = read::message(router.tier(), &view, lease.message.offset).await.map_err(|error| {
        tracing::error!(log = %source.id, %error, "cannot read a message to move it");
        if error.is_transient() || view.is_closed() {
            MoveError::Unavailable
        } else {
            MoveError::Unreadable
        }
    });
    let Some((mut message, written)) = read? else { return Ok(None) };
    let origin = message.origin.take().unwrap_or_default();
    let moved_from = Some(Arrival { source: source.id.0, departure: lease.departure });
    if lease.is_redriven {
        let is_allowed = |queue: &String| batch.origins.is_empty() || batch.origins.contains(queue);
        let destination = match lease.to {
            0 if origin.queue.is_empty() || !is_allowed(&origin.queue) => {
                return Err(MoveError::NoSource);
            }
            0 => Destination::Name(origin.queue),
            id => Destination::Id(LogId(id)),
        };
        let id = uuid::Builder::from_random_bytes(random_bytes()).into_uuid();
        message.id = Bytes::copy_from_slice(id.as_bytes());
        let sending = SendEntry { message, moved_from, ..SendEntry::default() };
        return Ok(Some(Prepared { lease, destination, sending }));
    }

    let first = |earlier, here| if earlier > 0 { earlier } else { here };
    let entry = router.catalogue.entry(source.id);
    let origin = DeadLetterOrigin {
        queue: entry.map(|entry| entry.name.clone()).unwrap_or_default(),
        receives: origin.receives.saturating_add(lease.receive_count),
        first_received: first(origin.first_received, lease.first_received),
        // A FIFO queue's dead letter starts its retention period again.
        first_sent: if batch.is_fifo { 0 } else { first(origin.first_sent, written) },
    };
    if batch.is_fifo {
        message.deduplication_id = Uuid::from_slice(&message.id).unwrap_or_default().to_string();
    }
    let message = Message { origin: Some(origin), ..message };
    let sending =
        SendEntry { message, moved_from, delay_seconds: Some(0), is_id_of_content: false };
    Ok(Some(Prepared { lease, destination: Destination::Id(LogId(lease.to)), sending }))
}
