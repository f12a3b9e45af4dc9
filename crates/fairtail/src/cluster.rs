//! `fairtail cluster`: shows and changes a running cluster, through any member's admin API.

use std::time::Duration;

use hyper::Method;
use serde::Deserialize;
use serde_json::Value;

use crate::admin_client::AdminClient;
use crate::flags::{Cluster, ClusterAction, NodeName};
use crate::{local_cluster, serve};

const STATUS: &str = "/api/v1/cluster";
const LOOK_EVERY: Duration = Duration::from_millis(100);
const USUAL_REPLICAS: usize = 3;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Status {
    node: u64,
    majority: bool,
    catalogue_leader: Option<u64>,
    logs: u64,
    moving: u64,
    degraded: u64,
    nodes: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    id: u64,
    address: String,
    zone: String,
    state: String,
    role: String,
    voter: bool,
    replicas: u64,
    leaders: u64,
}

pub(crate) fn run(Cluster { admin, action }: Cluster) -> Result<(), String> {
    serve::runtime("cluster", 0)?.block_on(async {
        match action {
            ClusterAction::Status { json: true } => {
                println!("{:#}", admin.request::<Value>(Method::GET, STATUS).await?);
            }
            ClusterAction::Status { json: false } => print_status(&status(&admin).await?),
            ClusterAction::Drain(name) => {
                let node = assign(&admin, &name, Method::PUT, "/drain").await?;
                wait_until_empty(&admin, node, false).await?;
                println!("node {node} holds nothing, and can be stopped");
            }
            ClusterAction::Resume(name) => {
                let node = assign(&admin, &name, Method::DELETE, "/drain").await?;
                println!("node {node} takes its share again");
            }
            ClusterAction::Remove(name) => {
                let node = assign(&admin, &name, Method::DELETE, "").await?;
                wait_until_empty(&admin, node, true).await?;
                println!("node {node} has been removed");
            }
            ClusterAction::Local { dir, port_offset } => {
                local_cluster::run(&dir, port_offset).await?
            }
        }
        Ok(())
    })
}

async fn status(admin: &AdminClient) -> Result<Status, String> {
    admin.request(Method::GET, STATUS).await
}

/// Returns the node's id.
async fn assign(
    admin: &AdminClient,
    NodeName { node: name }: &NodeName,
    method: Method,
    path: &str,
) -> Result<u64, String> {
    let Status { nodes, .. } = status(admin).await?;
    // A node that came back with an empty disk shares its address with its old self.
    let is_named =
        |node: &&Node| node.id.to_string() == *name || node.address.eq_ignore_ascii_case(name);
    let node = nodes.iter().rfind(is_named).map(|node| node.id);
    let node =
        node.ok_or_else(|| format!("there is no node {name:?}; see `fairtail cluster status`"))?;
    admin.request::<Value>(method, &format!("{STATUS}/nodes/{node}{path}")).await?;
    Ok(node)
}

async fn wait_until_empty(admin: &AdminClient, id: u64, until_gone: bool) -> Result<(), String> {
    let mut last = status(admin).await?;
    let active = last.nodes.iter().filter(|node| node.role == "active").count();
    if active < USUAL_REPLICAS {
        eprintln!(
            "warning: logs will have only {active} of their replicas, and cannot outlive another node's loss"
        );
    }
    let mut shown = None;
    while let Some(node) = last.nodes.iter().find(|node| node.id == id) {
        let is_empty = node.replicas == 0 && last.catalogue_leader != Some(id);
        if is_empty && last.moving == 0 && !until_gone {
            break;
        }
        if !is_empty && shown.replace(node.replicas) != Some(node.replicas) {
            eprintln!("node {id} has {} replicas left", node.replicas);
        }
        // The node that is asked stops when it is removed.
        let is_about_to_stop = until_gone && last.node == id;
        tokio::time::sleep(LOOK_EVERY).await;
        match status(admin).await {
            Err(_) if is_about_to_stop && is_empty => break,
            Err(_) if is_about_to_stop => {
                return Err(format!(
                    "node {id} has stopped; see `fairtail cluster status` at another node"
                ));
            }
            status => last = status?,
        }
    }
    Ok(())
}

fn print_status(status: &Status) {
    let heading = ["NODE", "ADDRESS", "ZONE", "STATE", "ROLE", "CATALOGUE", "REPLICAS", "LEADERS"];
    let row = |node: &Node| {
        let seat = match (status.catalogue_leader == Some(node.id), node.voter) {
            (true, _) => "leader",
            (_, true) => "voter",
            _ => "learner",
        };
        let zone = if node.zone.is_empty() { "-" } else { &node.zone };
        let (id, replicas, leaders) =
            (node.id.to_string(), node.replicas.to_string(), node.leaders.to_string());
        [&id, &node.address, zone, &node.state, &node.role, seat, &replicas, &leaders]
            .map(String::from)
    };
    print_table(heading, status.nodes.iter().map(row));
    let Status { logs, moving, degraded, .. } = status;
    println!(
        "\n{logs} queues and streams: {moving} moving, {degraded} with a replica out of reach"
    );
    if !status.majority {
        println!("Node {} cannot reach a majority, so this may be out of date.", status.node);
    }
}

pub(crate) fn print_table<const N: usize>(
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) {
    let rows = rows.map(|row| row.map(|cell| cell.escape_debug().to_string()));
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    for row in &rows {
        // The last column is not padded, and may be wider than a format can pad.
        let cells =
            row.iter().zip(widths).take(N - 1).map(|(cell, width)| format!("{cell:width$}  "));
        println!("{}{}", cells.collect::<String>(), row[N - 1]);
    }
}
