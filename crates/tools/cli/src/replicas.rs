//! `fairtail queues replicas` and `fairtail streams replicas`.

use std::time::{Duration, Instant};

use clap::Args;
use hyper::Method;
use serde_json::{Value, json};

use crate::client::AdminClient;
use crate::confirm::Confirm;
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{cell, items, note, print_fields};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const SETTLE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Args)]
pub(crate) struct ReplicaFlags {
    /// How many it should have; the command waits until it does
    #[arg(value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    confirm: Confirm,
}

/// `what` reads like `the queue "jobs"`.
pub(crate) async fn run(
    admin: &AdminClient,
    path: &str,
    what: &str,
    flags: &ReplicaFlags,
) -> Outcome {
    let mut replicas: Value = admin.get(path).await?;
    if let Some(count) = flags.count {
        let failures_survived = |replicas: u64| replicas.saturating_sub(1) / 2;
        let now = items(&replicas["nodes"]).count() as u64;
        if count > 0 && count < now && failures_survived(count) == 0 {
            flags.confirm.ask(&format!(
                "leave {what} with too few replicas to survive the loss of a node"
            ))?;
        }
        replicas = admin.send(Method::PUT, path, Some(json!({ "replicas": count }))).await?;
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        while replicas["settled"] != true {
            if Instant::now() > deadline {
                let cause = "the change is made, and its replicas are still moving; see `fairtail cluster status`";
                return Err(Failure::new(Exit::Unavailable, cause));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            replicas = admin.get(path).await?;
        }
        if (items(&replicas["nodes"]).count() as u64) < count {
            note("warning: there are too few nodes, so it gets the other replicas as nodes join");
        }
    }
    admin.show(&replicas, |shown| {
        print_fields(["replicas", "nodes", "settled"].map(|key| (key, cell(&shown[key]))))
    })
}
