//! Limits each tenant's messages a second, with a burst of one second, by the generic cell rate
//! algorithm (GCRA).
//!
//! A tenant's id ends with its last message, and its limit must outlast that, so the key is its name.

use std::collections::BTreeMap;
use std::sync::Arc;

use fairtail_fair::ShardedMap;

use crate::budget::Budget;
use crate::ids::Millis;

const NANOS_PER_MILLI: u128 = 1_000_000;
const BURST: u128 = 1000 * NANOS_PER_MILLI;
/// Sweeps fall on multiples of this, so that many tenants share one wake-up.
const SWEEP_INTERVAL: Millis = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rate {
    interval_nanos: u64,
}

impl Rate {
    pub(crate) fn new(per_second: f64) -> Option<Self> {
        let interval_nanos = (1e9 / per_second) as u64;
        (0.001..=1e7).contains(&per_second).then_some(Self { interval_nanos })
    }

    /// How many messages it allows at once.
    pub(crate) fn burst(self) -> u64 {
        (BURST as u64 / self.interval_nanos).max(1)
    }
}

struct Bucket {
    /// When the tenant has its whole burst again, in nanoseconds.
    full_at: u128,
    /// A change of rate starts the tenant with a full bucket.
    rate: Rate,
}

#[derive(Default)]
pub(crate) struct RateLimiter {
    buckets: ShardedMap<Arc<str>, Bucket>,
    /// When to see whether each bucket is full and can be forgotten. The counter breaks ties.
    sweeps: BTreeMap<(Millis, u64), Arc<str>>,
    sweeps_scheduled: u64,
}

impl RateLimiter {
    /// From when the tenant may have its next message.
    pub(crate) fn allows_at(&self, tenant: &str, rate: Rate) -> Millis {
        let tolerance = BURST.saturating_sub(rate.interval_nanos.into());
        let bucket = self.buckets.get(tenant).filter(|bucket| bucket.rate == rate);
        let nanos = bucket.map_or(0, |bucket| bucket.full_at.saturating_sub(tolerance));
        nanos.div_ceil(NANOS_PER_MILLI) as Millis
    }

    pub(crate) fn spend(&mut self, tenant: &str, rate: Rate, now: Millis) {
        let cost = u128::from(rate.interval_nanos);
        let fresh = Bucket { full_at: u128::from(now) * NANOS_PER_MILLI + cost, rate };
        match self.buckets.get_mut(tenant) {
            Some(bucket) if bucket.rate == rate => {
                bucket.full_at = fresh.full_at.max(bucket.full_at + cost);
            }
            Some(bucket) => *bucket = fresh,
            None => {
                let tenant = Arc::<str>::from(tenant);
                self.buckets.insert(tenant.clone(), fresh);
                self.schedule_sweep(tenant, now + SWEEP_INTERVAL);
            }
        }
    }

    fn schedule_sweep(&mut self, tenant: Arc<str>, not_before: Millis) {
        self.sweeps_scheduled += 1;
        let due = not_before.next_multiple_of(SWEEP_INTERVAL);
        self.sweeps.insert((due, self.sweeps_scheduled), tenant);
    }

    pub(crate) fn next_sweep(&self) -> Option<Millis> {
        self.sweeps.first_key_value().map(|(&(due, _), _)| due)
    }

    /// Forgets the buckets that are full.
    pub(crate) fn sweep(&mut self, now: Millis, budget: &mut Budget) {
        while self.next_sweep().is_some_and(|due| due <= now)
            && let Some((_, tenant)) = budget.next(|| self.sweeps.pop_first())
        {
            let nanos = self.buckets.get(&tenant).map_or(0, |bucket| bucket.full_at);
            match nanos.div_ceil(NANOS_PER_MILLI) as Millis {
                full_at if full_at > now => self.schedule_sweep(tenant, full_at),
                _ => drop(self.buckets.remove(&tenant)),
            }
        }
    }
}
