//! Decides whose job starts next, so that tenants get worker time in proportion to their weights,
//! and how many workers to keep free of noisy tenants. There is no I/O and no clock here.

mod fleet;
mod meter;
mod scheduler;
mod tenant;

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

pub use fleet::{Fleet, Headroom};
pub use scheduler::{Line, Scheduler, Turn, Usage};

pub type TenantId = u64;

/// Time, or worker time, in microseconds.
type Micros = u64;

/// A tenant's share, relative to the others'.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Weight {
    thousandths: u32,
}

impl Weight {
    pub const ONE: Self = Self { thousandths: 1000 };

    /// From 0.001 to 1,000,000.
    pub fn new(weight: f64) -> Option<Self> {
        let thousandths = (weight * 1000.0).round() as u32;
        (0.001..=1e6).contains(&weight).then_some(Self { thousandths })
    }

    pub fn thousandths(self) -> u64 {
        self.thousandths.into()
    }
}

fn micros(time: std::time::Duration) -> Micros {
    time.as_micros() as Micros
}

/// Gives back the memory of a map that has mostly emptied.
pub fn trim<K: Eq + Hash, V, S: BuildHasher>(map: &mut HashMap<K, V, S>) {
    if map.capacity() > 64 + 8 * map.len() {
        map.shrink_to(2 * map.len());
    }
}
