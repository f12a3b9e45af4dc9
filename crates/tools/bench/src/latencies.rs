//! Records any number of durations to three significant digits, in bounded memory.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

const NANOS_PER_MILLI: f64 = 1e6;

/// A histogram in nanoseconds.
pub(crate) struct Latencies(Histogram<u64>);

/// In milliseconds.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are allowed"))
    }
}

impl Latencies {
    pub(crate) fn record(&mut self, time: Duration) {
        self.0 += time.as_nanos().min(u128::from(u64::MAX / 4)) as u64;
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.0 += &other.0;
    }

    /// None if nothing was recorded.
    pub(crate) fn percentiles(&self) -> Option<Percentiles> {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / NANOS_PER_MILLI;
        (!self.0.is_empty()).then(|| Percentiles {
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        })
    }
}
