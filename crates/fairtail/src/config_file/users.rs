//! The `[[users]]` of the configuration file.

use std::collections::BTreeMap;

use fairtail_broker::definition::user::{self as user_fields, KEYS};
use fairtail_broker::users::{MAX_USERS, User, UserEdit};
use fairtail_simulate::nearest;
use toml::Spanned;

use super::keys::{NodeKeys, Problem, TomlTable, spelt_as_flag};

pub(super) fn read(
    tables: Vec<Spanned<TomlTable>>,
    flags: &NodeKeys<'_>,
) -> Result<Vec<User>, Problem> {
    let mut users = BTreeMap::new();
    for table in tables {
        let start = table.span().start;
        let mut edit = UserEdit::default();
        let here = |start, problem: &str| (start, format!("in [[users]], {problem}"));
        for (key, value) in table.into_inner() {
            let name = spelt_as_flag(key.get_ref());
            if !KEYS.contains(&&*name) {
                return Err(here(
                    key.span().start,
                    &flags.misplaced(&name).unwrap_or_else(|| unknown(&name)),
                ));
            }
            // Null would mean "no value", and JSON turns `nan` into null. So replace it by a value
            // that is refused.
            let value = serde_json::to_value(value).ok().filter(|value| !value.is_null());
            user_fields::set(&mut edit, &name, &value.unwrap_or(false.into()))
                .map_err(|problem| here(key.span().start, &problem))?;
        }
        let user = user_fields::new_user(edit).map_err(|problem| here(start, problem))?;
        if users.insert(user.name.clone(), user).is_some() {
            return Err(here(start, "this name is declared twice; remove one"));
        }
        if users.len() > MAX_USERS {
            return Err(here(start, &format!("there can be {MAX_USERS} users")));
        }
    }
    Ok(users.into_values().collect())
}

/// The error does not quote the key, which may be a misplaced secret.
fn unknown(key: &str) -> String {
    let likely = match key {
        "password" => "secret",
        "user" | "username" => "name",
        "permissions" => "allow",
        _ => nearest(key, KEYS),
    };
    format!("a key is unknown; the nearest is {likely:?}, and a user has {}", KEYS.join(", "))
}
