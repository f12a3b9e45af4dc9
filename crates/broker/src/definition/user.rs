//! A user's fields, as the configuration file and the admin API both spell them.
//!
//! No error quotes a value, since a secret may have been put in any field.

use bytesize::ByteSize;
use serde_json::Value;

use crate::queue::is_tenant;
use crate::users::{Allow, User, UserEdit, check_monitor, is_permission};

pub const KEYS: [&str; 8] = [
    "name",
    "secret",
    "tenant",
    "allow",
    "publish-rate",
    "publish-quota",
    "read-quota",
    "connection-quota",
];
const MAX_PERMISSIONS: usize = 100;

/// Checks one field and adds it to `edit`. Null removes a tenant, a rate or a quota.
pub fn set(edit: &mut UserEdit, key: &str, value: &Value) -> Result<(), String> {
    let text = |max_len: usize, is_allowed: fn(char) -> bool| {
        let is_valid =
            |text: &&str| (1..=max_len).contains(&text.len()) && text.chars().all(is_allowed);
        value.as_str().filter(is_valid).map(String::from)
    };
    match key {
        // A name must fit in a SigV4 credential and in HTTP Basic.
        "name" => {
            edit.name = text(128, |c| c.is_ascii_alphanumeric() || "-_.@+".contains(c))
                .ok_or("name is a string of 1 to 128 letters, digits or any of - _ . @ +")?;
        }
        "secret" => {
            let secret = text(256, |c| !c.is_control())
                .ok_or("secret is a string of 1 to 256 bytes, on one line")?;
            edit.secret = Some(secret.into());
        }
        "tenant" if value.is_null() => edit.tenant = Some(String::new()),
        "tenant" => {
            let tenant = value
                .as_str()
                .filter(|name| is_tenant(name))
                .ok_or("tenant is a string of 1 to 128 letters, digits or punctuation marks")?;
            edit.tenant = Some(tenant.into());
        }
        "allow" => edit.allow = Some(Allow { permissions: permissions(value)? }),
        "publish-rate" if value.is_null() => edit.publish_rate = Some(0),
        "publish-rate" => {
            let rate = value.as_u64().and_then(|rate| u32::try_from(rate).ok()).filter(|&n| n > 0);
            edit.publish_rate =
                Some(rate.ok_or("publish-rate is a whole number of messages a second, 1 or more")?);
        }
        "publish-quota" => edit.publish_quota = Some(byte_quota(key, value)?),
        "read-quota" => edit.read_quota = Some(byte_quota(key, value)?),
        "connection-quota" if value.is_null() => edit.connection_quota = Some(0),
        "connection-quota" => {
            let quota = value.as_u64().filter(|&count| count > 0);
            edit.connection_quota =
                Some(quota.ok_or("connection-quota is a whole number, 1 or more")?);
        }
        _ => return Err(format!("a key is unknown; a user has {}", KEYS.join(", "))),
    }
    Ok(())
}

fn byte_quota(key: &str, value: &Value) -> Result<u64, String> {
    let size = || value.as_str()?.trim().parse().ok().map(|ByteSize(bytes)| bytes);
    let quota = value.as_u64().or_else(size).filter(|&bytes| bytes > 0);
    let quota = quota.or(value.is_null().then_some(0));
    quota.ok_or_else(|| {
        format!(r#"{key} is the bytes for each second, such as "10MB", and 1 or more"#)
    })
}

fn permissions(value: &Value) -> Result<Vec<String>, String> {
    let list = value.as_array().filter(|list| list.len() <= MAX_PERMISSIONS).ok_or_else(|| {
        format!(r#"allow is a list of up to {MAX_PERMISSIONS} permissions, such as ["send:jobs"]"#)
    })?;
    let check = |(position, item): (usize, &Value)| {
        item.as_str().filter(|text| is_permission(text)).map(String::from).ok_or_else(|| {
            format!("entry {position} of allow is not admin, monitor, send:NAME, receive:NAME, manage:NAME or consumer:NAME")
        })
    };
    (1..).zip(list).map(check).collect()
}

/// Makes a user from an edit that has all the required fields.
pub fn new_user(edit: UserEdit) -> Result<User, &'static str> {
    if edit.name.is_empty() {
        return Err("name is missing");
    }
    edit.secret.as_ref().ok_or("secret is missing")?;
    let user = User { name: edit.name.clone(), ..User::default() }.edited(edit);
    if user.is_bound_admin() {
        return Err("an admin sees every tenant; leave out tenant, or the permission admin");
    }
    check_monitor(&user)?;
    Ok(user)
}
