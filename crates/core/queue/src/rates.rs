//! Messages a second for each tenant, with one second's burst.
//!
//! A tenant's id ends with its last message, and its rate must outlast that, so these go by name.

use foldhash::HashMap;

use crate::Millis;

const NANOS_A_MILLI: u128 = 1_000_000;
const BURST: u128 = 1000 * NANOS_A_MILLI;
const SWEEP_INTERVAL: Millis = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rate {
    nanos_between: u64,
}

impl Rate {
    pub(crate) fn new(a_second: f64) -> Option<Self> {
        let nanos_between = (1e9 / a_second) as u64;
        (0.001..=1e7).contains(&a_second).then_some(Self { nanos_between })
    }
}

#[derive(Default)]
pub(crate) struct Rates {
    /// When each tenant has its whole burst again, in nanoseconds. That ends with a change of rate.
    rested_at: HashMap<Box<str>, (u128, Rate)>,
    sweep_at: Millis,
}

impl Rates {
    /// From when the tenant may have its next message.
    pub(crate) fn allows_at(&self, tenant: &str, rate: Rate) -> Millis {
        let slack = BURST.saturating_sub(rate.nanos_between.into());
        let known = self.rested_at.get(tenant).filter(|known| known.1 == rate);
        let at = known.map_or(0, |known| known.0.saturating_sub(slack));
        at.div_ceil(NANOS_A_MILLI) as Millis
    }

    pub(crate) fn spend(&mut self, tenant: &str, rate: Rate, now: Millis) {
        self.sweep_at = self.sweep_at.min(now + SWEEP_INTERVAL);
        let (now, cost) = (u128::from(now) * NANOS_A_MILLI, u128::from(rate.nanos_between));
        match self.rested_at.get_mut(tenant) {
            Some((at, known)) if *known == rate => *at = now.max(*at) + cost,
            _ => drop(self.rested_at.insert(tenant.into(), (now + cost, rate))),
        }
    }

    pub(crate) fn next_sweep(&self) -> Option<Millis> {
        (!self.rested_at.is_empty()).then_some(self.sweep_at)
    }

    /// Forgets the tenants that have rested.
    pub(crate) fn sweep(&mut self, now: Millis) {
        if self.sweep_at <= now {
            self.rested_at.retain(|_, (at, _)| *at > u128::from(now) * NANOS_A_MILLI);
            fairtail_fair::trim(&mut self.rested_at);
            // Until the first has rested, a sweep would find nothing.
            let first = self.rested_at.values().map(|(at, _)| at.div_ceil(NANOS_A_MILLI)).min();
            self.sweep_at = (now + SWEEP_INTERVAL).max(first.unwrap_or(0) as Millis);
        }
    }
}
