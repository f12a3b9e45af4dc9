//! The routes for users. No response ever contains a secret.

use std::sync::Arc;
use std::time::Duration;

use fairtail_broker::definition::user as user_fields;
use fairtail_broker::users::{User, UserEdit};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::{ApiError, ApiResult};
use crate::guard::Audience::{Admins, Monitors};
use crate::request::{ApiRequest, Empty};
use crate::routes::Routes;

const MAX_GRACE_SECONDS: u64 = 30 * 24 * 3600;
const CHANGEABLE: [&str; 6] =
    ["tenant", "allow", "publish-rate", "publish-quota", "read-quota", "connection-quota"];

pub(super) fn routes(routes: Routes) -> Routes {
    routes
        .get("/api/v1/users", Monitors, "List the users", list)
        .post("/api/v1/users", Admins, "Add a user", add)
        .patch("/api/v1/users/{user}", Admins, "Change a user", set)
        .delete("/api/v1/users/{user}", Admins, "Remove a user", remove)
        .put("/api/v1/users/{user}/secret", Admins, "Rotate a user's secret", rotate)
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
    /// Bytes a second, in the whole cluster.
    publish_quota: Option<u64>,
    /// Bytes a second, in the whole cluster.
    read_quota: Option<u64>,
    connection_quota: Option<u64>,
}

// These three bodies are checked by `user_fields`, since serde's own errors can quote a secret.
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
        "publish-quota" | "read-quota" => {
            json!({ "type": ["integer", "string", "null"], "minimum": 1 })
        }
        "publish-rate" | "connection-quota" => json!({ "type": ["integer", "null"], "minimum": 1 }),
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

async fn list(request: ApiRequest) -> ApiResult<UserList> {
    let describe = |user: &Arc<User>| UserRow {
        name: user.name.clone(),
        tenant: Some(user.tenant.clone()).filter(|tenant| !tenant.is_empty()),
        allow: user.allow.clone(),
        publish_rate: Some(user.publish_rate).filter(|&rate| rate > 0),
        publish_quota: Some(user.publish_quota).filter(|&quota| quota > 0),
        read_quota: Some(user.read_quota).filter(|&quota| quota > 0),
        connection_quota: Some(user.connection_quota).filter(|&quota| quota > 0),
    };
    let users = request.broker.users.list().await.map_err(ApiError::about("user"))?;
    Ok(UserList { users: users.iter().map(describe).collect() })
}

async fn add(request: ApiRequest<Empty, NewUser>) -> ApiResult<Empty> {
    let user = user_fields::new_user(edit(request.body.0, &user_fields::KEYS)?)
        .map_err(ApiError::bad_request)?;
    done(request.broker.users.add(user).await)
}

async fn set(request: ApiRequest<Empty, UserChange>) -> ApiResult<Empty> {
    let edit = UserEdit { name: request.name, ..edit(request.body.0, &CHANGEABLE)? };
    done(request.broker.users.edit(edit, Duration::ZERO).await)
}

async fn rotate(request: ApiRequest<Empty, NewSecret>) -> ApiResult<Empty> {
    let NewSecret(mut fields) = request.body;
    let grace = fields.remove("grace-seconds").map_or(Some(0), |seconds| seconds.as_u64());
    let grace = (grace.filter(|&seconds| seconds <= MAX_GRACE_SECONDS)).ok_or_else(|| {
        ApiError::bad_request("the grace is a whole number of seconds, up to 30 days")
    })?;
    let edit = UserEdit { name: request.name, ..edit(fields, &["secret"])? };
    if edit.secret.is_none() {
        return Err(ApiError::bad_request("secret is missing"));
    }
    done(request.broker.users.edit(edit, Duration::from_secs(grace)).await)
}

async fn remove(request: ApiRequest) -> ApiResult<Empty> {
    done(request.broker.users.remove(&request.name).await)
}

fn done(outcome: Result<(), fairtail_broker::Error>) -> ApiResult<Empty> {
    outcome.map(|()| Empty {}).map_err(ApiError::about("user"))
}

fn edit(fields: Map<String, Value>, keys: &[&str]) -> ApiResult<UserEdit> {
    let mut edit = UserEdit::default();
    for (key, value) in fields {
        if !keys.contains(&&*key) {
            return Err(ApiError::bad_request(format!(
                "a key is unknown; use {}",
                keys.join(", ")
            )));
        }
        user_fields::set(&mut edit, &key, &value).map_err(ApiError::bad_request)?;
    }
    Ok(edit)
}
