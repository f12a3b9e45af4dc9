//! The protocol's command keys and response codes.

/// Matches a response to its request.
pub type CorrelationId = u32;

/// Our version of Publish, for imports. It is version 2, with the timestamp and the first offset that
/// the entries had at their source after the publisher's id.
pub const IMPORT_VERSION: u16 = 0x7001;

pub mod key {
    pub const DECLARE_PUBLISHER: u16 = 0x01;
    pub const PUBLISH: u16 = 0x02;
    pub const PUBLISH_CONFIRM: u16 = 0x03;
    pub const PUBLISH_ERROR: u16 = 0x04;
    pub const QUERY_SEQUENCE: u16 = 0x05;
    pub const DELETE_PUBLISHER: u16 = 0x06;
    pub const SUBSCRIBE: u16 = 0x07;
    pub const DELIVER: u16 = 0x08;
    pub const CREDIT: u16 = 0x09;
    pub const STORE_OFFSET: u16 = 0x0a;
    pub const QUERY_OFFSET: u16 = 0x0b;
    pub const UNSUBSCRIBE: u16 = 0x0c;
    pub const CREATE: u16 = 0x0d;
    pub const DELETE: u16 = 0x0e;
    pub const METADATA: u16 = 0x0f;
    pub const METADATA_UPDATE: u16 = 0x10;
    pub const PEER_PROPERTIES: u16 = 0x11;
    pub const SASL_HANDSHAKE: u16 = 0x12;
    pub const SASL_AUTHENTICATE: u16 = 0x13;
    pub const TUNE: u16 = 0x14;
    pub const OPEN: u16 = 0x15;
    pub const CLOSE: u16 = 0x16;
    pub const HEARTBEAT: u16 = 0x17;
    pub const ROUTE: u16 = 0x18;
    pub const PARTITIONS: u16 = 0x19;
    pub const CONSUMER_UPDATE: u16 = 0x1a;
    pub const EXCHANGE_VERSIONS: u16 = 0x1b;
    pub const STREAM_STATS: u16 = 0x1c;
    pub const CREATE_SUPER: u16 = 0x1d;
    pub const DELETE_SUPER: u16 = 0x1e;
    pub const RESOLVE_OFFSET_SPEC: u16 = 0x1f;
    /// Ours, for imports: raises a named publisher's sequence.
    pub const RAISE_SEQUENCE: u16 = 0x7001;
    /// Set in the key of a response.
    pub const RESPONSE: u16 = 0x8000;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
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

/// Why the server ends a connection, which it tells the client in a Close frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fault {
    pub code: Code,
    pub reason: &'static str,
}

impl Fault {
    pub const fn new(code: Code, reason: &'static str) -> Self {
        Self { code, reason }
    }
}
