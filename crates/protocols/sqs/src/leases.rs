//! The actions on a receipt handle: DeleteMessage, ChangeMessageVisibility and their batches.

use fairtail_broker::definition::queue::MAX_VISIBILITY_SECONDS;
use fairtail_broker::queue::{Queue, Receipt, VisibilityChange};
use serde::{Deserialize, Serialize};

use crate::batch::{self, BatchRequest, BatchResult};
use crate::caller::Caller;
use crate::error::{Error, ErrorKind, in_range, required};
use crate::fields::Text;

/// The request of a single action, and an entry of a batch.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ReceiptEntry<'a> {
    #[serde(borrow)]
    queue_url: Option<Text<'a>>,
    id: Option<Text<'a>>,
    receipt_handle: Option<Text<'a>>,
    visibility_timeout: Option<i64>,
}

/// The result of a successful entry, which has only its id.
#[derive(Serialize)]
pub(crate) struct EmptyResult {}

type Outcomes = Vec<Result<EmptyResult, Error>>;

pub(crate) async fn delete(
    caller: &Caller<'_>,
    request: ReceiptEntry<'_>,
) -> Result<EmptyResult, Error> {
    let queue = caller.queue(request.queue_url.as_ref()).await?;
    batch::only(delete_all(caller, &queue, &[request]).await?)
}

pub(crate) async fn delete_batch<'a>(
    caller: &Caller<'_>,
    mut request: BatchRequest<'a, ReceiptEntry<'a>>,
) -> Result<BatchResult<'a, EmptyResult>, Error> {
    let queue = caller.queue(request.queue_url.as_ref()).await?;
    let ids = batch::check_ids(request.entries.0.iter_mut().map(|entry| entry.id.take()))?;
    Ok(BatchResult::new(ids, delete_all(caller, &queue, &request.entries.0).await?))
}

pub(crate) async fn change(
    caller: &Caller<'_>,
    request: ReceiptEntry<'_>,
) -> Result<EmptyResult, Error> {
    let queue = caller.queue(request.queue_url.as_ref()).await?;
    batch::only(change_all(&queue, &[request]).await?)
}

pub(crate) async fn change_batch<'a>(
    caller: &Caller<'_>,
    mut request: BatchRequest<'a, ReceiptEntry<'a>>,
) -> Result<BatchResult<'a, EmptyResult>, Error> {
    let queue = caller.queue(request.queue_url.as_ref()).await?;
    let ids = batch::check_ids(request.entries.0.iter_mut().map(|entry| entry.id.take()))?;
    Ok(BatchResult::new(ids, change_all(&queue, &request.entries.0).await?))
}

async fn delete_all(
    caller: &Caller<'_>,
    queue: &Queue,
    entries: &[ReceiptEntry<'_>],
) -> Result<Outcomes, Error> {
    let checked = entries.iter().map(|entry| Ok((receipt(queue, entry)?, EmptyResult {})));
    let (receipts, mut outcomes) = batch::split(checked);
    if !receipts.is_empty() {
        let deleted = queue.delete(receipts).await?;
        caller.connection.join(deleted.consumer);
        batch::refuse(&mut outcomes, deleted.refusals);
    }
    Ok(outcomes)
}

async fn change_all(queue: &Queue, entries: &[ReceiptEntry<'_>]) -> Result<Outcomes, Error> {
    let (changes, mut outcomes) = batch::split(entries.iter().map(|entry| {
        let seconds =
            in_range(entry.visibility_timeout, 0..=MAX_VISIBILITY_SECONDS, "VisibilityTimeout")?;
        let receipt = receipt(queue, entry)?;
        let seconds = required(seconds, "VisibilityTimeout")?;
        let max_total_seconds = Some(MAX_VISIBILITY_SECONDS);
        Ok((VisibilityChange { receipt, seconds, max_total_seconds }, EmptyResult {}))
    }));
    if !changes.is_empty() {
        batch::refuse(&mut outcomes, queue.change_visibility(changes).await?);
    }
    Ok(outcomes)
}

fn receipt(queue: &Queue, entry: &ReceiptEntry<'_>) -> Result<Receipt, Error> {
    let handle =
        required(entry.receipt_handle.as_deref().filter(|h| !h.is_empty()), "ReceiptHandle")?;
    queue.receipt(handle).ok_or_else(|| {
        ErrorKind::ReceiptHandleIsInvalid.with("The receipt handle is not one of this queue.")
    })
}
