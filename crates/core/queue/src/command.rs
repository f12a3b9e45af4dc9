//! What a queue logs. One command carries all that arrived during the previous sync.

use crate::{Millis, Offset, Receipt, SettingsChange, TenantId};

/// Its parts apply in the order of the fields.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Command {
    #[prost(message, optional, boxed, tag = "9")]
    pub purge: Option<Box<TenantPurge>>,
    /// Describes the messages of the same record, in their order.
    #[prost(message, repeated, tag = "1")]
    pub sends: Vec<Sends>,
    #[prost(message, repeated, tag = "2")]
    pub leases: Vec<Lease>,
    #[prost(message, repeated, tag = "3")]
    pub deletes: Vec<MessageKey>,
    /// Drops every message below this offset: a purge, or retention.
    #[prost(uint64, tag = "4")]
    pub drop_below: Offset,
    #[prost(message, optional, boxed, tag = "5")]
    pub change: Option<Box<SettingsChange>>,
    /// Drops the dead letters that were first sent before this time.
    #[prost(uint64, tag = "6")]
    pub drop_sent_before: Millis,
    /// Forgets the deduplication ids of the messages below this offset: a purge.
    #[prost(uint64, tag = "7")]
    pub forget_below: Offset,
    /// Deletes messages that are past their `max-age`, and counts them.
    #[prost(message, repeated, tag = "8")]
    pub shed: Vec<MessageKey>,
}

/// Drops one tenant's messages below an offset, whatever their state.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct TenantPurge {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(uint64, tag = "2")]
    pub below: Offset,
}

/// Consecutive messages of one tenant.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Sends {
    /// Empty for the messages that name none.
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(uint32, tag = "2")]
    pub count: u32,
    /// When they become visible; zero for at once.
    #[prost(uint64, tag = "3")]
    pub due: Millis,
    /// These three are set for one message at a time. A message that repeats an earlier one takes
    /// an offset, and is dropped at once.
    #[prost(message, optional, boxed, tag = "4")]
    pub fingerprint: Option<Box<Fingerprint>>,
    #[prost(message, optional, tag = "5")]
    pub arrival: Option<Arrival>,
    /// If not zero, its retention counts from this time.
    #[prost(uint64, tag = "6")]
    pub first_sent: Millis,
}

/// Tells a FIFO queue's message from others.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Fingerprint {
    /// A hash of its deduplication id, and of its group if that is the id's scope.
    #[prost(message, required, tag = "1")]
    pub key: Id,
    #[prost(message, required, tag = "2")]
    pub message: Id,
}

/// 128 bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
pub struct Id {
    #[prost(fixed64, tag = "1")]
    high: u64,
    #[prost(fixed64, tag = "2")]
    low: u64,
}

impl From<[u8; 16]> for Id {
    fn from(bytes: [u8; 16]) -> Self {
        let number = u128::from_be_bytes(bytes);
        Self { high: (number >> 64) as u64, low: number as u64 }
    }
}

impl From<Id> for [u8; 16] {
    fn from(id: Id) -> Self {
        (u128::from(id.high) << 64 | u128::from(id.low)).to_be_bytes()
    }
}

/// A message that another queue has moved here. That queue sends them in the order of their
/// numbers, so one that is not above its last has arrived before.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Arrival {
    #[prost(uint64, tag = "1")]
    pub source: u64,
    #[prost(uint64, tag = "2")]
    pub departure: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct MessageKey {
    #[prost(uint64, tag = "1")]
    pub offset: Offset,
    /// The offset of the message with which the tenant came to exist. A receipt carries it, so
    /// a delete finds its message even if a crash has lost the lease.
    #[prost(uint64, tag = "2")]
    pub tenant: TenantId,
}

/// A message's latest delivery.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Lease {
    #[prost(message, required, tag = "1")]
    pub message: MessageKey,
    /// How many times it has been received; zero if its only delivery was taken back.
    #[prost(uint32, tag = "2")]
    pub attempt: u32,
    #[prost(uint64, tag = "3")]
    pub first_received: Millis,
    #[prost(uint64, tag = "4")]
    pub received: Millis,
    #[prost(uint64, tag = "5")]
    pub hidden_until: Millis,
    /// If not zero, the message is on its way to another queue, under this number.
    #[prost(uint64, tag = "6")]
    pub departure: u64,
    /// It goes by a move task, and not as a dead letter.
    #[prost(bool, tag = "7")]
    pub is_redriven: bool,
    /// A hash of the id under which a FIFO queue's receive can be repeated; zero for none.
    #[prost(uint64, tag = "8")]
    pub request: u64,
    /// Its place among that receive's messages, and how many those were.
    #[prost(uint32, tag = "9")]
    pub place: u32,
    #[prost(uint32, tag = "10")]
    pub places: u32,
    /// The id of the queue that it departs to, so that no later setting sends it to a second one.
    /// Zero for the queue that it came from.
    #[prost(uint64, tag = "11")]
    pub to: u64,
    /// It departs because it is past its `max-age`.
    #[prost(bool, tag = "12")]
    pub is_shed: bool,
    /// The same for all the messages of one receive. Zero if no worker has it.
    #[prost(uint32, tag = "13")]
    pub receive: u32,
    /// The lane that it was received from.
    #[prost(uint32, tag = "14")]
    pub lane: u32,
    /// One of its tenant's own workers has it.
    #[prost(bool, tag = "15")]
    pub is_dedicated_consumer: bool,
}

impl Command {
    pub fn push_send(&mut self, tenant: &str, due: Millis) {
        match self.sends.last_mut() {
            Some(last) if last.tenant == tenant && last.due == due && last.is_plain() => {
                last.count += 1
            }
            _ => {
                self.sends.push(Sends { tenant: tenant.into(), count: 1, due, ..Sends::default() })
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it notes deliveries, and does nothing else.
    pub fn only_leases(&self) -> bool {
        let Self { purge, change, sends, leases, deletes, shed, .. } = self;
        (purge.is_none() && change.is_none())
            && (sends.is_empty() && deletes.is_empty() && shed.is_empty())
            && [self.drop_below, self.drop_sent_before, self.forget_below] == [0; 3]
            && !leases.is_empty()
            && leases.iter().all(|lease| lease.departure == 0)
    }
}

impl Sends {
    fn is_plain(&self) -> bool {
        self.fingerprint.is_none() && self.arrival.is_none()
    }
}

impl Lease {
    pub fn receipt(&self) -> Receipt {
        Receipt { message: self.message, attempt: self.attempt, received: self.received }
    }
}
