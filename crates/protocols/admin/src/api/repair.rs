//! The routes that scrub the nodes' disks and the object store for damage.

use fairtail_broker::Scrub;
use schemars::JsonSchema;
use serde::Serialize;

use crate::error::ApiResult;
use crate::guard::Audience::{Admins, Monitors};
use crate::request::ApiRequest;
use crate::routes::Routes;

pub(super) fn routes(routes: Routes) -> Routes {
    const PATH: &str = "/api/v1/cluster/repair";
    routes.post(PATH, Admins, "Start to find and repair damage", start).get(
        PATH,
        Monitors,
        "Show the latest repair",
        show,
    )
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

async fn start(request: ApiRequest) -> ApiResult<Repair> {
    report(request, true).await
}

async fn show(request: ApiRequest) -> ApiResult<Repair> {
    report(request, false).await
}

async fn report(request: ApiRequest, start_first: bool) -> ApiResult<Repair> {
    let (scrubs, unreached_nodes) = request.broker.cluster.scrubs(start_first).await;
    let row = |(node, Scrub { is_running, checked, problems })| NodeRepair {
        node,
        running: is_running,
        checked,
        problems,
    };
    Ok(Repair { nodes: scrubs.into_iter().map(row).collect(), unreached_nodes })
}
