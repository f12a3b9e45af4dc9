//! The delay before a failed message is delivered again.

use super::values::{check_unit, time};
use crate::ids::{Millis, Offset};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Backoff {
    /// Milliseconds. Fourteen days fit.
    min: u32,
    max: u32,
}

impl Backoff {
    /// Reads `1s..5m`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let millis = |text: &str| {
            check_unit(text.trim()).ok()?;
            Some(time(text.trim())?.as_millis() as u32)
        };
        let (min, max) = text.split_once("..")?;
        let (min, max) = (millis(min)?, millis(max)?);
        (0 < min && min <= max).then_some(Self { min, max })
    }

    /// Doubles with each failure, plus a jitter of up to a half. The jitter is a hash, so that every
    /// leader finds the same delay without logging it.
    pub(crate) fn delay(self, failures: u32, message: Offset) -> Millis {
        let (min, max) = (Millis::from(self.min), Millis::from(self.max));
        let base = min << failures.saturating_sub(1).min(31);
        let high = max.min(base + base / 2);
        let low = min.max((2 * high).div_ceil(3));
        let hash = (message ^ u64::from(failures) << 40).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        low + (((hash >> 32) * (high - low + 1)) >> 32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_stay_in_their_range_and_are_spread() {
        let backoff = Backoff::parse("1s..5m").unwrap();
        let ranges =
            [(1, 1000, 1500), (2, 2000, 3000), (4, 8000, 12_000), (u32::MAX, 200_000, 300_000)];
        for (failures, low, high) in ranges {
            let mut delays: Vec<_> =
                (0..100).map(|offset| backoff.delay(failures, offset)).collect();
            delays.sort_unstable();
            assert!(low <= delays[0] && delays[99] <= high, "{failures}: {delays:?}");
            assert!(delays[75] - delays[25] > (high - low) / 3, "{failures}: {delays:?}");
        }
        assert_eq!(Backoff::parse("2s .. 2s").unwrap().delay(9, 7), 2000);
    }
}
