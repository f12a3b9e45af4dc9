//! Lends segments to the other replicas of a log, and borrows theirs, for repairs.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_log::LogId;
use fairtail_raft::NodeId;
use fairtail_tier::Neighbours;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prost::Message;
use tokio::time::{sleep, timeout};

use crate::Broker;
use crate::call::{Attempt, Call, NOT_HERE};
use crate::registry::Log;

const PIECE_BYTES: u64 = 1 << 20;
/// For each piece. The lender may be a little behind.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(20);

/// Asks any replica for a piece of a segment. The last piece is a short one.
#[derive(Clone, Copy, Message)]
pub(crate) struct Borrow {
    #[prost(uint64, tag = "1")]
    log: u64,
    #[prost(uint64, tag = "2")]
    segment: u64,
    #[prost(uint64, tag = "3")]
    through: u64,
    #[prost(uint64, tag = "4")]
    position: u64,
}

impl Call for Borrow {
    const NUMBER: u8 = 9;
    type Output = Bytes;

    async fn run(self, broker: &Arc<Broker>, _: &Arc<Log>) -> Attempt<Bytes> {
        let replica = broker.log(LogId(self.log)).and_then(|log| log.replica()).ok_or(NOT_HERE)?;
        let range = self.position..self.position.saturating_add(PIECE_BYTES);
        for _ in 0..REQUEST_TIMEOUT.as_millis() / LOOK_AGAIN_AFTER.as_millis() {
            if let Some(piece) =
                replica.view.lend(self.segment, self.through, range.clone()).await?
            {
                return Ok(piece);
            }
            sleep(LOOK_AGAIN_AFTER).await;
        }
        Err(NOT_HERE)
    }
}

pub(crate) struct OtherNodes(pub Arc<Broker>);

impl Neighbours for OtherNodes {
    fn of(&self, log: LogId) -> Vec<NodeId> {
        let Self(broker) = self;
        let mut nodes = broker.log(log).map(|log| broker.candidates(&log)).unwrap_or_default();
        nodes.retain(|&node| node != broker.host.node);
        nodes
    }

    fn borrow(
        &self,
        node: NodeId,
        log: LogId,
        segment: u64,
        through: u64,
    ) -> BoxFuture<'_, Option<Bytes>> {
        let Self(broker) = self;
        let borrow = async move {
            let mut bytes = Vec::new();
            loop {
                let call = Borrow { log: log.0, segment, through, position: bytes.len() as u64 };
                let asked = broker.attempt(node, &broker.registry.catalogue, call);
                let piece = timeout(REQUEST_TIMEOUT, asked).await.ok()?.ok()?;
                bytes.extend_from_slice(&piece);
                if piece.len() as u64 != PIECE_BYTES {
                    return Some(bytes.into());
                }
            }
        };
        borrow.boxed()
    }
}
