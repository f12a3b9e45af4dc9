//! Messages on their way to another queue. Each is hidden under a lease that does not end, until
//! it has arrived there and is deleted here.

use std::ops::RangeInclusive;

use super::Dispatcher;
use crate::ledger::Ledger;
use crate::{Lease, Millis, Offset, TenantId};

impl Dispatcher {
    /// For a message that has just been taken. `why` says which it is, and where it goes.
    pub(super) fn depart(&mut self, why: Lease, now: Millis) -> Lease {
        self.last_departure += 1;
        let Lease { attempt, first_received, .. } =
            self.returned.remove(&why.message.offset).unwrap_or_default();
        let (departure, hidden_until) = (self.last_departure, Millis::MAX);
        self.hide(Lease { attempt, first_received, received: now, hidden_until, departure, ..why })
    }

    /// Up to `most` of the visible messages below `end`, tenant by tenant.
    pub(crate) fn redrive(
        &mut self,
        ledger: &Ledger,
        tenants: RangeInclusive<TenantId>,
        end: Offset,
        most: usize,
        to: u64,
        now: Millis,
    ) -> Vec<Lease> {
        let (first, last) = tenants.into_inner();
        let (mut leases, mut next) = (Vec::new(), self.visible.first_from(first, last, end));
        while let Some(message) = next.filter(|_| leases.len() < most) {
            self.visible.remove(ledger, message, now);
            leases.push(
                self.depart(Lease { message, to, is_redriven: true, ..Lease::default() }, now),
            );
            let following = self.visible.following(ledger, message).filter(|key| key.offset < end);
            next = following.or_else(|| self.visible.first_from(message.tenant + 1, last, end));
        }
        leases
    }

    /// Calls a departure off. The message is visible again at `due`.
    pub(crate) fn recall(&mut self, lease: Lease, due: Millis) -> Option<Lease> {
        self.in_flight.get(lease.message.offset).filter(|current| *current == lease)?;
        Some(self.hide(Lease {
            hidden_until: due,
            departure: 0,
            to: 0,
            is_redriven: false,
            is_shed: false,
            ..lease
        }))
    }
}
