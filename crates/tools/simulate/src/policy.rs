//! The modes that are compared, and the tags that a workload adds to each.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use fairtail_queue::{
    DEDICATED, ISOLATION, POLICY_KEYS, POLICY_PREFIX, Settings, SettingsChange, tenant_in_key,
};

use crate::text::{nearest, quoted};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Shared,
    PerTenant,
    Cells,
    Shuffle,
    Overflow,
    FairNoHeadroom,
    Fair,
}

impl Mode {
    pub const ALL: [Self; 7] = [
        Self::Shared,
        Self::PerTenant,
        Self::Cells,
        Self::Shuffle,
        Self::Overflow,
        Self::FairNoHeadroom,
        Self::Fair,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Shared => "shared",
            Self::PerTenant => "per-tenant",
            Self::Cells => "cells",
            Self::Shuffle => "shuffle",
            Self::Overflow => "overflow",
            Self::FairNoHeadroom => "fair-no-headroom",
            Self::Fair => "fair",
        }
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mode = Self::ALL.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(text.trim()));
        mode.ok_or_else(|| format!("the modes are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// Tags that a queue accepts.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize)]
pub struct Tags(BTreeMap<String, String>);

impl Tags {
    /// A later value for a key replaces an earlier one.
    pub(crate) fn new(tags: impl IntoIterator<Item = (String, String)>) -> Result<Self, String> {
        let tags = Self(tags.into_iter().collect());
        tags.0.iter().try_for_each(|(key, value)| Self::check(key, value))?;
        tags.settings(Mode::FairNoHeadroom)?;
        Ok(tags)
    }

    pub fn check(key: &str, value: &str) -> Result<(), String> {
        let rest = key.strip_prefix(POLICY_PREFIX).unwrap_or(key);
        let name = rest.split(':').next().unwrap_or_default();
        // A queue would keep a tag without the prefix, and do nothing with it.
        if !key.starts_with(POLICY_PREFIX)
            || !POLICY_KEYS.contains(&name) && accept(key, value).is_err()
        {
            let name = if key.starts_with(POLICY_PREFIX) || POLICY_KEYS.contains(&name) {
                name
            } else {
                key.split(':').nth(1).unwrap_or(name)
            };
            let nearest = nearest(name, POLICY_KEYS);
            return Err(format!(
                "unknown tag {}; the nearest known one is \"{POLICY_PREFIX}{nearest}\"",
                quoted(key)
            ));
        }
        if key == ISOLATION {
            return Err(format!(
                "leave out {ISOLATION:?}: every mode is run, or those that --mode names"
            ));
        }
        accept(key, value)
    }

    pub(crate) fn settings(&self, mode: Mode) -> Result<Settings, String> {
        let mut tags = self.0.clone();
        if mode == Mode::FairNoHeadroom {
            tags.insert(format!("{POLICY_PREFIX}headroom"), "off".into());
        }
        let isolation = if mode == Mode::FairNoHeadroom { Mode::Fair } else { mode };
        tags.insert(ISOLATION.into(), isolation.name().into());
        let mut settings = Settings::new(0);
        let change = SettingsChange { tags, ..SettingsChange::default() };
        settings.change(&change, 0).map_err(|error| error.to_string())?;
        Ok(settings)
    }

    /// A tag for a tenant that does not exist would silently do nothing.
    pub(crate) fn check_tenants<'a>(
        &self,
        tenants: impl Iterator<Item = &'a str>,
    ) -> Result<(), String> {
        let known: BTreeSet<_> = tenants.collect();
        for (key, value) in &self.0 {
            let listed = value.split_whitespace().filter(|_| key == DEDICATED);
            if let Some(name) = listed.chain(tenant_in_key(key)).find(|name| !known.contains(name))
            {
                let [key, name, nearest] =
                    [key, name, nearest(name, known.iter().copied())].map(quoted);
                return Err(format!(
                    "the tag {key} names {name}, which is no tenant; the nearest one is {nearest}"
                ));
            }
        }
        Ok(())
    }

    /// How many shards there are, and how many each tenant has.
    pub(crate) fn shards(&self) -> (u32, u32) {
        Settings { tags: self.0.clone(), ..Settings::default() }.shards()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }
}

fn accept(key: &str, value: &str) -> Result<(), String> {
    let tags = [(key.into(), value.into())].into();
    SettingsChange { tags, ..SettingsChange::default() }.check().map_err(|error| error.to_string())
}
