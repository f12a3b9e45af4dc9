//! `fairtail cluster repair`: has every node look for damage, and waits for them.

use std::time::Duration;

use hyper::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::AdminClient;
use crate::failure::Outcome;
use crate::output::note;

const PATH: &str = "/api/v1/cluster/repair";
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Repair {
    nodes: Vec<NodeRepair>,
    unreached_nodes: Vec<u64>,
}

#[derive(Deserialize)]
struct NodeRepair {
    node: u64,
    running: bool,
    checked: u64,
    problems: Vec<String>,
}

pub(crate) async fn run(admin: &AdminClient) -> Outcome {
    let _: Value = admin.send(Method::POST, PATH, None).await?;
    let Repair { nodes, mut unreached_nodes } = loop {
        let repair: Repair = admin.get(PATH).await?;
        if repair.nodes.iter().all(|node| !node.running) {
            break repair;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    // A node that has checked nothing has restarted, or missed the request.
    unreached_nodes.extend(nodes.iter().filter(|node| node.checked == 0).map(|node| node.node));
    let found = nodes.iter().flat_map(|n| n.problems.iter().map(|problem| (n.node, &problem[..])));
    let unreached = unreached_nodes.iter().map(|&node| (node, "it was out of reach"));
    let problems: Vec<_> = found.chain(unreached).collect();
    if !problems.is_empty() {
        problems.iter().for_each(|(node, problem)| note(format!("node {node}: {problem}")));
        return Err(format!("{} could not be checked or repaired", problems.len()).into());
    }
    let checked: u64 = nodes.iter().map(|node| node.checked).sum();
    admin.done(&json!({ "checked": checked }), format!("{checked} replicas are sound"))
}
