//! A queue's policy, which its `fairtail:` tags set.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fairtail_fair::{Headroom, Weight};

use crate::Millis;
use crate::lane::{MAX_LANES, is_tenant};
use crate::rates::Rate;

pub const POLICY_PREFIX: &str = "fairtail:";
pub const ISOLATION: &str = "fairtail:isolation";
pub const DEDICATED: &str = "fairtail:dedicated";
pub const SHED_TO: &str = "fairtail:shed-to";
const DEFAULT_MAX_DELAY: u32 = 900;
const TIME_TO_RECEIVE: u32 = 60;
const MAX_SHARDS_EACH: u32 = 32;
pub const MAX_RETENTION_SECONDS: u32 = 14 * 24 * 3600;

/// Each as it follows the prefix.
pub const POLICY_KEYS: [&str; 14] = [
    "isolation",
    "cells",
    "shards",
    "shards-per-tenant",
    "dedicated",
    "headroom",
    "weight",
    "max-age",
    "max-delay",
    "shed-to",
    "send-rate",
    "max-backlog",
    "receive-rate",
    "max-in-flight",
];

const UNKNOWN: &str = "the known keys are isolation, cells, shards, shards-per-tenant, dedicated, headroom, max-delay, shed-to, and, each also as KEY:TENANT, weight, max-age, send-rate, max-backlog, receive-rate and max-in-flight";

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
    pub(crate) fn word(self) -> &'static str {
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

/// What can be set for all tenants, or for one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Rules {
    pub weight: Weight,
    pub max_age: Option<Millis>,
    pub send_rate: Option<Rate>,
    pub max_backlog: Option<u32>,
    pub receive_rate: Option<Rate>,
    pub max_in_flight: Option<u32>,
}

pub(crate) struct Policy {
    pub isolation: Isolation,
    pub cells: u32,
    pub shards: u32,
    pub shards_each: u32,
    pub dedicated: BTreeSet<String>,
    pub headroom: Headroom,
    longest_delay_seconds: u32,
    pub usual: Rules,
    pub by_tenant: BTreeMap<String, Rules>,
    /// Some tenant has a `max_age`.
    pub sheds: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            isolation: Isolation::Fair,
            cells: 4,
            shards: 100,
            shards_each: 5,
            dedicated: BTreeSet::new(),
            headroom: Headroom::Auto,
            longest_delay_seconds: DEFAULT_MAX_DELAY,
            usual: Rules {
                weight: Weight::ONE,
                max_age: None,
                send_rate: None,
                max_backlog: None,
                receive_rate: None,
                max_in_flight: None,
            },
            by_tenant: BTreeMap::new(),
            sheds: false,
        }
    }
}

impl Policy {
    /// From tags that have passed [`check`].
    pub(crate) fn of(tags: &BTreeMap<String, String>) -> Self {
        let mut policy = Self::default();
        // A tenant's own rules start as the usual ones.
        for is_for_one in [false, true] {
            let keys = tags.iter().filter(|(key, _)| tenant_in_key(key).is_some() == is_for_one);
            keys.for_each(|(key, value)| _ = policy.set(key, value));
        }
        policy.sheds =
            policy.by_tenant.values().chain([&policy.usual]).any(|rules| rules.max_age.is_some());
        policy
    }

    pub(crate) fn rules(&self, tenant: &str) -> &Rules {
        self.by_tenant.get(tenant).unwrap_or(&self.usual)
    }

    /// Past SQS's own limit, a delay must leave time to receive the message before it expires.
    pub(crate) fn longest_delay_seconds(&self, retention_seconds: u32) -> u32 {
        let receivable = retention_seconds.saturating_sub(TIME_TO_RECEIVE);
        self.longest_delay_seconds.min(receivable.max(DEFAULT_MAX_DELAY))
    }

    /// Whether the two mean the same, however their tags are spelt.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let mut named = self.by_tenant.keys().chain(other.by_tenant.keys());
        self.orders_like(other)
            && self.headroom == other.headroom
            && self.longest_delay_seconds == other.longest_delay_seconds
            && self.usual == other.usual
            && named.all(|name| self.rules(name) == other.rules(name))
    }

    /// Whether the two give out turns alike.
    pub(crate) fn orders_like(&self, other: &Self) -> bool {
        let lanes = |p: &Self| (p.isolation, p.cells, p.shards, p.shards_each);
        let turns = |r: &Rules| (r.weight, r.max_age, r.receive_rate, r.max_in_flight);
        let mut named = self.by_tenant.keys().chain(other.by_tenant.keys());
        lanes(self) == lanes(other)
            && self.dedicated == other.dedicated
            && turns(&self.usual) == turns(&other.usual)
            && named.all(|name| turns(self.rules(name)) == turns(other.rules(name)))
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), &'static str> {
        let Some(name) = key.strip_prefix(POLICY_PREFIX) else {
            // Tags are case-sensitive, so this one would be stored and silently do nothing.
            let is_near = key.trim_start().to_ascii_lowercase().starts_with(POLICY_PREFIX);
            return if is_near {
                Err("write `fairtail:` in lower case, with no space")
            } else {
                Ok(())
            };
        };
        let (value, word) = (value.trim(), value.trim().to_ascii_lowercase());
        let lanes = || count(value, MAX_LANES).ok_or("it is a whole number from 1 to 10000");
        match name {
            "isolation" => self.isolation = isolation(&word)?,
            "cells" => self.cells = lanes()?,
            "shards" => self.shards = lanes()?,
            "shards-per-tenant" => {
                self.shards_each =
                    count(value, MAX_SHARDS_EACH).ok_or("it is a whole number from 1 to 32")?;
            }
            "dedicated" => {
                self.dedicated = value.split_whitespace().map(String::from).collect();
                if value.contains(',') || !self.dedicated.iter().all(|name| is_tenant(name)) {
                    return Err("it lists tenants with spaces between them, and no commas");
                }
            }
            "headroom" => {
                self.headroom = match word.as_str() {
                    "auto" => Headroom::Auto,
                    "off" => Headroom::Off,
                    _ => Headroom::Workers(
                        value.parse().map_err(|_| "it is `auto`, `off` or a number of workers")?,
                    ),
                }
            }
            "max-delay" => {
                let time = time(&word).ok_or("it is a time of up to 14 days, such as 90m or 2d")?;
                self.longest_delay_seconds = time.as_secs() as u32;
            }
            "shed-to" if value.is_empty() => return Err("it is a queue's name"),
            "shed-to" => {}
            _ => match name.split_once(':') {
                None => self.usual.set(name, &word)?,
                Some((name, tenant)) => {
                    self.by_tenant.entry(tenant.into()).or_insert(self.usual).set(name, &word)?;
                    if !is_tenant(tenant) {
                        return Err("a tenant's name is 1 to 128 ASCII characters, with no space");
                    }
                }
            },
        }
        Ok(())
    }
}

impl Rules {
    fn set(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        let rate = || {
            let rate = value.trim_end_matches("/s").trim().parse().ok().and_then(Rate::new);
            or_off(value, rate, "it is `off`, or messages a second from 0.001 to 10000000")
        };
        let messages =
            || or_off(value, count(value, u32::MAX), "it is `off`, or a whole number of 1 or more");
        match name {
            "weight" => {
                let weight = value.parse().ok().and_then(Weight::new);
                self.weight = weight.ok_or("a weight is a number from 0.001 to 1000000")?;
            }
            "max-age" => {
                let age = time(value).map(|age| age.as_millis() as Millis).filter(|&age| age > 0);
                let rule = "it is `off`, or a time from 1ms to 14 days, such as 3s or 5m";
                self.max_age = or_off(value, age, rule)?;
            }
            "send-rate" => self.send_rate = rate()?,
            "receive-rate" => self.receive_rate = rate()?,
            "max-backlog" => self.max_backlog = messages()?,
            "max-in-flight" => self.max_in_flight = messages()?,
            _ => return Err(UNKNOWN),
        }
        Ok(())
    }
}

fn isolation(word: &str) -> Result<Isolation, &'static str> {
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

fn or_off<T>(text: &str, limit: Option<T>, rule: &'static str) -> Result<Option<T>, &'static str> {
    if limit.is_some() || text == "off" { Ok(limit) } else { Err(rule) }
}

fn count(text: &str, most: u32) -> Option<u32> {
    text.parse().ok().filter(|count| (1..=most).contains(count))
}

/// [`check_unit`] refuses a bare number and `M`. In a stored tag they are seconds and minutes.
fn time(word: &str) -> Option<Duration> {
    let seconds = word.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(word).ok());
    time.filter(|time| time.as_secs() <= MAX_RETENTION_SECONDS.into())
}

/// The tenant of a tag `fairtail:KEY:TENANT`.
pub fn tenant_in_key(key: &str) -> Option<&str> {
    Some(key.strip_prefix(POLICY_PREFIX)?.split_once(':')?.1)
}

pub(crate) fn check(key: &str, value: &str) -> Result<(), &'static str> {
    Policy::default().set(key, value)?;
    match key.strip_prefix(POLICY_PREFIX).and_then(|name| name.split(':').next()) {
        Some("max-age" | "max-delay") => check_unit(value.trim()),
        _ => Ok(()),
    }
}

/// A time that is misread as a shorter one deletes messages, so its unit must be beyond doubt.
fn check_unit(time: &str) -> Result<(), &'static str> {
    if time.parse::<f64>().is_ok_and(|number| number != 0.0) {
        return Err("a time needs a unit, such as 30s, 5m, 2h or 7d");
    }
    // In a stream's `max-age`, `M` is months.
    if time.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("M could be minutes or months; write m for minutes, or d for days");
    }
    Ok(())
}

/// Checks the tags that depend on each other. `tag` gives a key's value.
pub(crate) fn check_together<'a>(
    tag: impl Fn(&str) -> Option<&'a String>,
) -> Result<(), (&'static str, &'static str)> {
    const EACH: &str = "fairtail:shards-per-tenant";
    let number = |key| tag(key)?.trim().parse().ok();
    let shards = number("fairtail:shards").unwrap_or(Policy::default().shards);
    if number(EACH) > Some(shards) {
        Err((EACH, "it is more than fairtail:shards"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_listed_keys_are_those_that_are_taken_and_that_a_refusal_names() {
        let words: Vec<_> = UNKNOWN.split([' ', ',']).collect();
        for key in POLICY_KEYS {
            assert_ne!(check(&format!("{POLICY_PREFIX}{key}"), "1"), Err(UNKNOWN));
            assert!(words.contains(&key), "{key}");
        }
    }

    #[test]
    fn a_stored_time_with_a_doubtful_unit_keeps_its_meaning() {
        for (value, seconds) in [("5", 5), (" 2e1", 20), ("3M", 180)] {
            let keys = ["fairtail:max-age", "fairtail:max-age:a", "fairtail:max-delay"];
            assert!(keys.iter().all(|key| check(key, value).is_err()), "{value}");
            let policy = Policy::of(&keys.map(|key| (key.into(), value.into())).into());
            assert_eq!(policy.usual.max_age, Some(1000 * seconds));
            assert_eq!(policy.rules("a").max_age, Some(1000 * seconds));
            assert_eq!(u64::from(policy.longest_delay_seconds), seconds);
        }
    }
}
