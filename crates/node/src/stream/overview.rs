//! One stream as an operator sees it: what its leader knows, and its consumers on every node.

use std::sync::Arc;

use fairtail_log::LogId;
use fairtail_machine::{Error, Failure, NodeId, Retention};
use fairtail_rpc::Method;
use fairtail_stream::api::{self, Operation, Outcome};

use crate::consumers::{ConsumerList, ListConsumers};
pub(crate) use crate::proto::Inspect;
pub use crate::proto::Inspection;
use crate::proto::MethodId;
use crate::registry::LogHandle;
use crate::router::{Attempt, Call, Router, read_failure, unexpected_outcome};
use crate::stats::StreamRow;

pub struct Overview {
    /// None while the stream can have no leader.
    pub inspection: Option<Inspection>,
    /// The nodes that should have a replica, the leader's among them.
    pub replicas: Vec<NodeId>,
    pub consumers: ConsumerList,
    /// Nodes whose consumers are missing.
    pub unreached: Vec<NodeId>,
}

impl Call for Inspect {
    const METHOD: MethodId = MethodId::Inspect;
    type Output = Inspection;

    async fn run(self, router: &Arc<Router>, log: &Arc<LogHandle>) -> Attempt<Inspection> {
        let Outcome::Inspection(state) =
            router.local.streams.ask(log.id, 0, Operation::Inspect(())).await?
        else {
            return Err(unexpected_outcome().into());
        };
        let api::Inspection { settings, lowest_offsets, stored_offsets, evictions } = *state;
        let view = log.replica().ok_or(Failure::NOT_LEADER)?.view;
        let tier = router.tier();
        let row = StreamRow::new(&view.footprint(), tier.store().is_some(), router.now());
        let past_limits = tier.messages_past(&view, self.limits.into(), router.now()).await;
        let past_limits = past_limits.map_err(read_failure)?;
        let leader = router.node_id();
        Ok(Inspection {
            leader,
            settings,
            row,
            lowest_offsets,
            stored_offsets,
            evictions,
            past_limits,
        })
    }
}

impl Method for ListConsumers {
    const ID: u32 = MethodId::ListConsumers as u32;
    type Request = Self;
    type Response = ConsumerList;
}

pub(crate) fn list_consumers(
    router: &Router,
    ListConsumers { log }: ListConsumers,
) -> ConsumerList {
    router.log(LogId(log)).map(|log| log.consumers.list(router.node_id())).unwrap_or_default()
}

/// How many of a stream's messages are past `retention` now. It changes nothing.
pub async fn dropped_by(
    router: &Arc<Router>,
    log: &Arc<LogHandle>,
    retention: Retention,
) -> Result<u64, Error> {
    Ok(router.call(log, Inspect { limits: retention.into() }).await?.past_limits)
}

pub async fn overview(router: &Arc<Router>, log: &Arc<LogHandle>) -> Result<Overview, Error> {
    let list = ListConsumers { log: log.id.0 };
    let (inspection, consumers) = tokio::join!(
        router.call(log, Inspect::default()),
        router.gather(&list, async { list_consumers(router, list) })
    );
    let mut replicas =
        router.catalogue.live_entry(log.id).ok_or(Error::NotFound)?.placement.nodes();
    replicas.sort_unstable();
    Ok(Overview {
        inspection: match inspection {
            Err(Error::Unavailable(_)) => None,
            inspection => Some(inspection?),
        },
        replicas,
        consumers: consumers.answers.into_iter().map(|(_, list)| list).collect(),
        unreached: consumers.unreached,
    })
}
