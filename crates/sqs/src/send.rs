//! SendMessage and SendMessageBatch.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};
use fairtail_broker::queue::{Message, Outgoing, Queue};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::batch::{self, BatchRequest, BatchResult};
use crate::caller::Caller;
use crate::content::{self, Attributes, Digest};
use crate::error::{Error, Kind, in_range, invalid, required};
use crate::fields::{RawText, Text};

const LARGEST_BATCH: usize = 1 << 20;

/// SendMessage's request, and an entry of a batch.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Send<'a> {
    #[serde(borrow)]
    queue_url: Option<Text<'a>>,
    id: Option<Text<'a>>,
    message_body: Option<RawText<'a>>,
    delay_seconds: Option<i64>,
    #[serde(default)]
    message_attributes: Attributes<'a>,
    #[serde(default)]
    message_system_attributes: Attributes<'a>,
    message_group_id: Option<Text<'a>>,
    message_deduplication_id: Option<Text<'a>>,
}

#[derive(Serialize)]
pub(crate) struct Sent {
    #[serde(rename = "MessageId")]
    id: Uuid,
    #[serde(rename = "MD5OfMessageBody")]
    body: Digest,
    #[serde(rename = "MD5OfMessageAttributes", skip_serializing_if = "Option::is_none")]
    attributes: Option<Digest>,
    #[serde(rename = "MD5OfMessageSystemAttributes", skip_serializing_if = "Option::is_none")]
    system_attributes: Option<Digest>,
}

pub(crate) async fn one(caller: &Caller<'_>, request: Send<'_>) -> Result<Sent, Error> {
    let queue = caller.queue(request.queue_url.as_ref()).await?;
    batch::only(send(caller, &queue, vec![request]).await?)
}

pub(crate) async fn batch<'a>(
    caller: &Caller<'_>,
    mut request: BatchRequest<'a, Send<'a>>,
) -> Result<BatchResult<'a, Sent>, Error> {
    let queue = caller.queue(request.queue_url.as_ref()).await?;
    let ids = batch::check_ids(request.entries.0.iter_mut().map(|entry| entry.id.take()))?;
    Ok(BatchResult::new(ids, send(caller, &queue, request.entries.0).await?))
}

async fn send(
    caller: &Caller<'_>,
    queue: &Queue,
    entries: Vec<Send<'_>>,
) -> Result<Vec<Result<Sent, Error>>, Error> {
    let is_batch = entries.len() > 1;
    let mut scratch = BytesMut::with_capacity(32 * entries.len());
    let checked = entries.into_iter().map(|entry| check(entry, caller.body, &mut scratch));
    let (messages, mut outcomes) = batch::split(checked);
    let size: usize = messages.iter().map(|(message, _)| message.size()).sum();
    if is_batch && size > LARGEST_BATCH {
        let cause = format!(
            "A batch's messages have at most {LARGEST_BATCH} bytes, and these have {size}."
        );
        return Err(Kind::BatchRequestTooLong.with(cause));
    }
    if !messages.is_empty() {
        batch::refuse(&mut outcomes, queue.send(Outgoing::new(messages)).await?);
    }
    Ok(outcomes)
}

type Delayed = (Message, Option<u32>);

fn check(
    entry: Send<'_>,
    request: &Bytes,
    scratch: &mut BytesMut,
) -> Result<(Delayed, Sent), Error> {
    let body =
        match required(entry.message_body.filter(|body| !body.0.is_empty()), "MessageBody")?.0 {
            Cow::Borrowed(body) => request.slice_ref(body),
            Cow::Owned(body) => body.into(),
        };
    if !content::is_allowed_text(&body) {
        let allowed = "#x9, #xA, #xD, #x20 to #xD7FF, #xE000 to #xFFFD and #x10000 to #x10FFFF";
        return Err(Kind::InvalidMessageContents
            .with(format!("A body may have only the characters {allowed}.")));
    }
    let delay = in_range(entry.delay_seconds, 0..=900, "DelaySeconds")?;
    if entry.message_deduplication_id.is_some() {
        return Err(invalid("MessageDeduplicationId", "only FIFO queues take one"));
    }
    let is_group =
        |id: &str| (1..=128).contains(&id.len()) && id.bytes().all(|b| b.is_ascii_graphic());
    if !entry.message_group_id.as_deref().is_none_or(is_group) {
        return Err(invalid(
            "MessageGroupId",
            "it is 1 to 128 letters, digits or punctuation marks",
        ));
    }
    let attributes = content::check_attributes(&entry.message_attributes)?;
    let trace_header = content::check_system_attributes(&entry.message_system_attributes)?;
    let sent = Sent {
        id: Uuid::new_v4(),
        body: Digest::of_body(&body),
        attributes: Digest::of_attributes(&attributes),
        system_attributes: Digest::of_attributes(&trace_header),
    };
    let mut keep = |bytes: &[u8]| {
        scratch.extend_from_slice(bytes);
        scratch.split().freeze()
    };
    let message = Message {
        id: keep(sent.id.as_bytes()),
        body_md5: keep(&sent.body.0),
        body,
        attributes,
        tenant: entry.message_group_id.as_deref().unwrap_or_default().into(),
        trace_header: trace_header
            .map(|header| String::from_utf8_lossy(&header.value).into())
            .unwrap_or_default(),
    };
    Ok(((message, delay), sent))
}
