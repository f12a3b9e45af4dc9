//! The protocol's command keys and response codes.

use fairtail_broker::Error;

pub(crate) mod key {
    pub(crate) const DECLARE_PUBLISHER: u16 = 0x01;
    pub(crate) const PUBLISH: u16 = 0x02;
    pub(crate) const PUBLISH_CONFIRM: u16 = 0x03;
    pub(crate) const PUBLISH_ERROR: u16 = 0x04;
    pub(crate) const QUERY_SEQUENCE: u16 = 0x05;
    pub(crate) const DELETE_PUBLISHER: u16 = 0x06;
    pub(crate) const SUBSCRIBE: u16 = 0x07;
    pub(crate) const DELIVER: u16 = 0x08;
    pub(crate) const CREDIT: u16 = 0x09;
    pub(crate) const STORE_OFFSET: u16 = 0x0a;
    pub(crate) const QUERY_OFFSET: u16 = 0x0b;
    pub(crate) const UNSUBSCRIBE: u16 = 0x0c;
    pub(crate) const CREATE: u16 = 0x0d;
    pub(crate) const DELETE: u16 = 0x0e;
    pub(crate) const METADATA: u16 = 0x0f;
    pub(crate) const METADATA_UPDATE: u16 = 0x10;
    pub(crate) const PEER_PROPERTIES: u16 = 0x11;
    pub(crate) const SASL_HANDSHAKE: u16 = 0x12;
    pub(crate) const SASL_AUTHENTICATE: u16 = 0x13;
    pub(crate) const TUNE: u16 = 0x14;
    pub(crate) const OPEN: u16 = 0x15;
    pub(crate) const CLOSE: u16 = 0x16;
    pub(crate) const HEARTBEAT: u16 = 0x17;
    pub(crate) const ROUTE: u16 = 0x18;
    pub(crate) const PARTITIONS: u16 = 0x19;
    pub(crate) const CONSUMER_UPDATE: u16 = 0x1a;
    pub(crate) const EXCHANGE_VERSIONS: u16 = 0x1b;
    pub(crate) const STREAM_STATS: u16 = 0x1c;
    pub(crate) const CREATE_SUPER: u16 = 0x1d;
    pub(crate) const DELETE_SUPER: u16 = 0x1e;
    /// Set in the key of a response.
    pub(crate) const RESPONSE: u16 = 0x8000;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Code {
    Ok = 1,
    NoSuchStream = 2,
    SubscriptionExists = 3,
    NoSuchSubscription = 4,
    StreamExists = 5,
    StreamUnavailable = 6,
    UnsupportedMechanism = 7,
    AuthenticationFailed = 8,
    SaslError = 9,
    NoSuchVirtualHost = 12,
    UnknownFrame = 13,
    FrameTooLarge = 14,
    InternalError = 15,
    AccessRefused = 16,
    PreconditionFailed = 17,
    NoSuchPublisher = 18,
    NoOffset = 19,
    CannotChangeMechanism = 20,
    CannotChangeUser = 21,
}

impl From<Error> for Code {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound => Self::NoSuchStream,
            Error::OverLimit(_) | Error::Invalid(_) => Self::PreconditionFailed,
            Error::Unavailable(_) => Self::StreamUnavailable,
        }
    }
}

/// Why the server ends a connection. It goes to the client in a Close.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fault(pub Code, pub &'static str);
