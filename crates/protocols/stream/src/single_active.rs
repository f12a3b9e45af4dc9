//! A member of a single-active-consumer group. It tells the client of each change of role, and
//! delivers only after the client has acknowledged that it is active.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use fairtail_broker::stream::{FilterQuery, Membership, Start};
use fairtail_stream_codec::request::ConsumerUpdateResponse;
use fairtail_stream_codec::{CorrelationId, Frame, key};
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;

use crate::convert::to_start;
use crate::delivery::{DeliveryTask, RETRY_DELAY};

const RETRY_FOREVER: ConstantBuilder =
    ConstantBuilder::new().with_delay(RETRY_DELAY).without_max_times();

/// A connection's correlation ids for ConsumerUpdate. The low byte is the subscription's id. The
/// rest counts across subscriptions, so that a late response is not taken for that of a new member
/// with the same id.
#[derive(Clone, Default)]
pub(crate) struct UpdateIds(Arc<AtomicU32>);

impl UpdateIds {
    /// The .NET client looks these up among its own, which count from zero, and refuses 2^32 - 1.
    fn next(&self, subscription: u8) -> CorrelationId {
        let count = self.0.fetch_add(1, Relaxed) % (1 << 22);
        (1 << 31) | (count << 8) | u32::from(subscription)
    }
}

pub(crate) struct GroupMember {
    pub update_ids: UpdateIds,
    pub delivery: DeliveryTask,
    pub start: Start,
    pub filter_query: Option<FilterQuery>,
    pub group: String,
    pub partition: u32,
    /// None while this consumer is out of the group.
    pub membership: Option<Membership>,
    /// How long the client has to answer.
    pub time_limit: Duration,
}

struct ConsumerUpdates<'a> {
    delivery: &'a DeliveryTask,
    responses: Receiver<ConsumerUpdateResponse>,
    update_ids: &'a UpdateIds,
    pending: CorrelationId,
}

impl ConsumerUpdates<'_> {
    async fn send(&mut self, is_active: bool) {
        self.pending = self.update_ids.next(self.delivery.subscription);
        let update =
            Frame::new(key::CONSUMER_UPDATE).u32(self.pending).u8(self.delivery.subscription);
        self.delivery.outbox.send(update.u8(is_active.into())).await;
    }

    /// Waits for the response to the latest ConsumerUpdate.
    async fn response(&mut self) -> Option<Start> {
        while let Some(response) = self.responses.recv().await {
            if response.correlation == self.pending {
                return response.start.map(to_start);
            }
        }
        std::future::pending().await
    }

    async fn update(&mut self, is_active: bool) -> Option<Start> {
        self.send(is_active).await;
        self.response().await
    }
}

impl GroupMember {
    pub(crate) async fn run(mut self, responses: Receiver<ConsumerUpdateResponse>) {
        let mut membership = self.membership.take();
        let mut updates = ConsumerUpdates {
            delivery: &self.delivery,
            responses,
            update_ids: &self.update_ids,
            pending: 0,
        };
        loop {
            if let Some(membership) = membership.take() {
                while self.serve_while_active(&membership, &mut updates).await {}
            }
            tracing::warn!(group = ?self.group, "a consumer leaves its group until it answers");
            updates.update(false).await;
            let join = || self.delivery.stream.join(&self.group, self.partition);
            membership = join.retry(RETRY_FOREVER).await.ok();
        }
    }

    /// Waits to become active, and delivers until deactivated. Returns false if the client failed
    /// to respond.
    async fn serve_while_active(
        &self,
        membership: &Membership,
        updates: &mut ConsumerUpdates<'_>,
    ) -> bool {
        membership.turn().await;
        let mut end_of_turn = std::pin::pin!(membership.end_of_turn());
        let mut has_ended = false;
        // Only one ConsumerUpdate is outstanding at a time, so an early deactivation still waits
        // for this response.
        let responded = {
            let heartbeat = async {
                end_of_turn.as_mut().await;
                has_ended = true;
                membership.yielding().await
            };
            tokio::select! { responded = timeout(self.time_limit, updates.update(true)) => responded, never = heartbeat => match never {} }
        };
        let Ok(start) = responded else { return false };
        if !has_ended {
            tokio::select! { biased; () = end_of_turn => {}, () = self.consume(start.unwrap_or(self.start)) => {} }
        }
        tokio::select! {
            responded = timeout(self.time_limit, updates.update(false)) => responded.is_ok(),
            never = membership.yielding() => match never {},
        }
    }

    /// Never returns. If the stream is deleted or cannot be read, the session ends this task.
    async fn consume(&self, start: Start) {
        let subscribe = || self.delivery.stream.subscribe(start, self.filter_query.clone());
        if let Ok(reader) = subscribe.retry(RETRY_FOREVER).await {
            self.delivery.run(reader).await;
        }
        std::future::pending().await
    }
}
