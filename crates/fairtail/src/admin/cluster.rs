//! The cluster's status, and its nodes' roles.

use fairtail_broker::cluster::{NodeStatus, Role};
use hyper::Method;
use serde_json::{Value, json};

use super::{Answer, Call, Nothing, Refusal, Route};

pub(super) fn routes() -> Vec<Route> {
    let (node, drain) = ("/api/v1/cluster/nodes/{node}", "/api/v1/cluster/nodes/{node}/drain");
    vec![
        Route::new(Method::GET, "/api/v1/cluster", "Show the nodes", show),
        Route::new(Method::DELETE, node, "Remove a node", |call| assign(call, Role::Leaving)),
        Route::new(Method::PUT, drain, "Drain a node", |call| assign(call, Role::Draining)),
        Route::new(Method::DELETE, drain, "Resume a node", |call| assign(call, Role::Active)),
    ]
}

async fn assign(call: Call, role: Role) -> Answer {
    let assigned = call.broker.assign(call.name.parse().unwrap_or(0), role).await;
    assigned.map(|()| Nothing {}).map_err(Refusal::about("node"))
}

async fn show(call: Call) -> Answer<Value> {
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
    Ok(json!({
        "node": status.this_node,
        "majority": status.has_majority,
        "catalogue-leader": status.catalogue_leader,
        "logs": status.logs,
        "moving": status.moving,
        "degraded": status.degraded,
        "nodes": status.nodes.into_iter().map(describe).collect::<Value>(),
    }))
}
