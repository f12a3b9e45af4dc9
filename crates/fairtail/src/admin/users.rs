//! Users. A secret goes in, and never comes out.

use std::sync::Arc;
use std::time::Duration;

use fairtail_broker::users::{User, UserEdit};
use serde_json::{Map, Value, json};

use super::{Answer, Call, Refusal};
use crate::user_fields;

const LONGEST_GRACE_SECONDS: u64 = 30 * 24 * 3600;

pub(super) async fn list(call: Call<'_>) -> Answer {
    let describe = |user: &Arc<User>| {
        json!({
            "name": user.name,
            "tenant": Some(&user.tenant).filter(|tenant| !tenant.is_empty()),
            "allow": user.allow,
            "publish-rate": Some(user.publish_rate).filter(|&rate| rate > 0),
        })
    };
    let users = call.broker.users().await.map_err(Refusal::about("user"))?;
    Ok(json!({ "users": users.iter().map(describe).collect::<Value>() }))
}

pub(super) async fn add(call: Call<'_>) -> Answer {
    let user =
        user_fields::whole(edit(object(&call)?, &user_fields::KEYS)?).map_err(Refusal::bad)?;
    done(call.broker.add_user(user).await)
}

pub(super) async fn set(call: Call<'_>) -> Answer {
    let edit = edit(object(&call)?, &["tenant", "allow", "publish-rate"])?;
    done(call.broker.edit_user(UserEdit { name: call.name.into(), ..edit }, Duration::ZERO).await)
}

pub(super) async fn rotate(call: Call<'_>) -> Answer {
    let mut fields = object(&call)?;
    let grace = fields.remove("grace-seconds").map_or(Some(0), |seconds| seconds.as_u64());
    let grace = (grace.filter(|&seconds| seconds <= LONGEST_GRACE_SECONDS))
        .ok_or_else(|| Refusal::bad("the grace is a whole number of seconds, up to 30 days"))?;
    let edit = UserEdit { name: call.name.into(), ..edit(fields, &["secret"])? };
    if edit.secret.is_none() {
        return Err(Refusal::bad("secret is missing"));
    }
    done(call.broker.edit_user(edit, Duration::from_secs(grace)).await)
}

pub(super) async fn remove(call: Call<'_>) -> Answer {
    done(call.broker.remove_user(call.name).await)
}

fn done(outcome: Result<(), fairtail_broker::Error>) -> Answer {
    outcome.map(|()| json!({})).map_err(Refusal::about("user"))
}

/// Serde's own messages can quote a value.
fn object(call: &Call<'_>) -> Result<Map<String, Value>, Refusal> {
    serde_json::from_slice(&call.body).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        Refusal::bad(format!("the body is not a JSON object: see line {line}, column {column}"))
    })
}

fn edit(fields: Map<String, Value>, keys: &[&str]) -> Result<UserEdit, Refusal> {
    let mut edit = UserEdit::default();
    for (key, value) in fields {
        if !keys.contains(&&*key) {
            return Err(Refusal::bad(format!("a key is unknown; use {}", keys.join(", "))));
        }
        user_fields::set(&mut edit, &key, &value).map_err(Refusal::bad)?;
    }
    Ok(edit)
}
