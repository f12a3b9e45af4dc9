//! The values that scenarios, traces and flags share, and their limits. An error says what the
//! value should have been.

use std::ops::RangeInclusive;
use std::time::Duration;

use fairtail_queue::Millis;

use crate::text::grouped;
use crate::workload::MAX_POLL;

pub(crate) const MAX_JOBS: usize = 2_000_000;
pub(crate) const MAX_TENANTS: usize = 200_000;
pub(crate) const MAX_NAME_LEN: usize = 128;
const MAX_WORKERS: u64 = 100_000;
/// The longest visibility timeout.
pub(crate) const MAX_JOB: Millis = 12 * 3600 * 1000;
pub(crate) const MAX_RUN: Millis = 3650 * 24 * 3600 * 1000;

pub fn workers(text: &str) -> Result<u32, String> {
    whole(text, 1..=MAX_WORKERS).map(|workers| workers as u32)
}

/// A time above zero.
pub fn period(text: &str) -> Result<Millis, String> {
    time(text, 1..=MAX_RUN, "1ms to 3650 days")
}

pub(crate) fn moment(text: &str) -> Result<Millis, String> {
    time(text, 0..=MAX_RUN, "0 to 3650 days")
}

pub(crate) fn job_time(text: &str) -> Result<Millis, String> {
    time(text, 0..=MAX_JOB, "0 to 12 hours")
}

pub(crate) fn visibility(text: &str) -> Result<Millis, String> {
    time(text, 1000..=MAX_JOB, "1 second to 12 hours")
}

pub(crate) fn long_poll(text: &str) -> Result<Millis, String> {
    time(text, 1000..=MAX_POLL, "1 to 20 seconds")
}

pub(crate) fn whole(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        format!("give a whole number from {} to {}", range.start(), grouped(*range.end()))
    })
}

pub(crate) fn number(text: &str, max: u64) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number| (0.0..=max as f64).contains(number));
    number.ok_or_else(|| format!("give a number from 0 to {}", grouped(max)))
}

/// A bare number is seconds. In lower case, `M` cannot be taken for months.
fn time(text: &str, range: RangeInclusive<Millis>, limits: &str) -> Result<Millis, String> {
    let text = text.trim();
    let time = match text.parse() {
        // A comma is ambiguous: it may be a decimal mark, or separate thousands.
        _ if text.contains(',') => None,
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => match text.to_lowercase().parse::<jiff::SignedDuration>() {
            Ok(time) => time.try_into().ok(),
            Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
        },
    };
    let millis = time.and_then(|time| Millis::try_from((time.as_micros() + 500) / 1000).ok());
    millis
        .filter(|millis| range.contains(millis))
        .ok_or_else(|| format!("give a time from {limits}, such as 2.5 (seconds), 1500ms or 5m"))
}
