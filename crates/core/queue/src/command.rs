//! What a queue logs. One command carries all that arrived during the previous sync.

use crate::Millis;
use crate::proto::Receipt;
pub use crate::proto::{Arrival, Command, Fingerprint, Id, Lease, MessageKey, Sends, TenantPurge};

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
