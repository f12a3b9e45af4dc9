//! A queue's policy, which its `fairtail:` tags set.

use std::collections::BTreeMap;

use fairtail_fair::Weight;

const PREFIX: &str = "fairtail:";
const USUAL_LONGEST_DELAY: u32 = 900;
const TIME_TO_RECEIVE: u32 = 60;
pub const LONGEST_RETENTION_SECONDS: u32 = 14 * 24 * 3600;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Isolation {
    /// Equal worker time for each tenant.
    #[default]
    Fair,
    /// Arrival order.
    Shared,
}

#[derive(Default)]
pub(crate) struct Policy {
    pub isolation: Isolation,
    longest_delay_seconds: Option<u32>,
    weight: Option<Weight>,
    tenant_weights: BTreeMap<String, Weight>,
}

impl Policy {
    /// From tags that have passed [`check`].
    pub(crate) fn of(tags: &BTreeMap<String, String>) -> Self {
        let mut policy = Self::default();
        for (key, value) in tags {
            let _ = policy.set(key, value);
        }
        policy
    }

    pub(crate) fn weight(&self, tenant: &str) -> Weight {
        self.tenant_weights.get(tenant).copied().or(self.weight).unwrap_or(Weight::ONE)
    }

    /// Past SQS's own limit, a delay must leave time to receive the message before it expires.
    pub(crate) fn longest_delay_seconds(&self, retention_seconds: u32) -> u32 {
        let tagged = self.longest_delay_seconds.unwrap_or(USUAL_LONGEST_DELAY);
        tagged.min(retention_seconds.saturating_sub(TIME_TO_RECEIVE).max(USUAL_LONGEST_DELAY))
    }

    /// Whether the two give out turns alike.
    pub(crate) fn orders_like(&self, other: &Self) -> bool {
        (self.isolation, self.weight, &self.tenant_weights)
            == (other.isolation, other.weight, &other.tenant_weights)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), &'static str> {
        let Some(name) = key.strip_prefix(PREFIX) else {
            // Tags are case-sensitive, so this one would be stored and silently do nothing.
            let is_near = key.trim_start().to_ascii_lowercase().starts_with(PREFIX);
            return if is_near {
                Err("write `fairtail:` in lower case, with no space")
            } else {
                Ok(())
            };
        };
        let value = value.trim();
        let weight = || {
            let weight = value.parse().ok().and_then(Weight::new);
            weight.ok_or("a weight is a number from 0.001 to 1000000")
        };
        match name.split_once(':') {
            None if name == "isolation" => {
                self.isolation = match value.to_ascii_lowercase().as_str() {
                    "fair" => Isolation::Fair,
                    "shared" => Isolation::Shared,
                    _ => return Err("isolation is `fair` or `shared`"),
                }
            }
            None if name == "max-delay" => {
                let seconds =
                    seconds(value).filter(|&seconds| seconds <= LONGEST_RETENTION_SECONDS);
                self.longest_delay_seconds =
                    Some(seconds.ok_or("it is a time of up to 14 days, such as 90m, 12h or 2d")?);
            }
            None if name == "weight" => self.weight = Some(weight()?),
            Some(("weight", tenant)) if !tenant.is_empty() => {
                self.tenant_weights.insert(tenant.into(), weight()?);
            }
            _ => {
                return Err(
                    "the known keys are `isolation`, `max-delay`, `weight` and `weight:TENANT`",
                );
            }
        }
        Ok(())
    }
}

/// A bare number is seconds, as in SQS. In lower case, `M` cannot be taken for months.
fn seconds(text: &str) -> Option<u32> {
    let with_unit =
        || humantime::parse_duration(&text.to_lowercase()).ok()?.as_secs().try_into().ok();
    text.parse().ok().or_else(with_unit)
}

pub(crate) fn check(key: &str, value: &str) -> Result<(), &'static str> {
    Policy::default().set(key, value)
}
