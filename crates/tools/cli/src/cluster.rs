//! `fairtail cluster`: shows and changes a running cluster, through any member's admin API.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use fairtail_broker::cluster::ReplicaLoss;
use hyper::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::backup::move_store;
use crate::client::AdminClient;
use crate::confirm::Confirm;
use crate::failure::{Exit, Failure, Outcome};
use crate::flag_values::store_url;
use crate::output::{self, counted, items, note, print, print_json, print_table};
use crate::{local_cluster, repair};

const STATUS: &str = "/api/v1/cluster";
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Cluster {
    #[command(flatten)]
    admin: AdminClient,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show each node, and what it holds and leads
    Status,
    /// Move all of a node's leaders and replicas to other nodes, and wait for that
    Drain(Retirement),
    /// Let a drained node take its share again
    Resume(NodeName),
    /// Drain a node, running or dead, and take it out of the cluster for good
    Remove(Retirement),
    /// Check every node's files and their copies in the store, and repair what is damaged
    Repair,
    /// Move the running cluster to another object store
    MoveStore {
        /// An empty place: s3://, az://, gs:// or file:///, as every node sees it
        #[arg(long, value_name = "URL", value_parser = store_url)]
        to: Url,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Run three nodes on this machine, until Ctrl-C
    Local {
        /// Where they keep their data and their object store
        #[arg(long, value_name = "DIR", default_value = "./fairtail-cluster")]
        dir: PathBuf,
        #[command(flatten)]
        ports: local_cluster::PortOffset,
    },
}

#[derive(Args)]
struct NodeName {
    /// Its id, or its cluster address
    node: String,
}

#[derive(Args)]
struct Retirement {
    #[command(flatten)]
    name: NodeName,
    #[command(flatten)]
    confirm: Confirm,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Retired {
    replica_loss: Option<Loss>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loss {
    nodes_left: usize,
    logs: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Status {
    node: u64,
    majority: bool,
    fenced: bool,
    catalogue_leader: Option<u64>,
    logs: u64,
    moving: u64,
    degraded: u64,
    catching_up_total: u64,
    unavailable_total: u64,
    nodes: Vec<NodeRow>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct NodeRow {
    id: u64,
    address: String,
    zone: String,
    state: String,
    role: String,
    voter: bool,
    replicas: u64,
    leaders: u64,
    disk_full: bool,
    store_error: Option<String>,
}

pub(crate) async fn run(Cluster { admin, action }: Cluster) -> Outcome {
    let done =
        |node: u64, how: &str| admin.done(&json!({ "node": node }), format!("node {node} {how}"));
    match action {
        Action::Status if admin.json => print_json(&admin.get(STATUS).await?),
        Action::Status => print_status(&status(&admin).await?),
        Action::Drain(retirement) => {
            let node = retire(&admin, &retirement, Method::PUT, "/drain").await?;
            wait_until_empty(&admin, node, false).await?;
            warn_of_publishers(&admin, node).await;
            done(node, "holds nothing, and can be stopped")
        }
        Action::Resume(name) => {
            let node = find(&admin, &name).await?;
            let path = format!("{STATUS}/nodes/{node}/drain");
            admin.send::<Value>(Method::DELETE, &path, None).await?;
            done(node, "takes its share again")
        }
        Action::Remove(retirement) => {
            let node = retire(&admin, &retirement, Method::DELETE, "").await?;
            wait_until_empty(&admin, node, true).await?;
            done(node, "has been removed")
        }
        Action::Repair => repair::run(&admin).await,
        Action::MoveStore { to, confirm } => move_store(&admin, &to, &confirm).await,
        Action::Local { dir, ports } => local_cluster::run(&dir, ports).await,
    }
}

async fn status(admin: &AdminClient) -> Outcome<Status> {
    admin.get(STATUS).await
}

/// Asks first if logs would be left with fewer replicas. Returns the node's id.
async fn retire(
    admin: &AdminClient,
    retirement: &Retirement,
    method: Method,
    path: &str,
) -> Outcome<u64> {
    let node = find(admin, &retirement.name).await?;
    let path = format!("{STATUS}/nodes/{node}{path}");
    let plan: Retired = admin.send(method.clone(), &format!("{path}?dry-run=true"), None).await?;
    let loss = plan.replica_loss.map(|Loss { nodes_left, logs }| ReplicaLoss { nodes_left, logs });
    if let Some(loss) = &loss {
        retirement.confirm.ask(&loss.to_string())?;
        note(format!("warning: this will {loss}"));
    }
    admin.send::<Value>(method, &format!("{path}?force={}", loss.is_some()), None).await?;
    Ok(node)
}

async fn warn_of_publishers(admin: &AdminClient, node: u64) {
    let list = admin.all_pages("/api/v1/connections?", "connections").await.unwrap_or_default();
    let there = items(&list["connections"]).filter(|one| one["node"] == node);
    let count = there.flat_map(|one| items(&one["publishers"])).count();
    if count > 0 {
        note(format!(
            "warning: {count} publishers still go through node {node}, and some clients fail sends while they reconnect; see `fairtail connections publishers`"
        ));
    }
}

async fn find(admin: &AdminClient, NodeName { node: name }: &NodeName) -> Outcome<u64> {
    let Status { nodes, .. } = status(admin).await?;
    // A node that came back with an empty disk shares its address with its old self.
    let is_named =
        |node: &&NodeRow| node.id.to_string() == *name || node.address.eq_ignore_ascii_case(name);
    let node = nodes.iter().rfind(is_named).map(|node| node.id);
    node.ok_or_else(|| {
        Failure::new(
            Exit::NotFound,
            format!("there is no node {name:?}; see `fairtail cluster status`"),
        )
    })
}

async fn wait_until_empty(admin: &AdminClient, id: u64, until_gone: bool) -> Outcome {
    let mut last = status(admin).await?;
    let mut shown = None;
    while let Some(node) = last.nodes.iter().find(|node| node.id == id) {
        let is_empty = node.replicas == 0 && last.catalogue_leader != Some(id);
        if is_empty && last.moving == 0 && !until_gone {
            break;
        }
        if !is_empty && shown.replace(node.replicas) != Some(node.replicas) {
            note(format!("node {id} has {} left", counted(node.replicas, "replica", "replicas")));
        }
        // The node that is asked stops when it is removed.
        let is_about_to_stop = until_gone && last.node == id;
        tokio::time::sleep(POLL_INTERVAL).await;
        match status(admin).await {
            Err(_) if is_about_to_stop && is_empty => break,
            Err(_) if is_about_to_stop => {
                return Err(Failure::new(
                    Exit::Unavailable,
                    format!("node {id} has stopped; see `fairtail cluster status` at another node"),
                ));
            }
            status => last = status?,
        }
    }
    Ok(())
}

fn print_status(status: &Status) -> Outcome {
    let heading = ["NODE", "ADDRESS", "ZONE", "STATE", "ROLE", "CATALOGUE", "REPLICAS", "LEADERS"];
    let row = |node: &NodeRow| {
        let catalogue_role = match (status.catalogue_leader == Some(node.id), node.voter) {
            (true, _) => "leader",
            (_, true) => "voter",
            _ => "learner",
        };
        let zone = if node.zone.is_empty() { "-" } else { &node.zone };
        let id = node.id.to_string();
        let replicas = node.replicas.to_string();
        let leaders = node.leaders.to_string();
        [&id, &node.address, zone, &node.state, &node.role, catalogue_role, &replicas, &leaders]
            .map(String::from)
    };
    print_table(heading, status.nodes.iter().map(row))?;
    print("")?;
    let Status { logs, moving, degraded, .. } = status;
    let logs = output::logs(logs);
    print(format!("{logs}: {moving} moving, {degraded} short of a replica"))?;
    if status.catching_up_total > 0 {
        print(format!("Replicas catching up: {}", status.catching_up_total))?;
    }
    if status.unavailable_total > 0 {
        print(format!(
            "Unavailable, with most of their replicas out of reach: {}",
            status.unavailable_total
        ))?;
    }
    for NodeRow { id, disk_full, store_error, .. } in &status.nodes {
        if *disk_full {
            print(format!("Node {id} has a full disk, and refuses new messages."))?;
        }
        if let Some(cause) = store_error {
            print(format!("Node {id} cannot use the object store: {cause}"))?;
        }
    }
    if status.fenced {
        print("This cluster is fenced: a restore has taken its object store. It refuses writes.")?;
    }
    if !status.majority {
        print(format!(
            "Node {} cannot reach a majority, so this may be out of date.",
            status.node
        ))?;
    }
    Ok(())
}
