//! Reads a queue's messages from its log.

use bytes::Bytes;
use fairtail_log::{Damage, Millis};
use fairtail_queue::api::{Attribute, Message, Peeked};
use fairtail_tier::{Error, LogView, Tier};
use futures_util::{StreamExt, TryStreamExt};
use prost::Message as _;

use crate::router::{Attempt, read_failure};

const MAX_PEEKED_BODY_BYTES: usize = 4096;
const MAX_PEEKED_ATTRIBUTE_BYTES: usize = 1024;
/// Each read may bring in a block from the store.
const MAX_CONCURRENT_PEEKS: usize = 8;

/// The message at an offset and when it was written, unless it has been dropped.
pub(super) async fn message(
    tier: &Tier,
    view: &LogView,
    offset: u64,
) -> Result<Option<(Message, Millis)>, Error> {
    // The future that reads a disk or the store is large, and is seldom needed.
    let record = match view.tail_record(offset) {
        None => Box::pin(tier.record_at(view, offset)).await?,
        recent => recent,
    };
    let Some(record) = record else { return Ok(None) };
    let body = record.payload.body((offset - record.first_offset) as usize);
    let damage = || {
        let damage = Damage::Invalid("a message cannot be decoded");
        fairtail_storage::Error::damaged(view.dir().path(), 0, damage)
    };
    let message = body.and_then(|body| Message::decode(body).ok()).ok_or_else(damage)?;
    // A fragment that is rewritten keeps an empty entry for each message that has gone.
    Ok((!message.id.is_empty()).then_some((message, record.time)))
}

/// Adds each message, cut short, and leaves out those that have been dropped meanwhile.
pub(super) async fn fill_peeked(tier: &Tier, view: &LogView, all: &mut Vec<Peeked>) -> Attempt<()> {
    let fill = |peeked: Peeked| async move {
        let read = message(tier, view, peeked.key.offset).await.map_err(read_failure)?;
        Attempt::Ok(read.map(|(message, written)| with_message(peeked, message, written)))
    };
    let reads =
        futures_util::stream::iter(std::mem::take(all)).map(fill).buffered(MAX_CONCURRENT_PEEKS);
    let filled: Vec<_> = reads.try_collect().await?;
    all.extend(filled.into_iter().flatten());
    Ok(())
}

fn with_message(peeked: Peeked, mut message: Message, written: Millis) -> Peeked {
    let origin = message.origin.clone().unwrap_or_default();
    let cut_value =
        |attribute: &mut Attribute| cut(&mut attribute.value, MAX_PEEKED_ATTRIBUTE_BYTES);
    message.id = Bytes::copy_from_slice(&message.id);
    message.body_digest = Bytes::new();
    Peeked {
        sent: if origin.first_sent > 0 { origin.first_sent } else { written },
        receives: peeked.receives.saturating_add(origin.receives),
        body_bytes: cut(&mut message.body, MAX_PEEKED_BODY_BYTES),
        attribute_bytes: message.attributes.iter_mut().map(cut_value).collect(),
        message,
        ..peeked
    }
}

/// Cuts text between characters, and returns the size before. A slice would keep the whole record
/// in memory, so it copies.
fn cut(bytes: &mut Bytes, max_bytes: usize) -> u64 {
    let end = match str::from_utf8(bytes) {
        Ok(text) => text.floor_char_boundary(max_bytes),
        Err(_) => max_bytes.min(bytes.len()),
    };
    std::mem::replace(bytes, Bytes::copy_from_slice(&bytes[..end])).len() as u64
}
