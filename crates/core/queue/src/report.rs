//! What a queue tells its operators. None of it is replicated, and none decides anything.

use std::sync::Arc;

use fairtail_histogram::Histogram;

use crate::ledger::Ledger;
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

/// Messages, since this replica began to lead.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Traffic {
    #[prost(uint64, tag = "1")]
    pub sent: u64,
    #[prost(uint64, tag = "2")]
    pub received: u64,
    #[prost(uint64, tag = "3")]
    pub deleted: u64,
    #[prost(uint64, tag = "4")]
    pub dead_lettered: u64,
    /// The totals of [`Waits`].
    #[prost(message, required, tag = "5")]
    pub quiet_waits: WaitTotal,
    #[prost(message, required, tag = "6")]
    pub noisy_waits: WaitTotal,
}

#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct WaitTotal {
    #[prost(uint64, tag = "1")]
    pub count: u64,
    #[prost(uint64, tag = "2")]
    pub sum: Millis,
}

/// From a send to the first receive, by what the tenant was at that receive.
#[derive(Clone, Default)]
pub struct Waits {
    pub quiet: Histogram,
    pub noisy: Histogram,
}

/// What it takes a look at every tenant to know. Ages are those of visible messages.
#[derive(Clone, prost::Message)]
pub struct TenantStats {
    #[prost(uint64, tag = "1")]
    pub taken_at: Millis,
    #[prost(uint64, tag = "2")]
    pub tenants: u64,
    #[prost(uint64, tag = "3")]
    pub noisy_tenants: u64,
    #[prost(uint64, tag = "4")]
    pub oldest_age: Millis,
    #[prost(uint64, tag = "5")]
    pub quiet_visible: u64,
    #[prost(uint64, tag = "6")]
    pub quiet_in_flight: u64,
    #[prost(uint64, tag = "7")]
    pub quiet_oldest_age: Millis,
    /// The noisiest, and then the top ones by worker time, by backlog and by age. Each comes once.
    #[prost(message, repeated, tag = "8")]
    pub top: Vec<TenantReport>,
}

#[derive(Clone, prost::Message)]
pub struct TenantReport {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, tag = "2")]
    pub visible: u64,
    #[prost(uint64, tag = "3")]
    pub in_flight: u64,
    #[prost(uint64, tag = "4")]
    pub oldest_age: Millis,
    /// Of the last 5 to 10 seconds.
    #[prost(uint64, tag = "5")]
    pub worker_micros: u64,
    #[prost(bool, tag = "6")]
    pub is_noisy: bool,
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
