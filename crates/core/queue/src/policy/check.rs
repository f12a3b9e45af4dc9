//! Checks a policy's settings before they are stored. Some that are refused now were once accepted,
//! and those still load.

use super::values::check_unit;
use super::{DEDICATED, PLAN_KEYS, POLICY_PREFIX, Policy, tenant_in_key};
use crate::lane::is_tenant;

const SEPARATOR: &str = "fairtail:tenant-separator";
const TENANT_ATTRIBUTE: &str = "fairtail:tenant-attribute";
/// The tags that decide which names a tenant can have.
pub(crate) const TENANT_NAMING: [&str; 2] = [SEPARATOR, TENANT_ATTRIBUTE];
pub(super) const TENANT_RULE: &str = "a tenant's name is up to 128 ASCII characters, with no space";

/// For a name in a setting. The empty name is the tenant of the messages that name none.
pub fn check_tenant_name(name: &str) -> Result<(), &'static str> {
    if !name.is_empty() && !is_tenant(name) {
        Err(TENANT_RULE)
    } else if name.starts_with('*') || name.ends_with('*') {
        Err(
            "a tenant is named in full, and * matches nothing; to make many groups one tenant, set tenant-separator",
        )
    } else {
        Ok(())
    }
}

pub fn check_plan_setting(key: &str, value: &str) -> Result<(), &'static str> {
    if !PLAN_KEYS.contains(&key) {
        return Err(
            "a plan can set weight, max-age, send-rate, max-backlog, receive-rate, max-in-flight and backoff",
        );
    }
    check(&format!("{POLICY_PREFIX}{key}"), value)
}

fn named_tenants<'a>(key: &'a str, value: &'a str) -> impl Iterator<Item = &'a str> {
    value.split_whitespace().filter(move |_| key == DEDICATED).chain(tenant_in_key(key))
}

pub(crate) fn check(key: &str, value: &str) -> Result<(), &'static str> {
    Policy::default().set(key, value)?;
    named_tenants(key, value).try_for_each(check_tenant_name)?;
    match key.strip_prefix(POLICY_PREFIX).and_then(|name| name.split(':').next()) {
        Some("max-age" | "max-delay") => check_unit(value.trim()),
        Some("backoff") => value.split("..").try_for_each(|time| check_unit(time.trim())),
        _ => Ok(()),
    }
}

/// Checks the tags that depend on each other. `tag` gives a key's value, and `keys` are those whose
/// tenants to check.
pub(crate) fn check_together<'a>(
    tag: impl Fn(&str) -> Option<&'a String>,
    mut keys: impl Iterator<Item = &'a String>,
) -> Result<(), (&'a str, &'static str)> {
    const PER_TENANT: &str = "fairtail:shards-per-tenant";
    let number = |key| tag(key)?.trim().parse().ok();
    let shards = number("fairtail:shards").unwrap_or(Policy::default().shards);
    if number(PER_TENANT) > Some(shards) {
        return Err((PER_TENANT, "it is more than fairtail:shards"));
    }
    let Some(separator) = tag(SEPARATOR).filter(|_| tag(TENANT_ATTRIBUTE).is_none()) else {
        return Ok(());
    };
    let can_never_match = |key: &&String| {
        tag(key).is_some_and(|value| {
            named_tenants(key, value).any(|name| name.contains(separator.trim()))
        })
    };
    let reason =
        "it can never match, because a tenant's name ends before fairtail:tenant-separator";
    keys.find(can_never_match).map_or(Ok(()), |key| Err((key, reason)))
}
