//! The leader's knowledge of each message: delayed, visible or in flight, and exactly one of them.
//!
//! It runs ahead of the ledger for leases, which take effect when they are granted. Sends and
//! deletes reach it when they are committed.

mod admission;
mod departures;
mod one_tenant;
mod receive;
mod shedding;
mod tally;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use admission::Throttled;
pub use one_tenant::{MessageInfo, State};
pub use receive::Ask;
pub use shedding::ShedTo;

use crate::ledger::{Ledger, Run, undelay};
use crate::order::{Visible, resolve};
use crate::timetable::Timetable;
use crate::{Lease, MessageKey, Millis, Offset, Sends, Source, TenantId};
use admission::Admission;
use tally::Tally;

pub use crate::proto::{Counts, Receipt};

/// One delivery stays hidden this long at most, in all.
const MAX_LEASE: Millis = 12 * 3600 * 1000;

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

#[derive(Default)]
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
    last_receive: u32,
    /// How many leases that workers hold came from each lane.
    by_lane: BTreeMap<u32, u64>,
    being_shed: usize,
    admission: Admission,
    /// Headroom has held a poll, and may end then.
    review_at: Option<Millis>,
    tally: Tally,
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
        let mut dispatcher =
            Self { delayed: ledger.delayed.clone(), delayed_count, ..Self::default() };
        dispatcher.last_departure = ledger.last_departure.max(least_departure);
        for (&offset, &lease) in &ledger.leases {
            dispatcher.last_receive = dispatcher.last_receive.max(lease.receive);
            if lease.hidden_until > now {
                hide(Run::of(lease.message));
                dispatcher.hide(lease);
            } else {
                dispatcher.returned.insert(offset, lease);
            }
        }
        for (_, lease) in dispatcher
            .in_flight
            .iter()
            .filter(|(_, lease)| lease.receive != 0 && !lease.is_dedicated_consumer)
        {
            dispatcher.visible.fleet.start(lease.receive, Duration::from_millis(now));
        }
        dispatcher.resume_work(ledger, now);
        dispatcher.visible.fill(ledger, visible, now);
        dispatcher
    }

    pub(crate) fn reorder(&mut self, ledger: &Ledger, now: Millis) {
        let messages = self.visible.clear();
        self.resume_work(ledger, now);
        self.visible.fill(ledger, messages, now);
    }

    fn resume_work(&mut self, ledger: &Ledger, now: Millis) {
        for (_, lease) in self.in_flight.iter().filter(|(_, lease)| lease.receive != 0) {
            self.visible.work_resumed(
                ledger,
                lease.message.tenant,
                lease.is_dedicated_consumer,
                now,
            );
        }
    }

    fn next_receive(&mut self) -> u32 {
        self.last_receive = self.last_receive.checked_add(1).unwrap_or(1);
        self.last_receive
    }

    pub(crate) fn in_flight(&self) -> u64 {
        self.in_flight.len() as u64
    }

    /// A delayed message is in no lane yet, unless that is its tenant's own. One that waits to be
    /// shed counts as delayed.
    pub(crate) fn counts(&self, ledger: &Ledger, source: &Source) -> Counts {
        match resolve(ledger, source) {
            None => Counts::default(),
            Some((None, None)) => {
                let in_flight = self.in_flight();
                let delayed = self.delayed_count + self.visible.ages.stale_count();
                Counts { visible: self.visible.count(), in_flight, delayed }
            }
            Some((None, Some(lane))) => {
                let in_flight = self.by_lane.get(&lane.number()).copied().unwrap_or(0);
                Counts { visible: self.visible.count_in(lane), in_flight, delayed: 0 }
            }
            Some((Some(tenant), lane)) => {
                let in_flight = self.visible.running(tenant);
                let hidden = ledger.count_of(tenant) - self.visible.count_of(tenant, None);
                let delayed = hidden.saturating_sub(in_flight);
                Counts { visible: self.visible.count_of(tenant, lane), in_flight, delayed }
            }
        }
    }

    pub(crate) fn next_reveal(&self) -> Option<Millis> {
        let timers = [
            self.delayed.next_due(),
            self.in_flight.next_due(),
            self.visible.next_review(),
            self.admission.rates.next_sweep(),
            self.review_at,
        ];
        timers.into_iter().flatten().min().filter(|&at| at < Millis::MAX)
    }

    pub(crate) fn reveal(&mut self, ledger: &Ledger, now: Millis) {
        while let Some(run) = self.delayed.pop_due(now) {
            self.delayed_count -= run.end - run.start;
            self.visible.insert(ledger, run, now);
        }
        while let Some(lease) = self.in_flight.pop_due(now) {
            // Visible first, so that the scheduler does not forget the tenant in between.
            self.visible.insert(ledger, Run::of(lease.message), now);
            self.lease_ended(ledger, &lease, now);
            if lease.attempt > 0 {
                self.returned.insert(lease.message.offset, lease);
            }
        }
        self.visible.review_due(ledger, now);
        self.admission.rates.sweep(now);
        self.review_at.take_if(|at| *at <= now);
    }

    /// `run` is None for a repeat.
    pub(crate) fn add(
        &mut self,
        ledger: &Ledger,
        sends: &Sends,
        run: Option<Run>,
        time: Millis,
        now: Millis,
    ) {
        self.admission.committed(sends);
        let Some(run) = run else { return };
        self.tally.traffic.sent += run.end - run.start;
        self.visible.ages.note_sent(run.start, run.end, time);
        if sends.due > now {
            self.delayed_count += run.end - run.start;
            self.delayed.insert(run.start, sends.due, run);
        } else {
            self.visible.insert(ledger, run, now);
        }
    }

    /// One that goes for its age is not counted.
    pub(crate) fn delete(
        &mut self,
        ledger: &Ledger,
        key: MessageKey,
        is_counted: bool,
        now: Millis,
    ) {
        let lease = self.in_flight.remove(key.offset);
        if is_counted {
            self.count_delete(lease.as_ref());
        }
        match lease {
            Some(lease) => {
                if ledger.settings.is_fifo {
                    self.visible.review(ledger, key.tenant, now);
                }
                self.lease_ended(ledger, &lease, now);
            }
            None => self.remove_waiting(ledger, key, now),
        }
    }

    /// The last message has gone.
    pub(crate) fn emptied(&mut self) {
        self.visible.ages.forget_sends();
        self.tally.tenant_stats = None;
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
            self.lease_ended(ledger, &lease, now);
        }
        self.returned = self.returned.split_off(&bound);
    }

    fn hide(&mut self, lease: Lease) -> Lease {
        let offset = lease.message.offset;
        if let Some(before) = self.in_flight.get(offset) {
            self.unlist(&before);
        }
        self.requests.extend((lease.request != 0).then_some((lease.request, offset)));
        *self.by_lane.entry(lease.lane).or_default() += u64::from(lease.receive != 0);
        self.being_shed += usize::from(lease.is_shed);
        self.in_flight.insert(offset, lease.hidden_until, lease);
        lease
    }

    fn unlist(&mut self, lease: &Lease) {
        self.requests.remove(&(lease.request, lease.message.offset));
        *self.by_lane.entry(lease.lane).or_default() -= u64::from(lease.receive != 0);
        self.being_shed -= usize::from(lease.is_shed);
    }

    fn lease_ended(&mut self, ledger: &Ledger, lease: &Lease, now: Millis) {
        self.unlist(lease);
        if lease.receive != 0 {
            self.visible.work_ended(ledger, lease, now);
        }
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
            .filter(|lease| lease.receipt() == receipt && lease.departure == 0 && !lease.is_shed)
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
        if now.saturating_sub(received) / 1000 * 1000 + timeout > MAX_LEASE {
            return Err(VisibilityError::TooLong);
        }
        let mut receive = in_flight.map_or(0, |lease| lease.receive);
        let is_dedicated_consumer = last.is_some_and(|last| last.is_dedicated_consumer);
        if receive == 0 {
            receive = self.next_receive();
            self.visible.work_resumed(ledger, message.tenant, is_dedicated_consumer, now);
        }
        if in_flight.is_none() {
            self.remove_waiting(ledger, message, now);
        }
        let first_received = last.map_or(received, |last| last.first_received);
        Ok(self.hide(Lease {
            message,
            attempt,
            first_received,
            received,
            hidden_until: now + timeout,
            receive,
            is_dedicated_consumer,
            lane: last.map_or(0, |last| last.lane),
            ..Lease::default()
        }))
    }

    /// Does nothing if the lease has changed since it was granted.
    pub(crate) fn release(&mut self, ledger: &Ledger, lease: Lease, now: Millis) -> Option<Lease> {
        self.in_flight.get(lease.message.offset).filter(|current| *current == lease)?;
        let lease =
            self.hide(Lease { attempt: lease.attempt - 1, hidden_until: now, request: 0, ..lease });
        self.reveal(ledger, now);
        Some(lease)
    }
}
