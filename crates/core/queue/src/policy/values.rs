//! Parses the values of policy tags. An error says what the value should be.

use std::time::Duration;

pub const MAX_RETENTION_SECONDS: u32 = 14 * 24 * 3600;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Isolation {
    #[default]
    Fair,
    Shared,
    PerTenant,
    Cells,
    Shuffle,
    Overflow,
}

impl Isolation {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Fair => "fair",
            Self::Shared => "shared",
            Self::PerTenant => "per-tenant",
            Self::Cells => "cells",
            Self::Shuffle => "shuffle",
            Self::Overflow => "overflow",
        }
    }
}

pub(super) fn isolation(word: &str) -> Result<Isolation, &'static str> {
    Ok(match word {
        "fair" => Isolation::Fair,
        "shared" => Isolation::Shared,
        "per-tenant" => Isolation::PerTenant,
        "cells" => Isolation::Cells,
        "shuffle" => Isolation::Shuffle,
        "overflow" => Isolation::Overflow,
        _ => return Err("isolation is fair, shared, per-tenant, cells, shuffle or overflow"),
    })
}

pub(super) fn or_off<T>(
    text: &str,
    limit: Option<T>,
    rule: &'static str,
) -> Result<Option<T>, &'static str> {
    if limit.is_some() || text == "off" { Ok(limit) } else { Err(rule) }
}

pub(super) fn count(text: &str, max: u32) -> Option<u32> {
    text.parse().ok().filter(|count| (1..=max).contains(count))
}

/// [`check_unit`] refuses a bare number and `M` in a new tag. In a stored tag they mean seconds and
/// minutes.
pub(super) fn time(word: &str) -> Option<Duration> {
    let seconds = word.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(word).ok());
    time.filter(|time| time.as_secs() <= MAX_RETENTION_SECONDS.into())
}

/// A time that is misread as a shorter one deletes messages, so its unit must be beyond doubt.
pub(super) fn check_unit(time: &str) -> Result<(), &'static str> {
    if time.parse::<f64>().is_ok_and(|number| number != 0.0) {
        return Err("a time needs a unit, such as 30s, 5m, 2h or 7d");
    }
    // In a stream's `max-age`, `M` is months.
    if time.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M could be minutes or months; write m for minutes, or d for days");
    }
    Ok(())
}
