//! A new stream's name and arguments, checked as RabbitMQ checks them.

use fairtail_broker::stream::{Locator, Settings};

const LARGEST_SEGMENT: u64 = 3_000_000_000;
const MOST_REPLICAS: u64 = 1000;
const LONGEST_NAME: usize = 1024;

pub(crate) fn is_valid_name(name: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.len()) && !name.starts_with("amq.")
}

/// None if a known argument has a bad value. Unknown ones are ignored.
pub(crate) fn settings<'a>(
    arguments: impl Iterator<Item = (&'a str, &'a str)>,
) -> Option<Settings> {
    let mut settings = Settings::default();
    for (key, value) in arguments {
        let number = |least, most| value.parse().ok().filter(|n: &u64| (least..=most).contains(n));
        match key {
            "max-age" => settings.max_age = Some(age(value)?),
            "max-length-bytes" => settings.max_bytes = Some(number(0, u64::MAX)?),
            "stream-max-segment-size-bytes" => {
                settings.segment_bytes = Some(number(0, LARGEST_SEGMENT)?)
            }
            "initial-cluster-size" => {
                settings.replicas = Some(number(1, u64::MAX)?.min(MOST_REPLICAS) as u32)
            }
            "stream-filter-size-bytes" => settings.filter_bytes = Some(number(16, 255)? as u32),
            "queue-leader-locator" => settings.set_locator(match value {
                "client-local" => Locator::ClientLocal,
                "balanced" | "random" | "least-leaders" => Locator::Balanced,
                _ => return None,
            }),
            _ => {}
        }
    }
    Some(settings)
}

/// Reads a `max-age`, such as `7D`, as milliseconds.
pub fn age(text: &str) -> Option<u64> {
    const DAY: u64 = 24 * 3600;
    let units = [('Y', 365 * DAY), ('M', 30 * DAY), ('D', DAY), ('h', 3600), ('m', 60), ('s', 1)];
    let (count, seconds) =
        units.iter().find_map(|&(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))?;
    count.parse::<u64>().ok().filter(|&count| count > 0)?.checked_mul(1000 * seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_is_a_whole_number_and_one_unit() {
        assert_eq!(age("7D"), Some(604_800_000));
        assert_eq!(age("604800s"), Some(604_800_000));
        assert_eq!(age("1M"), Some(2_592_000_000));
        for bad in ["", "D", "10", "1d", "1h30m", "-1s", "0s", "é", "99999999999999999Y"] {
            assert_eq!(age(bad), None, "{bad}");
        }
    }
}
