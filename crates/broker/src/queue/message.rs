//! A queue's message as the log stores it.

use std::ops::Range;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SendRefusal {
    #[error("a message of this queue has at most {0} bytes")]
    TooLarge(u32),
    #[error("{0} tenants already have messages in this queue")]
    TooManyTenants(u64),
}

/// The messages of one send, encoded into one buffer before they reach the driver.
#[derive(Default)]
pub struct Outgoing {
    pub(super) encoded: Vec<u8>,
    pub(super) messages: Vec<Encoded>,
}

pub(super) struct Encoded {
    pub range: Range<usize>,
    pub size: usize,
    pub tenant: String,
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
            let size = message.size();
            Encoded { range: start..encoded.len(), size, tenant: message.tenant, delay_seconds }
        });
        Self { messages: messages.collect(), encoded }
    }

    pub(super) fn bytes(&self) -> usize {
        self.encoded.len()
    }
}
