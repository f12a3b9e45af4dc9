//! The dispatcher's fields, and how time and committed commands change them.

use std::collections::BTreeMap;

use super::admission::Admission;
use super::in_flight::InFlight;
use super::stats::Stats;
use crate::budget::Budget;
use crate::ids::Millis;
use crate::lane::ReceiveScope;
use crate::ledger::{Delays, Ledger};
use crate::order::{Selector, VisibleMessages};
use crate::proto::{Counts, Lease, MessageKey, MessageRun, Sends};

#[derive(Default)]
pub(crate) struct Dispatcher {
    /// Every message is in exactly one of these three.
    pub delayed: Delays,
    pub visible: VisibleMessages,
    pub(super) in_flight: InFlight,
    /// The last lease of each visible message that has had one.
    pub(super) returned: BTreeMap<MessageKey, Lease>,
    pub(super) last_departure: u64,
    pub(super) last_receive: u32,
    pub admission: Admission,
    /// Headroom has held a poll, and may let it go at this time.
    pub(super) headroom_deadline: Option<Millis>,
    pub stats: Stats,
    /// What is left of this turn's steps.
    pub(super) budget: Budget,
}

impl Dispatcher {
    pub(crate) fn set_budget(&mut self, budget: Budget) {
        self.budget = budget;
        self.visible.skips = budget;
    }

    pub(super) fn next_receive(&mut self) -> u32 {
        self.last_receive = self.last_receive.checked_add(1).unwrap_or(1);
        self.last_receive
    }

    pub(crate) fn in_flight(&self) -> u64 {
        self.in_flight.len()
    }

    /// A delayed message is in no lane yet, unless that is its tenant's own. A message that waits
    /// to be shed counts as delayed.
    pub(crate) fn counts(&self, ledger: &Ledger, scope: &ReceiveScope) -> Counts {
        match Selector::resolve(ledger, scope) {
            None => Counts::default(),
            Some(Selector { tenant: None, lane: None, .. }) => Counts {
                visible: self.visible.count(),
                in_flight: self.in_flight(),
                delayed: self.delayed.messages() + self.visible.max_age.stale_count(),
            },
            Some(Selector { tenant: None, lane: Some(lane), .. }) => Counts {
                visible: self.visible.count_in(lane),
                in_flight: self.in_flight.count_from_lane(lane.number()),
                delayed: 0,
            },
            Some(Selector { tenant: Some(tenant), lane, .. }) => {
                let in_flight = self.visible.running(tenant);
                let hidden = ledger.count_of(tenant) - self.visible.count_of(tenant, None);
                let delayed = hidden.saturating_sub(in_flight);
                Counts { visible: self.visible.count_of(tenant, lane), in_flight, delayed }
            }
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Millis> {
        let timers = [
            self.delayed.next_due(),
            self.in_flight.next_expiry(),
            self.visible.next_deadline(),
            self.admission.rates.next_sweep(),
            self.headroom_deadline,
            self.stats.is_scanning().then_some(0),
        ];
        timers.into_iter().flatten().min().filter(|&at| at < Millis::MAX)
    }

    /// Does the work that is due by `now`, as far as this turn's budget goes.
    pub(crate) fn catch_up(&mut self, ledger: &Ledger, now: Millis) {
        let budget = &mut self.budget;
        while let Some(run) = budget.next(|| self.delayed.pop_due(now)) {
            self.visible.insert(ledger, run, now);
        }
        while let Some(lease) = budget.next(|| self.in_flight.pop_expired(now)) {
            // Visible first, so that the scheduler does not forget the tenant in between.
            self.visible.insert(ledger, MessageRun::single(lease.message), now);
            if lease.receive_id != 0 {
                self.visible.job_ended(ledger, &lease, now);
            }
            if lease.receive_count > 0 {
                self.returned.insert(lease.message, lease);
            }
        }
        self.visible.run_timers(ledger, budget, now);
        self.visible.continue_sweep(ledger, budget, now);
        self.admission.rates.sweep(now, budget);
        self.headroom_deadline.take_if(|at| *at <= now);
    }

    /// `run` is None for a duplicate.
    pub(crate) fn add(
        &mut self,
        ledger: &Ledger,
        sends: &Sends,
        run: Option<MessageRun>,
        time: Millis,
        now: Millis,
    ) {
        self.admission.committed(sends);
        let Some(run) = run else { return };
        self.stats.traffic.sent += run.len();
        self.visible.max_age.record_sends(run.offsets(), time);
        if sends.due > now {
            self.delayed.insert(run, sends.due);
        } else {
            self.visible.insert(ledger, run, now);
        }
    }

    /// Returns the message's lease, if it was in flight.
    pub(crate) fn delete(
        &mut self,
        ledger: &Ledger,
        key: MessageKey,
        now: Millis,
    ) -> Option<Lease> {
        let Some(lease) = self.in_flight.remove(key) else {
            self.remove_waiting(ledger, key, now);
            return None;
        };
        if ledger.settings.is_fifo {
            self.visible.refresh(ledger, key.tenant, now);
        }
        if lease.receive_id != 0 {
            self.visible.job_ended(ledger, &lease, now);
        }
        Some(lease)
    }

    /// Removes a message that is not in flight.
    pub(super) fn remove_waiting(&mut self, ledger: &Ledger, key: MessageKey, now: Millis) {
        self.returned.remove(&key);
        if !self.visible.remove(ledger, key, now) {
            // A delivered message is delayed only if a clock has gone back since.
            self.delayed.remove(MessageRun::single(key));
        }
    }

    /// Follows [`Ledger::drop_range`].
    pub(crate) fn drop_range(&mut self, ledger: &Ledger, range: MessageRun, now: Millis) {
        self.visible.remove_range(ledger, range, now);
        self.delayed.remove(range);
        while let Some(lease) = self.in_flight.pop_in(range) {
            if lease.receive_id != 0 {
                self.visible.job_ended(ledger, &lease, now);
            }
        }
        self.returned.extract_if(range.keys(), |_, _| true).for_each(drop);
    }

    /// Follows [`Ledger::clear`]. Returns the old state, for the caller to drop.
    pub(crate) fn clear(&mut self) -> impl Send + use<> {
        use std::mem::take;
        let visible = self.visible.clear();
        (visible, take(&mut self.delayed), take(&mut self.in_flight), take(&mut self.returned))
    }

    /// The last message has gone.
    pub(crate) fn emptied(&mut self) {
        self.visible.max_age.forget_sends();
        self.stats.forget_tenants();
    }
}
