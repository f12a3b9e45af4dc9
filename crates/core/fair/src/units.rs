//! The quantities that the scheduler counts in.

use std::time::Duration;

pub type TenantId = u64;

/// Time, or worker time, in microseconds.
pub(crate) type Micros = u64;

/// Worker time divided by weight, in nanoseconds at a weight of one.
pub(crate) type VirtualTime = u128;

/// A tenant's share, relative to the other tenants' shares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Weight {
    thousandths: u32,
}

impl Weight {
    pub const ONE: Self = Self { thousandths: 1000 };

    /// Accepts 0.001 to 1,000,000.
    pub fn new(weight: f64) -> Option<Self> {
        let thousandths = (weight * 1000.0).round() as u32;
        (0.001..=1e6).contains(&weight).then_some(Self { thousandths })
    }

    pub fn thousandths(self) -> u64 {
        self.thousandths.into()
    }
}

pub(crate) fn micros(time: Duration) -> Micros {
    time.as_micros() as Micros
}

pub(crate) fn virtual_time(worker_time: Micros, weight_thousandths: u64) -> VirtualTime {
    u128::from(worker_time) * 1_000_000 / u128::from(weight_thousandths)
}
