//! The replicas that lack what their logs have committed, as those logs' leaders see it.

use std::cmp::Reverse;
use std::sync::Arc;

use fairtail_log::LogId;
use fairtail_machine::{Machine, NodeId};
use fairtail_metadata::LogKind;
use prost::Message;

use crate::pool::Pool;
use crate::router::{Gathered, Method, Router};

const MAX_LISTED: usize = 100;

pub struct LaggingReplica {
    pub kind: LogKind,
    pub name: String,
    pub node: NodeId,
    /// None until the replica has told this leader what it has.
    pub behind_entries: Option<u64>,
}

#[derive(Clone, Copy, Message)]
struct Lag {
    #[prost(uint64, tag = "1")]
    log: u64,
    #[prost(uint64, tag = "2")]
    node: NodeId,
    #[prost(uint64, optional, tag = "3")]
    entries: Option<u64>,
}

#[derive(Message)]
pub(crate) struct Lags {
    #[prost(message, repeated, tag = "1")]
    longest: Vec<Lag>,
    #[prost(uint64, tag = "2")]
    total: u64,
}

/// Lags that are not known come last.
fn longest(mut lags: Vec<Lag>) -> Vec<Lag> {
    lags.sort_unstable_by_key(|lag| (Reverse(lag.entries), lag.log, lag.node));
    lags.truncate(MAX_LISTED);
    lags
}

async fn lags_in<M: Machine>(pool: &Pool<M>) -> impl Iterator<Item = Lag> {
    let stats = pool.stats(|log_stats| {
        let log = log_stats.view.id().0;
        log_stats.behind.into_iter().map(move |(node, entries)| Lag { log, node, entries })
    });
    stats.await.logs.into_iter().flatten()
}

#[derive(Clone, Message)]
pub(crate) struct ListLags {}

impl Method for ListLags {
    const NUMBER: u8 = 8;
    type Output = Lags;
}

impl ListLags {
    pub(crate) async fn answer(&self, router: &Router) -> Lags {
        let (queues, streams) =
            tokio::join!(lags_in(&router.local.queues), lags_in(&router.local.streams));
        let lags: Vec<_> = queues.chain(streams).collect();
        Lags { total: lags.len() as u64, longest: longest(lags) }
    }
}

/// The replicas that are furthest behind, how many there are in all, and the nodes that did not say.
pub async fn lagging_replicas(router: &Arc<Router>) -> (Vec<LaggingReplica>, u64, Vec<NodeId>) {
    let Gathered { answers, unreached } =
        router.gather(&ListLags {}, ListLags {}.answer(router)).await;
    let total = answers.iter().map(|(_, lags)| lags.total).sum();
    let lags = longest(answers.into_iter().flat_map(|(_, lags)| lags.longest).collect());
    let name = |Lag { log, node, entries }| {
        let listing = router.catalogue.live_listing(LogId(log))?;
        let (kind, name) = (listing.kind(), listing.name.clone());
        Some(LaggingReplica { kind, name, node, behind_entries: entries })
    };
    (lags.into_iter().filter_map(name).collect(), total, unreached)
}
