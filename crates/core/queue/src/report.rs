//! What a queue tells its operators. None of it is replicated, and none of it decides anything.

use std::sync::Arc;

use fairtail_histogram::Histogram;

use crate::ids::Millis;
use crate::ledger::Ledger;
use crate::proto::{Counts, TenantStats, Traffic};

/// Bounds the time of a report on a queue that has no leader.
const MAX_SAMPLED: usize = 16_384;

pub struct Report {
    pub counts: Counts,
    /// How many tenants have messages.
    pub tenants: u64,
    pub tenant_stats: Arc<TenantStats>,
    pub traffic: Traffic,
    /// None unless a message has recently been received for the first time.
    pub waits: Option<Box<Waits>>,
}

/// The times from a send to its first receive, by what the tenant was at that receive.
#[derive(Clone, Default)]
pub struct Waits {
    pub quiet: Histogram,
    pub noisy: Histogram,
}

impl Report {
    /// For a queue with no leader. With very many leases, the number in flight is extrapolated
    /// from the first of them.
    pub(crate) fn of_ledger(ledger: &Ledger, now: Millis) -> Self {
        let sample = ledger.leases.values().take(MAX_SAMPLED);
        let in_sample = sample.filter(|lease| lease.hidden_until > now).count();
        let leases = ledger.leases.len();
        let in_flight = (in_sample * leases / leases.clamp(1, MAX_SAMPLED)) as u64;
        let due = ledger.delayed.by_due().take_while(|&(due, _)| due <= now).take(MAX_SAMPLED);
        let delayed = ledger.delayed.messages() - due.map(|(_, run)| run.len()).sum::<u64>();
        let visible = ledger.messages.saturating_sub(in_flight + delayed);
        let counts = Counts { visible, in_flight, delayed };
        Self {
            counts,
            tenants: ledger.tenants.len() as u64,
            tenant_stats: all_quiet(ledger, counts, now),
            traffic: Traffic::default(),
            waits: None,
        }
    }
}

/// The stats that are known without looking at the tenants.
pub(crate) fn all_quiet(ledger: &Ledger, counts: Counts, now: Millis) -> Arc<TenantStats> {
    let oldest = ledger.oldest().filter(|_| counts.visible > 0);
    let oldest_age = oldest.map_or(0, |at| now.saturating_sub(ledger.send_times.sent_by(at)));
    Arc::new(TenantStats {
        taken_at: now,
        tenants: ledger.tenants.len() as u64,
        oldest_age,
        receivable: counts.visible,
        quiet_visible: counts.visible,
        quiet_in_flight: counts.in_flight,
        quiet_oldest_age: oldest_age,
        ..TenantStats::default()
    })
}
