//! A queue's message as the log stores it.

use bytes::Bytes;
use fairtail_log::{Damage, Millis};
use fairtail_queue::{Arrival, Id};
use fairtail_tier::{Error, LogView, Tier};
use prost::Message as _;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Message {
    /// The 16 bytes of a UUID.
    #[prost(bytes = "bytes", tag = "1")]
    pub id: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub body: Bytes,
    /// Kept so that it is computed once, however often the message is received.
    #[prost(bytes = "bytes", tag = "3")]
    pub body_md5: Bytes,
    /// Sorted by name.
    #[prost(message, repeated, tag = "4")]
    pub attributes: Vec<Attribute>,
    /// Empty if it names none.
    #[prost(string, tag = "5")]
    pub tenant: String,
    #[prost(string, tag = "6")]
    pub trace_header: String,
    /// In a FIFO queue.
    #[prost(string, tag = "7")]
    pub deduplication_id: String,
    #[prost(message, optional, tag = "8")]
    pub past: Option<DeadLetterOrigin>,
}

/// What a dead letter brings along from the queue that it was in.
#[derive(Clone, PartialEq, prost::Message)]
pub struct DeadLetterOrigin {
    #[prost(string, tag = "1")]
    pub queue: String,
    #[prost(uint32, tag = "2")]
    pub receives: u32,
    #[prost(uint64, tag = "3")]
    pub first_received: Millis,
    /// Zero if its time starts again.
    #[prost(uint64, tag = "4")]
    pub first_sent: Millis,
}

/// The message at an offset and when it was written, unless it has been dropped.
pub(super) async fn read(
    tier: &Tier,
    view: &LogView,
    offset: u64,
) -> Result<Option<(Message, Millis)>, Error> {
    // The future that reads a disk or the store is large, and is seldom needed.
    let record = match view.recent_record(offset) {
        None => Box::pin(tier.record_at(view, offset)).await?,
        recent => recent,
    };
    let Some(record) = record else { return Ok(None) };
    let body = record.payload.body((offset - record.first_offset) as usize);
    let damage = || {
        fairtail_storage::Error::damaged(
            view.dir().path(),
            0,
            Damage::Invalid("a message cannot be decoded"),
        )
    };
    let message = body.and_then(|body| Message::decode(body).ok()).ok_or_else(damage)?;
    // A fragment that is rewritten keeps an empty entry for each message that has gone.
    Ok((!message.id.is_empty()).then_some((message, record.time)))
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub data_type: String,
    #[prost(bytes = "bytes", tag = "3")]
    pub value: Bytes,
}

impl Attribute {
    pub fn is_binary(&self) -> bool {
        self.data_type.starts_with("Binary")
    }
}

impl Message {
    /// What counts against a queue's largest message size.
    pub fn size(&self) -> usize {
        let attribute = |a: &Attribute| a.name.len() + a.data_type.len() + a.value.len();
        self.body.len() + self.attributes.iter().map(attribute).sum::<usize>()
    }
}

/// Why one entry of a request was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum Reason {
    TooLarge = 0,
    TooManyTenants = 1,
    Gone = 2,
    Superseded = 3,
    HiddenTooLong = 4,
    DelayedTooLong = 5,
    Throttled = 6,
}

#[derive(Clone, prost::Message)]
pub struct Refusal {
    #[prost(uint32, tag = "1")]
    pub position: u32,
    #[prost(enumeration = "Reason", tag = "2")]
    reason: i32,
    #[prost(string, tag = "3")]
    pub cause: String,
}

impl Refusal {
    pub(super) fn new(position: usize, reason: Reason, cause: impl ToString) -> Self {
        Self { position: position as u32, reason: reason.into(), cause: cause.to_string() }
    }
}

/// The messages of one send, encoded into one buffer before they reach the driver.
#[derive(Clone, prost::Message)]
pub struct Outgoing {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) encoded: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub(super) messages: Vec<Encoded>,
    /// Its sender is bound to a tenant, so no other tenant's message counts as its duplicate.
    #[prost(bool, tag = "3")]
    pub(super) is_bound: bool,
}

#[derive(Clone, prost::Message)]
pub(super) struct Encoded {
    /// Of its encoding.
    #[prost(uint32, tag = "1")]
    pub length: u32,
    #[prost(uint32, tag = "2")]
    pub size: u32,
    #[prost(string, tag = "3")]
    pub tenant: String,
    #[prost(uint32, optional, tag = "4")]
    pub delay_seconds: Option<u32>,
    #[prost(message, optional, tag = "5")]
    pub identity: Option<Identity>,
    #[prost(message, optional, tag = "6")]
    pub arrival: Option<Arrival>,
    #[prost(uint64, tag = "7")]
    pub first_sent: Millis,
}

#[derive(Clone, prost::Message)]
pub(super) struct Identity {
    #[prost(string, tag = "1")]
    pub deduplication_id: String,
    #[prost(bool, tag = "2")]
    pub is_of_content: bool,
    #[prost(message, required, tag = "3")]
    pub message: Id,
}

#[derive(Clone, Default)]
pub struct Sending {
    pub message: Message,
    /// It takes the place of the queue's own.
    pub delay_seconds: Option<u32>,
    /// The sender gave no deduplication id, and the queue may not allow that.
    pub is_id_of_content: bool,
    /// Set if another queue moves it here.
    pub arrival: Option<Arrival>,
}

#[derive(prost::Message)]
pub struct Sent {
    #[prost(message, repeated, tag = "1")]
    pub refusals: Vec<Refusal>,
    /// From a FIFO queue: one for each message that was not refused.
    #[prost(message, repeated, tag = "2")]
    pub stored: Vec<Stored>,
}

/// The message itself, or the original that it repeats.
#[derive(prost::Message)]
pub struct Stored {
    #[prost(message, optional, tag = "1")]
    pub id: Option<Id>,
    #[prost(uint64, tag = "2")]
    pub offset: u64,
}

impl Outgoing {
    pub fn new(messages: Vec<Sending>) -> Self {
        let bytes = messages.iter().map(|sending| sending.message.encoded_len()).sum();
        let mut encoded = Vec::with_capacity(bytes);
        let messages = messages.into_iter().map(
            |Sending { message, delay_seconds, is_id_of_content, arrival }| {
                let start = encoded.len();
                message.encode(&mut encoded).expect("a vector grows");
                let (length, size) = ((encoded.len() - start) as u32, message.size() as u32);
                let Message { id, tenant, deduplication_id, past, .. } = message;
                let identity =
                    (!deduplication_id.is_empty() && arrival.is_none()).then(|| Identity {
                        deduplication_id,
                        is_of_content: is_id_of_content,
                        message: id.first_chunk().copied().unwrap_or_default().into(),
                    });
                let first_sent = past.map_or(0, |past| past.first_sent);
                Encoded { length, size, tenant, delay_seconds, identity, arrival, first_sent }
            },
        );
        Self { messages: messages.collect(), encoded: encoded.into(), is_bound: false }
    }

    /// Each message with its encoding.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Encoded, &[u8])> {
        let mut rest = &self.encoded[..];
        self.messages.iter().map_while(move |m| Some((m, rest.split_off(..m.length as usize)?)))
    }
}
