//! Users. A secret goes in, and never comes out.

use std::sync::Arc;
use std::time::Duration;

use fairtail_broker::users::{User, UserEdit};
use hyper::Method;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Answer, Call, Nothing, Refusal, Route};
use crate::user_fields;

const MAX_GRACE_SECONDS: u64 = 30 * 24 * 3600;
const CHANGEABLE: [&str; 3] = ["tenant", "allow", "publish-rate"];

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/api/v1/users", "List the users", list).open_to_monitors(),
        Route::new(Method::POST, "/api/v1/users", "Add a user", add),
        Route::new(Method::PATCH, "/api/v1/users/{user}", "Change a user", set),
        Route::new(Method::DELETE, "/api/v1/users/{user}", "Remove a user", remove),
        Route::new(Method::PUT, "/api/v1/users/{user}/secret", "Rotate a user's secret", rotate),
    ]
}

#[derive(Serialize, JsonSchema)]
struct UserList {
    users: Vec<UserRow>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct UserRow {
    name: String,
    tenant: Option<String>,
    allow: Vec<String>,
    publish_rate: Option<u32>,
}

// `user_fields` reads these three, since serde's own messages can quote a value.
#[derive(Deserialize, JsonSchema)]
struct NewUser(#[schemars(schema_with = "new_user")] Map<String, Value>);

#[derive(Deserialize, JsonSchema)]
struct UserChange(#[schemars(schema_with = "user_change")] Map<String, Value>);

#[derive(Deserialize, JsonSchema)]
struct NewSecret(#[schemars(schema_with = "new_secret")] Map<String, Value>);

fn new_user(_: &mut SchemaGenerator) -> Schema {
    schema(&user_fields::KEYS, &["name", "secret"])
}

fn user_change(_: &mut SchemaGenerator) -> Schema {
    schema(&CHANGEABLE, &[])
}

fn new_secret(_: &mut SchemaGenerator) -> Schema {
    schema(&["secret", "grace-seconds"], &["secret"])
}

fn schema(keys: &[&str], required: &[&str]) -> Schema {
    let of = |key| match key {
        "tenant" => json!({ "type": ["string", "null"] }),
        "allow" => json!({ "type": "array", "items": { "type": "string" } }),
        "publish-rate" => json!({ "type": ["integer", "null"], "minimum": 1 }),
        "grace-seconds" => {
            json!({ "type": "integer", "minimum": 0, "maximum": MAX_GRACE_SECONDS })
        }
        _ => json!({ "type": "string" }),
    };
    let properties: Value = keys.iter().map(|&key| (key, of(key))).collect();
    json_schema!({
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": false,
    })
}

async fn list(call: Call) -> Answer<UserList> {
    let describe = |user: &Arc<User>| UserRow {
        name: user.name.clone(),
        tenant: Some(user.tenant.clone()).filter(|tenant| !tenant.is_empty()),
        allow: user.allow.clone(),
        publish_rate: Some(user.publish_rate).filter(|&rate| rate > 0),
    };
    let users = call.broker.users.list().await.map_err(Refusal::about("user"))?;
    Ok(UserList { users: users.iter().map(describe).collect() })
}

async fn add(call: Call<Nothing, NewUser>) -> Answer {
    let user = user_fields::whole(edit(call.body.0, &user_fields::KEYS)?).map_err(Refusal::bad)?;
    done(call.broker.users.add(user).await)
}

async fn set(call: Call<Nothing, UserChange>) -> Answer {
    let edit = UserEdit { name: call.name, ..edit(call.body.0, &CHANGEABLE)? };
    done(call.broker.users.edit(edit, Duration::ZERO).await)
}

async fn rotate(call: Call<Nothing, NewSecret>) -> Answer {
    let NewSecret(mut fields) = call.body;
    let grace = fields.remove("grace-seconds").map_or(Some(0), |seconds| seconds.as_u64());
    let grace = (grace.filter(|&seconds| seconds <= MAX_GRACE_SECONDS))
        .ok_or_else(|| Refusal::bad("the grace is a whole number of seconds, up to 30 days"))?;
    let edit = UserEdit { name: call.name, ..edit(fields, &["secret"])? };
    if edit.secret.is_none() {
        return Err(Refusal::bad("secret is missing"));
    }
    done(call.broker.users.edit(edit, Duration::from_secs(grace)).await)
}

async fn remove(call: Call) -> Answer {
    done(call.broker.users.remove(&call.name).await)
}

fn done(outcome: Result<(), fairtail_broker::Error>) -> Answer {
    outcome.map(|()| Nothing {}).map_err(Refusal::about("user"))
}

fn edit(fields: Map<String, Value>, keys: &[&str]) -> Answer<UserEdit> {
    let mut edit = UserEdit::default();
    for (key, value) in fields {
        if !keys.contains(&&*key) {
            return Err(Refusal::bad(format!("a key is unknown; use {}", keys.join(", "))));
        }
        user_fields::set(&mut edit, &key, &value).map_err(Refusal::bad)?;
    }
    Ok(edit)
}
