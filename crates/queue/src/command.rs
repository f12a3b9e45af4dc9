//! What a queue logs. One command carries all that arrived during the previous sync.

use crate::{Millis, Offset, Receipt, SettingsChange, TenantId};

/// Its parts apply in the order of the fields.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Command {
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
}

impl Command {
    pub fn push_send(&mut self, tenant: &str, due: Millis) {
        match self.sends.last_mut() {
            Some(last) if last.tenant == tenant && last.due == due => last.count += 1,
            _ => self.sends.push(Sends { tenant: tenant.into(), count: 1, due }),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Lease {
    pub fn receipt(&self) -> Receipt {
        Receipt { message: self.message, attempt: self.attempt, received: self.received }
    }
}
