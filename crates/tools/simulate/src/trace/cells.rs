//! Reads a trace's times and durations. A column keeps to one notation, since a mixture usually
//! means that some of it would be misread.

use std::borrow::Cow;

use fairtail_queue::Millis;
use jiff::{Timestamp, civil, tz::Offset};

use super::header::{Header, Unit};
use crate::values;

/// As seconds since 1970 this is in the year 5138, so a larger number is milliseconds.
const EPOCH_MILLIS_FROM: f64 = 1e11;
/// The years 2001 to 2286 in microseconds and in nanoseconds. Nothing else writes such numbers.
const EPOCH_MICROS: std::ops::Range<f64> = 1e15..1e16;
const EPOCH_NANOS: std::ops::Range<f64> = 1e18..1e19;
/// In the year 2286. A date written as 20260301093000 is past it.
const LATEST: f64 = 1e13;
/// Spreadsheets count days from 1900. These are the years 2009 to 2064.
const DAYS: std::ops::Range<u64> = 40_000..60_000;

/// Turns a column's decimal commas into points.
struct Decimals {
    /// Spreadsheets choose semicolons where the comma is the decimal mark.
    expects_commas: bool,
    mark: Option<char>,
}

impl Decimals {
    fn new(header: &Header) -> Self {
        Self { expects_commas: header.delimiter == b';', mark: None }
    }

    fn with_point<'a>(&mut self, cell: &'a str) -> Result<Cow<'a, str>, String> {
        let Some((whole, fraction)) = cell.split_once(['.', ',']) else { return Ok(cell.into()) };
        let mark = char::from(cell.as_bytes()[whole.len()]);
        let may_be_thousands = (1..=3).contains(&whole.len())
            && !whole.starts_with('0')
            && fraction.bytes().take_while(u8::is_ascii_digit).count() == 3;
        let is_unclear =
            mark == ',' && may_be_thousands && !self.expects_commas && self.mark.is_none();
        if is_unclear || fraction.contains(['.', ',']) {
            return Err(
                "it may have a thousands separator; write it with none, and a decimal point".into(),
            );
        }
        if *self.mark.get_or_insert(mark) != mark {
            return Err("the column has both decimal points and decimal commas; keep to one".into());
        }
        Ok(if mark == ',' { cell.replace(',', ".").into() } else { cell.into() })
    }
}

pub(super) struct Times {
    decimals: Decimals,
    unit: Option<Unit>,
    /// Some number has had more decimals than milliseconds need.
    is_fine: bool,
    notation: Option<&'static str>,
}

impl Times {
    pub(super) fn new(header: &Header) -> Self {
        Self {
            decimals: Decimals::new(header),
            unit: header.time.unit,
            is_fine: false,
            notation: None,
        }
    }

    pub(super) fn read(&mut self, cell: &str) -> Result<Millis, String> {
        let is_numeric = cell.bytes().all(|byte| b"0123456789.,eE+-".contains(&byte));
        let is_date = cell.matches('.').count() == 2 && cell.len() <= 10;
        let text =
            if is_numeric && !is_date { self.decimals.with_point(cell)? } else { cell.into() };
        let (notation, millis) = self.parse(&text).ok_or(
            "give seconds from 0 up, or the year first as in ISO 8601, such as 2026-03-01 09:30:00.250",
        )?;
        self.is_fine |= is_numeric && text.split_once('.').is_some_and(|parts| parts.1.len() > 3);
        match *self.notation.get_or_insert(notation) {
            earlier if earlier == notation => Ok(millis),
            earlier => Err(format!("it is {notation}, and earlier rows have {earlier}")),
        }
    }

    /// Whether the times that were read may be a spreadsheet's dates, saved as plain numbers.
    pub(super) fn may_be_days(&self, earliest: Millis, latest: Millis) -> bool {
        let first = earliest / 1000;
        let last = latest / 1000;
        self.unit.is_none() && self.is_fine && DAYS.contains(&first) && last - first < 366
    }

    fn parse(&self, text: &str) -> Option<(&'static str, Millis)> {
        if let Ok(number) = text.parse::<f64>() {
            let unit = match self.unit.filter(|&unit| unit != Unit::Seconds) {
                Some(unit) => unit,
                None if EPOCH_NANOS.contains(&number) => Unit::Nanos,
                None if EPOCH_MICROS.contains(&number) => Unit::Micros,
                None if number >= EPOCH_MILLIS_FROM => Unit::Millis,
                None => Unit::Seconds,
            };
            let millis = unit.to_millis(number);
            return (0.0..LATEST)
                .contains(&millis)
                .then_some((unit.name(), millis.round() as Millis));
        }
        let since_1970 =
            |time: Timestamp| Millis::try_from((time.as_microsecond() + 500) / 1000).ok();
        // Databases put a space before the zone, and some exports have slashes in the date.
        let text =
            text.replace(" UTC", "Z").replace(" +", "+").replace(" -", "-").replacen('/', "-", 2);
        if let Ok(time) = text.parse() {
            return Some(("a time with a zone", since_1970(time)?));
        }
        if let Ok(time) = text.parse::<civil::DateTime>() {
            return Some((
                "a time with no zone",
                since_1970(Offset::UTC.to_timestamp(time).ok()?)?,
            ));
        }
        Some(("a time from the start", values::moment(&text).ok()?))
    }
}

pub(super) struct Durations {
    decimals: Decimals,
    unit: Option<Unit>,
}

impl Durations {
    pub(super) fn new(header: &Header) -> Self {
        Self { decimals: Decimals::new(header), unit: header.duration.unit }
    }

    pub(super) fn read(&mut self, cell: &str) -> Result<Millis, String> {
        let text = self.decimals.with_point(cell)?;
        match (text.parse::<f64>(), self.unit) {
            (Ok(number), Some(unit)) => {
                values::job_time(&(unit.to_millis(number) / 1000.0).to_string())
            }
            _ => values::job_time(&text),
        }
    }
}
