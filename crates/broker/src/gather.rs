//! Puts one question to every node at once. A node that does not answer is named, and fails nothing.

use std::sync::Arc;
use std::time::Duration;

use fairtail_raft::NodeId;
use futures_util::future::join_all;

use crate::Broker;
use crate::call::Call;

/// A little longer than it takes to find out that a silent node is gone.
const GATHER_TIMEOUT: Duration = Duration::from_secs(2);

/// Both are in the order of the nodes.
pub(crate) struct Gathered<T> {
    pub answers: Vec<(NodeId, T)>,
    pub unreached: Vec<NodeId>,
}

impl Broker {
    /// The call is one of the catalogue's, since every node has that log.
    pub(crate) async fn gather<C: Call>(self: &Arc<Self>, call: C) -> Gathered<C::Output> {
        let ask = |node| {
            let attempt = self.attempt(node, &self.registry.catalogue, call.clone());
            let time_limit = if node == self.host.node { Duration::MAX } else { GATHER_TIMEOUT };
            async move { (node, tokio::time::timeout(time_limit, attempt).await) }
        };
        let nodes = self.catalogue.members().into_iter().map(|member| member.id);
        let mut gathered = Gathered { answers: Vec::new(), unreached: Vec::new() };
        for (node, outcome) in join_all(nodes.map(ask)).await {
            match outcome {
                Ok(Ok(answer)) => gathered.answers.push((node, answer)),
                _ => gathered.unreached.push(node),
            }
        }
        gathered
    }
}
