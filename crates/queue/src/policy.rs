//! A queue's policy, which its `fairtail:` tags set.

use std::collections::BTreeMap;

use fairtail_fair::Weight;

const PREFIX: &str = "fairtail:";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Isolation {
    /// Equal worker time for each tenant.
    #[default]
    Fair,
    /// Arrival order.
    Shared,
}

#[derive(Default, PartialEq, Eq)]
pub(crate) struct Policy {
    pub isolation: Isolation,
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
            None if name == "weight" => self.weight = Some(weight()?),
            Some(("weight", tenant)) if !tenant.is_empty() => {
                self.tenant_weights.insert(tenant.into(), weight()?);
            }
            _ => return Err("the known keys are `isolation`, `weight` and `weight:TENANT`"),
        }
        Ok(())
    }
}

pub(crate) fn check(key: &str, value: &str) -> Result<(), &'static str> {
    Policy::default().set(key, value)
}
