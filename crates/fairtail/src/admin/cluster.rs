//! The cluster's status, and its nodes' roles.

use fairtail_broker::cluster::{NodeStatus, Role};
use serde_json::{Value, json};

use super::{Answer, Call, Refusal};

pub(super) async fn assign(call: Call<'_>, role: Role) -> Answer {
    let assigned = call.broker.assign(call.name.parse().unwrap_or(0), role).await;
    assigned.map(|()| json!({})).map_err(Refusal::about("node"))
}

pub(super) async fn show(call: Call<'_>) -> Value {
    let status = call.broker.status().await;
    let describe = |NodeStatus { member, is_live, is_voter, replicas, leaders }| {
        let role = match member.role() {
            Role::Active => "active",
            Role::Draining => "draining",
            Role::Leaving => "leaving",
        };
        let state = if is_live {
            "up"
        } else if member.is_lost {
            "lost"
        } else {
            "down"
        };
        json!({
            "id": member.id, "address": member.address, "zone": member.zone, "state": state,
            "role": role, "voter": is_voter, "replicas": replicas, "leaders": leaders,
        })
    };
    json!({
        "node": status.this_node,
        "majority": status.has_majority,
        "catalogue-leader": status.catalogue_leader,
        "logs": status.logs,
        "moving": status.moving,
        "degraded": status.degraded,
        "nodes": status.nodes.into_iter().map(describe).collect::<Value>(),
    })
}
