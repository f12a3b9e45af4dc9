//! The number of voting replicas, which queues and streams have alike.

use fairtail_broker::Broker;
use fairtail_broker::cluster::{LogKind, Replication};
use fairtail_broker::definition::stream::MAX_REPLICAS;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{ApiError, ApiResult};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReplicaCount {
    /// From 1 to 1000. It has fewer while the cluster has fewer nodes.
    replicas: u64,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Replicas {
    /// How many it should have.
    replicas: u32,
    nodes: Vec<u64>,
    /// False while replicas are being added or removed.
    settled: bool,
}

fn about(kind: LogKind) -> impl Fn(fairtail_broker::Error) -> ApiError {
    ApiError::about(if kind == LogKind::Queue { "queue" } else { "stream" })
}

pub(super) async fn show(broker: &Broker, kind: LogKind, name: &str) -> ApiResult<Replicas> {
    let Replication { wanted, nodes, is_settled } =
        broker.cluster.replication(kind, name).await.map_err(about(kind))?;
    Ok(Replicas { replicas: wanted, nodes, settled: is_settled })
}

pub(super) async fn set(
    broker: &Broker,
    kind: LogKind,
    name: &str,
    count: &ReplicaCount,
) -> ApiResult<Replicas> {
    if !(1..=MAX_REPLICAS).contains(&count.replicas) {
        return Err(ApiError::bad_request(format!(
            "replicas is a number from 1 to {MAX_REPLICAS}"
        )));
    }
    broker.cluster.set_replicas(kind, name, count.replicas as u32).await.map_err(about(kind))?;
    show(broker, kind, name).await
}
