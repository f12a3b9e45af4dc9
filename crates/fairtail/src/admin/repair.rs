//! The search for damage on the nodes' disks and in the store.

use fairtail_broker::Scrub;
use hyper::Method;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Answer, Call, Route};

pub(super) fn routes() -> Vec<Route> {
    let path = "/api/v1/cluster/repair";
    vec![
        Route::new(Method::POST, path, "Start to find and repair damage", |call| ask(call, true)),
        Route::new(Method::GET, path, "Show the latest repair", |call| ask(call, false))
            .open_to_monitors(),
    ]
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct Repair {
    nodes: Vec<NodeRepair>,
    unreached_nodes: Vec<u64>,
}

#[derive(Serialize, JsonSchema)]
struct NodeRepair {
    node: u64,
    running: bool,
    /// The replicas that it has been through, the catalogue's among them.
    checked: u64,
    /// Up to 100 files and objects that could not be checked or repaired.
    problems: Vec<String>,
}

async fn ask(call: Call, starts: bool) -> Answer<Repair> {
    let (scrubs, unreached_nodes) = call.broker.cluster.scrubs(starts).await;
    let row = |(node, Scrub { is_running, checked, problems })| NodeRepair {
        node,
        running: is_running,
        checked,
        problems,
    };
    Ok(Repair { nodes: scrubs.into_iter().map(row).collect(), unreached_nodes })
}
