//! Counts each tenant's messages that are with consumers or backing off, and applies its limits.

use std::time::Duration;

use super::visible::VisibleMessages;
use crate::ids::{Millis, TenantId};
use crate::ledger::Ledger;
use crate::policy::{Isolation, Rules};

/// A tenant's messages that have been delivered, and are not visible.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Hidden {
    /// With a consumer. Only these count towards `max-in-flight`.
    pub held: u64,
    /// In flight, but their consumer has left them for a later retry.
    pub left_by_consumer: u64,
    /// Delayed by the queue's `backoff`.
    pub in_backoff: u64,
}

impl Hidden {
    pub(crate) fn in_flight(self) -> u64 {
        self.held + self.left_by_consumer
    }
}

impl VisibleMessages {
    pub(crate) fn hidden(&self, tenant: TenantId) -> Hidden {
        self.hidden.get(&tenant).copied().unwrap_or_default()
    }

    pub(crate) fn change_hidden(&mut self, tenant: TenantId, change: impl FnOnce(&mut Hidden)) {
        let hidden = self.hidden.get_or_insert_with(tenant, Hidden::default);
        change(hidden);
        if *hidden == Hidden::default() {
            self.hidden.remove(&tenant);
        }
    }

    /// Charges for a job that the fair scheduler did not choose. The work of a tenant's dedicated
    /// consumers is no part of its share.
    pub(crate) fn start_job(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        is_dedicated_consumer: bool,
        now: Millis,
    ) {
        if !is_dedicated_consumer {
            self.scheduler.start(tenant, ledger.rules(tenant).weight, Duration::from_millis(now));
        }
    }

    /// Reschedules a tenant if that depends on how many of its messages consumers have.
    pub(crate) fn jobs_changed(&mut self, ledger: &Ledger, tenant: TenantId, now: Millis) {
        if ledger.rules(tenant).max_in_flight.is_some()
            || ledger.policy.isolation == Isolation::Overflow
        {
            self.refresh(ledger, tenant, now);
        }
    }

    /// Whether the tenant's limits allow it another message now. If its rate does not, this sets
    /// the timer for when it will.
    pub(super) fn is_within_limits(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        rules: &Rules,
        now: Millis,
    ) -> bool {
        let allows_at = |rate| self.receive_rates.allows_at(ledger.name(tenant), rate);
        if let Some(until) = rules.receive_rate.map(allows_at).filter(|&until| until > now) {
            self.throttled.insert(tenant, until, ());
            return false;
        }
        !rules.is_paused
            && rules.max_in_flight.is_none_or(|max| self.hidden(tenant).held < max.into())
    }

    /// How many of a tenant's visible messages could be received now. Of a FIFO group, one counts.
    pub(super) fn receivable(&self, ledger: &Ledger, tenant: TenantId) -> u64 {
        let Some(queue) = self.queues.get(&tenant) else { return 0 };
        let rules = ledger.rules(tenant);
        let unblocked = match ledger.settings.is_fifo {
            true => {
                let is_own_next = ledger.own_group_head(tenant) == queue.offsets.first();
                queue.offsets.ranked_len() + u64::from(is_own_next)
            }
            false => queue.offsets.len(),
        };
        let limits = [
            rules.is_paused.then_some(0),
            rules.max_in_flight.map(|max| u64::from(max).saturating_sub(self.hidden(tenant).held)),
            rules.receive_rate.map(|rate| rate.burst()),
        ];
        limits.into_iter().flatten().fold(unblocked, u64::min)
    }
}
