//! What a queue tells its operators. None of it is replicated, and none decides anything.

use std::sync::Arc;

use fairtail_histogram::Histogram;

use crate::ledger::Ledger;
pub use crate::proto::{TenantReport, TenantStats, Traffic, WaitTotal};
use crate::{Counts, Millis};

pub struct Report {
    pub counts: Counts,
    /// How many have messages.
    pub tenants: u64,
    pub tenant_stats: Arc<TenantStats>,
    pub traffic: Traffic,
    /// None unless a message has lately been received for the first time.
    pub waits: Option<Box<Waits>>,
}

/// From a send to the first receive, by what the tenant was at that receive.
#[derive(Clone, Default)]
pub struct Waits {
    pub quiet: Histogram,
    pub noisy: Histogram,
}

impl Ledger {
    /// For a queue with no leader. No tenant is noisy, since nobody is receiving.
    pub(crate) fn report(&self, now: Millis) -> Report {
        let in_flight =
            self.leases.values().filter(|lease| lease.hidden_until > now).count() as u64;
        let delays = self.delayed.iter().filter(|&(due, _)| due > now);
        let delayed = delays.map(|(_, run)| run.end - run.start).sum();
        let visible = self.messages.saturating_sub(in_flight + delayed);
        let oldest = self.oldest().filter(|_| visible > 0);
        let oldest_age = oldest.map_or(0, |offset| now.saturating_sub(self.sent_by(offset)));
        let tenants = self.tenants.len() as u64;
        Report {
            counts: Counts { visible, in_flight, delayed },
            tenants,
            tenant_stats: Arc::new(TenantStats {
                taken_at: now,
                tenants,
                oldest_age,
                quiet_visible: visible,
                quiet_in_flight: in_flight,
                quiet_oldest_age: oldest_age,
                ..TenantStats::default()
            }),
            traffic: Traffic::default(),
            waits: None,
        }
    }
}
