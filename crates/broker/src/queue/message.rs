//! A queue's message as the log stores it.

use bytes::Bytes;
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
}

impl Outgoing {
    /// A delay takes the place of the queue's own.
    pub fn new(messages: Vec<(Message, Option<u32>)>) -> Self {
        let bytes = messages.iter().map(|(message, _)| message.encoded_len()).sum();
        let mut encoded = Vec::with_capacity(bytes);
        let messages = messages.into_iter().map(|(message, delay_seconds)| {
            let start = encoded.len();
            message.encode(&mut encoded).expect("a vector grows");
            let (length, size) = ((encoded.len() - start) as u32, message.size() as u32);
            Encoded { length, size, tenant: message.tenant, delay_seconds }
        });
        Self { messages: messages.collect(), encoded: encoded.into() }
    }

    /// Each message with its encoding.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Encoded, &[u8])> {
        let mut rest = &self.encoded[..];
        self.messages.iter().map_while(move |m| Some((m, rest.split_off(..m.length as usize)?)))
    }
}
