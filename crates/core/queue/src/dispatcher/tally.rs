//! Counts what a leader does, and puts its report together.

use std::sync::Arc;
use std::time::Duration;

use super::Dispatcher;
use crate::ledger::Ledger;
use crate::{Lease, Millis, Offset, Report, Source, TenantStats, Traffic, WaitTotal, Waits};

/// Tenant stats are cached one millisecond for every this many tenants. Computing them then takes a
/// small part of the driver's time, however often they are asked for.
const TENANTS_A_MILLISECOND: u64 = 100;
const WAITS_SHOWN_FOR: Millis = 15 * 60 * 1000;

#[derive(Default)]
pub(super) struct Tally {
    pub traffic: Traffic,
    waits: Option<Box<Waits>>,
    waited_at: Millis,
    pub tenant_stats: Option<Arc<TenantStats>>,
}

impl Dispatcher {
    pub(super) fn count_wait(
        &mut self,
        ledger: &Ledger,
        offset: Offset,
        is_noisy: bool,
        now: Millis,
    ) {
        let wait = now.saturating_sub(self.visible.ages.sent_by(ledger, offset));
        let Waits { quiet, noisy } = &mut **self.tally.waits.get_or_insert_default();
        if is_noisy { noisy } else { quiet }.record(Duration::from_millis(wait));
        self.tally.waited_at = now;
    }

    /// For a message that is deleted by its receipt, or because it has moved.
    pub(super) fn count_delete(&mut self, lease: Option<&Lease>) {
        match lease.filter(|lease| lease.departure > 0) {
            None => self.tally.traffic.deleted += 1,
            Some(lease) if lease.is_shed || lease.is_redriven => {}
            Some(_) => self.tally.traffic.dead_lettered += 1,
        }
    }

    pub(crate) fn traffic(&self) -> Traffic {
        let Some(waits) = &self.tally.waits else { return self.tally.traffic };
        let [quiet_waits, noisy_waits] = [&waits.quiet, &waits.noisy].map(|times| WaitTotal {
            count: times.count(),
            sum: times.sum().as_millis() as Millis,
        });
        Traffic { quiet_waits, noisy_waits, ..self.tally.traffic }
    }

    pub(crate) fn report(&mut self, ledger: &Ledger, now: Millis) -> Report {
        let tenants = ledger.tenants.len() as u64;
        let is_fresh = |tenant_stats: &Arc<TenantStats>| {
            now < tenant_stats.taken_at + tenant_stats.tenants.min(tenants) / TENANTS_A_MILLISECOND
        };
        let kept = self.tally.tenant_stats.take().filter(is_fresh);
        let tenant_stats = kept.unwrap_or_else(|| self.visible.tenant_stats(ledger, now).into());
        self.tally.tenant_stats = Some(tenant_stats.clone()).filter(is_fresh);
        let Tally { waits, waited_at, .. } = &self.tally;
        Report {
            counts: self.counts(ledger, &Source::default()),
            tenants,
            tenant_stats,
            traffic: self.traffic(),
            waits: waits.as_ref().filter(|_| now < waited_at + WAITS_SHOWN_FOR).cloned(),
        }
    }
}
