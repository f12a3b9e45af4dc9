//! Counts durations in fixed buckets. It is a plain value with no lock and no clock, so a state
//! machine can own one.

use std::time::Duration;

/// In microseconds: from a fast disk's sync to a long backlog's wait.
const BOUNDS: [u64; 17] = [
    250,
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    10_000_000,
    30_000_000,
    60_000_000,
    300_000_000,
    1_800_000_000,
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Histogram {
    /// The last is for what is past every bound.
    counts: [u64; BOUNDS.len() + 1],
    sum: Duration,
}

impl Histogram {
    pub fn record(&mut self, time: Duration) {
        let micros = time.as_micros();
        self.counts[BOUNDS.partition_point(|&bound| u128::from(bound) < micros)] += 1;
        self.sum = self.sum.saturating_add(time);
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum = self.sum.saturating_add(other.sum);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// Each bound, with how many took that long or less.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        BOUNDS.into_iter().zip(self.counts).scan(0, |total, (bound, count)| {
            *total += count;
            Some((Duration::from_micros(bound), *total))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound_and_all_below() {
        let (mut one, mut other) = <(Histogram, Histogram)>::default();
        [0, 1000, 1001].map(Duration::from_micros).into_iter().for_each(|time| one.record(time));
        other.record(Duration::from_secs(3600));
        one.add(&other);
        let counts: Vec<_> = one.buckets().map(|(_, count)| count).collect();
        assert_eq!((&counts[..3], counts.last()), (&[1, 2, 3][..], Some(&3)));
        assert_eq!((one.count(), one.sum()), (4, Duration::from_micros(3_600_002_001)));
    }
}
