//! What each node serves to the consumers of streams.

use std::sync::atomic::Ordering::Relaxed;

use fairtail_machine::NodeId;
use fairtail_rpc::Method;

use crate::Router;
pub(crate) use crate::proto::GetTraffic;
use crate::proto::MethodId;
pub use crate::proto::Traffic;

impl Method for GetTraffic {
    const ID: u32 = MethodId::GetTraffic as u32;
    type Request = Self;
    type Response = Traffic;
}

impl GetTraffic {
    pub(crate) fn answer(&self, router: &Router) -> Traffic {
        let logs = router.registry.all();
        Traffic {
            consumers: logs.iter().map(|log| log.consumers.count()).sum(),
            read_replicas: logs.iter().filter(|log| log.has_read_replica()).count() as u64,
            delivered_bytes: router.registry.delivered_bytes.load(Relaxed),
        }
    }
}

/// Each node's traffic, and the nodes that did not answer.
pub async fn traffic(router: &Router) -> (Vec<(NodeId, Traffic)>, Vec<NodeId>) {
    let gathered = router.gather(&GetTraffic {}, async { GetTraffic {}.answer(router) }).await;
    (gathered.answers, gathered.unreached)
}
