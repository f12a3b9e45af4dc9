//! The actions on a receipt handle: DeleteMessage, ChangeMessageVisibility and their batches.

use fairtail_broker::queue::{Queue, Receipt, VisibilityChange};
use serde::{Deserialize, Serialize};

use crate::batch::{self, BatchRequest, BatchResult};
use crate::caller::Caller;
use crate::error::{Error, Kind, in_range, required};
use crate::fields::Text;
use crate::receive::MAX_VISIBILITY;

/// The request of a single action, and an entry of a batch.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Entry<'a> {
    #[serde(borrow)]
    queue_url: Option<Text<'a>>,
    id: Option<Text<'a>>,
    receipt_handle: Option<Text<'a>>,
    visibility_timeout: Option<i64>,
}

/// An entry that succeeds has only its id.
#[derive(Serialize)]
pub(crate) struct Nothing {}

type Outcomes = Vec<Result<Nothing, Error>>;

pub(crate) async fn delete(caller: &Caller<'_>, request: Entry<'_>) -> Result<Nothing, Error> {
    let queue = caller.queue(request.queue_url.as_ref()).await?;
    batch::only(delete_all(&queue, &[request]).await?)
}

pub(crate) async fn delete_batch<'a>(
    caller: &Caller<'_>,
    mut request: BatchRequest<'a, Entry<'a>>,
) -> Result<BatchResult<'a, Nothing>, Error> {
    let queue = caller.queue(request.queue_url.as_ref()).await?;
    let ids = batch::check_ids(request.entries.0.iter_mut().map(|entry| entry.id.take()))?;
    Ok(BatchResult::new(ids, delete_all(&queue, &request.entries.0).await?))
}

pub(crate) async fn change(caller: &Caller<'_>, request: Entry<'_>) -> Result<Nothing, Error> {
    let queue = caller.queue(request.queue_url.as_ref()).await?;
    batch::only(change_all(&queue, &[request]).await?)
}

pub(crate) async fn change_batch<'a>(
    caller: &Caller<'_>,
    mut request: BatchRequest<'a, Entry<'a>>,
) -> Result<BatchResult<'a, Nothing>, Error> {
    let queue = caller.queue(request.queue_url.as_ref()).await?;
    let ids = batch::check_ids(request.entries.0.iter_mut().map(|entry| entry.id.take()))?;
    Ok(BatchResult::new(ids, change_all(&queue, &request.entries.0).await?))
}

async fn delete_all(queue: &Queue, entries: &[Entry<'_>]) -> Result<Outcomes, Error> {
    let checked = entries.iter().map(|entry| Ok((receipt(queue, entry)?, Nothing {})));
    let (receipts, mut outcomes) = batch::split(checked);
    if !receipts.is_empty() {
        batch::refuse(&mut outcomes, queue.delete(receipts).await?);
    }
    Ok(outcomes)
}

async fn change_all(queue: &Queue, entries: &[Entry<'_>]) -> Result<Outcomes, Error> {
    let (changes, mut outcomes) = batch::split(entries.iter().map(|entry| {
        let seconds = in_range(entry.visibility_timeout, 0..=MAX_VISIBILITY, "VisibilityTimeout")?;
        let (receipt, seconds) = (receipt(queue, entry)?, required(seconds, "VisibilityTimeout")?);
        Ok((VisibilityChange { receipt, seconds }, Nothing {}))
    }));
    if !changes.is_empty() {
        batch::refuse(&mut outcomes, queue.change_visibility(changes).await?);
    }
    Ok(outcomes)
}

fn receipt(queue: &Queue, entry: &Entry<'_>) -> Result<Receipt, Error> {
    let handle =
        required(entry.receipt_handle.as_deref().filter(|h| !h.is_empty()), "ReceiptHandle")?;
    queue.receipt(handle).ok_or_else(|| {
        Kind::ReceiptHandleIsInvalid.with("The receipt handle is not one of this queue.")
    })
}
