//! The leader's knowledge of each message: delayed, visible or in flight, and exactly one of them.
//!
//! It runs ahead of the ledger for leases, which take effect when they are granted. Sends and
//! deletes reach it when they are committed.

mod departures;
mod receive;

use std::collections::{BTreeMap, BTreeSet};

pub use receive::Ask;

use crate::ledger::{Ledger, Run, undelay};
use crate::order::Visible;
use crate::timetable::Timetable;
use crate::{Lease, MessageKey, Millis, Offset, TenantId};

/// One delivery stays hidden this long at most, in all.
const LONGEST_LEASE: Millis = 12 * 3600 * 1000;

/// Names one delivery of one message.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Receipt {
    #[prost(message, required, tag = "1")]
    pub message: MessageKey,
    #[prost(uint32, tag = "2")]
    pub attempt: u32,
    #[prost(uint64, tag = "3")]
    pub received: Millis,
}

#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Counts {
    #[prost(uint64, tag = "1")]
    pub visible: u64,
    #[prost(uint64, tag = "2")]
    pub in_flight: u64,
    #[prost(uint64, tag = "3")]
    pub delayed: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum VisibilityError {
    #[error("the message does not exist any more")]
    Gone,
    #[error("the message has been received again since")]
    Superseded,
    #[error("one delivery can stay hidden for 12 hours in all")]
    TooLong,
    #[error("the receipt handle has expired")]
    Expired,
}

pub(crate) struct Dispatcher {
    delayed: Timetable<Run>,
    delayed_count: u64,
    pub visible: Visible,
    in_flight: Timetable<Lease>,
    /// The last lease of each visible message that has had one.
    returned: BTreeMap<Offset, Lease>,
    /// The leases in flight that have a request's id, by that.
    requests: BTreeSet<(u64, Offset)>,
    last_departure: u64,
}

impl Dispatcher {
    pub(crate) fn new(ledger: &Ledger, least_departure: u64, now: Millis) -> Self {
        let mut visible: BTreeMap<_, _> =
            ledger.tenants.iter().map(|(&id, tenant)| (id, tenant.messages.clone())).collect();
        let mut hide = |run: Run| {
            let offsets = visible.get_mut(&run.tenant).expect("a hidden message has a tenant");
            run.offsets().filter(|&offset| offsets.remove(offset)).count() as u64
        };
        let delayed_count = ledger.delayed.iter().map(|(_, run)| hide(run)).sum();
        let (mut in_flight, mut returned) = (Timetable::<Lease>::default(), BTreeMap::new());
        for (&offset, &lease) in &ledger.leases {
            if lease.hidden_until > now {
                hide(Run::of(lease.message));
                in_flight.insert(offset, lease.hidden_until, lease);
            } else {
                returned.insert(offset, lease);
            }
        }
        let (delayed, visible) = (ledger.delayed.clone(), Visible::new(visible, ledger, now));
        let requests = in_flight.iter().filter(|(_, lease)| lease.request != 0);
        let requests = requests.map(|(_, lease)| (lease.request, lease.message.offset)).collect();
        let last_departure = ledger.last_departure.max(least_departure);
        let mut dispatcher =
            Self { delayed, delayed_count, visible, in_flight, returned, requests, last_departure };
        dispatcher.resume_work(ledger, now);
        dispatcher
    }

    pub(crate) fn reorder(&mut self, ledger: &Ledger, now: Millis) {
        self.visible.reorder(ledger, now);
        self.resume_work(ledger, now);
    }

    fn resume_work(&mut self, ledger: &Ledger, now: Millis) {
        for (_, lease) in self.in_flight.iter() {
            self.visible.work_resumed(ledger, lease.message.tenant, now);
        }
    }

    pub(crate) fn counts(&self) -> Counts {
        let in_flight = self.in_flight.len() as u64;
        Counts { visible: self.visible.count(), in_flight, delayed: self.delayed_count }
    }

    pub(crate) fn next_reveal(&self) -> Option<Millis> {
        self.delayed
            .next_due()
            .into_iter()
            .chain(self.in_flight.next_due())
            .min()
            .filter(|&at| at < Millis::MAX)
    }

    pub(crate) fn reveal(&mut self, ledger: &Ledger, now: Millis) {
        while let Some(run) = self.delayed.pop_due(now) {
            self.delayed_count -= run.end - run.start;
            self.visible.insert(ledger, run, now);
        }
        while let Some(lease) = self.in_flight.pop_due(now) {
            // Visible first, so that the scheduler does not forget the tenant in between.
            self.visible.insert(ledger, Run::of(lease.message), now);
            self.lease_ended(&lease, now);
            if lease.attempt > 0 {
                self.returned.insert(lease.message.offset, lease);
            }
        }
    }

    pub(crate) fn add(&mut self, ledger: &Ledger, run: Run, due: Millis, now: Millis) {
        if due > now {
            self.delayed_count += run.end - run.start;
            self.delayed.insert(run.start, due, run);
        } else {
            self.visible.insert(ledger, run, now);
        }
    }

    pub(crate) fn delete(&mut self, ledger: &Ledger, key: MessageKey, now: Millis) {
        match self.in_flight.remove(key.offset) {
            Some(lease) => {
                // In this order, so that the scheduler does not forget the tenant in between.
                self.visible.review(ledger, key.tenant, now);
                self.lease_ended(&lease, now);
            }
            None => self.remove_waiting(ledger, key, now),
        }
    }

    fn remove_waiting(&mut self, ledger: &Ledger, key: MessageKey, now: Millis) {
        self.returned.remove(&key.offset);
        if !self.visible.remove(ledger, key, now) && undelay(&mut self.delayed, key.offset) {
            self.delayed_count -= 1;
        }
    }

    pub(crate) fn drop_below(
        &mut self,
        ledger: &Ledger,
        bound: Offset,
        tenants: &[TenantId],
        now: Millis,
    ) {
        for &tenant in tenants {
            self.visible.remove_below(ledger, tenant, bound, now);
        }
        while let Some(run) = self.delayed.pop_below(bound) {
            self.delayed_count -= run.end - run.start;
        }
        while let Some(lease) = self.in_flight.pop_below(bound) {
            self.lease_ended(&lease, now);
        }
        self.returned = self.returned.split_off(&bound);
    }

    fn hide(&mut self, lease: Lease) -> Lease {
        let offset = lease.message.offset;
        if let Some(before) = self.in_flight.get(offset) {
            self.requests.remove(&(before.request, offset));
        }
        self.requests.extend((lease.request != 0).then_some((lease.request, offset)));
        self.in_flight.insert(offset, lease.hidden_until, lease);
        lease
    }

    fn lease_ended(&mut self, lease: &Lease, now: Millis) {
        self.requests.remove(&(lease.request, lease.message.offset));
        self.visible.work_ended(lease, now);
    }

    /// Keeps a FIFO queue's message from its next consumer while its delete is committed.
    pub(crate) fn hold_for_delete(
        &mut self,
        ledger: &Ledger,
        receipt: Receipt,
    ) -> Result<(), VisibilityError> {
        if !ledger.settings.is_fifo || !ledger.contains(receipt.message) {
            return Ok(());
        }
        let lease = self.lease_of(receipt).ok_or(VisibilityError::Expired)?;
        self.hide(Lease { hidden_until: Millis::MAX, request: 0, ..lease });
        Ok(())
    }

    fn lease_of(&self, receipt: Receipt) -> Option<Lease> {
        self.in_flight
            .get(receipt.message.offset)
            .filter(|lease| lease.receipt() == receipt && lease.departure == 0)
    }

    pub(crate) fn change_visibility(
        &mut self,
        ledger: &Ledger,
        receipt: Receipt,
        timeout: Millis,
        now: Millis,
    ) -> Result<Lease, VisibilityError> {
        let Receipt { message, attempt, received } = receipt;
        let in_flight = self.in_flight.get(message.offset);
        let is_leaving = in_flight.is_some_and(|lease| lease.hidden_until == Millis::MAX);
        if !ledger.contains(message) || is_leaving {
            return Err(VisibilityError::Gone);
        }
        // A receipt can be newer than any lease known: a crash may lose the last ones granted.
        let last = in_flight.or_else(|| self.returned.get(&message.offset).copied());
        if last.is_some_and(|last| (last.attempt, last.received) > (attempt, received)) {
            return Err(VisibilityError::Superseded);
        }
        // Its group may have gone to another consumer since.
        if ledger.settings.is_fifo && in_flight.is_none() {
            return Err(VisibilityError::Expired);
        }
        // In whole seconds, as clients count, so the longest timeout works right after a receive.
        if now.saturating_sub(received) / 1000 * 1000 + timeout > LONGEST_LEASE {
            return Err(VisibilityError::TooLong);
        }
        if in_flight.is_none() {
            self.visible.work_resumed(ledger, message.tenant, now);
            self.remove_waiting(ledger, message, now);
        }
        let first_received = last.map_or(received, |last| last.first_received);
        Ok(self.hide(Lease {
            message,
            attempt,
            first_received,
            received,
            hidden_until: now + timeout,
            ..Lease::default()
        }))
    }

    /// Does nothing if the lease has changed since it was granted.
    pub(crate) fn take_back(
        &mut self,
        ledger: &Ledger,
        lease: Lease,
        now: Millis,
    ) -> Option<Lease> {
        self.in_flight.get(lease.message.offset).filter(|current| *current == lease)?;
        let lease =
            self.hide(Lease { attempt: lease.attempt - 1, hidden_until: now, request: 0, ..lease });
        self.reveal(ledger, now);
        Some(lease)
    }
}
