//! How a repair reaches the copies of a segment on other nodes.

use bytes::Bytes;
use fairtail_log::LogId;
use futures_util::future::BoxFuture;

pub trait PeerReplicas: Send + Sync {
    /// The other nodes that have a replica of the log.
    fn of(&self, log: LogId) -> Vec<u64>;

    /// What [`LogView::lend`](crate::LogView::lend) returns on that node, once the node has
    /// committed the index `through`.
    fn borrow(
        &self,
        node: u64,
        log: LogId,
        segment: u64,
        through: u64,
    ) -> BoxFuture<'_, Option<Bytes>>;
}
