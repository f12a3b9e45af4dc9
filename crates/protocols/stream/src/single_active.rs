//! A member of a group of which one consumer is active: tells the client of each change of role,
//! and delivers only between its answer to one and the next.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fairtail_broker::stream::{FilterQuery, Membership, Start};
use tokio::sync::mpsc::Receiver;
use tokio::time::{sleep, timeout};

use crate::code::key;
use crate::delivery::{Delivery, RETRY_AFTER};
use crate::request::Correlation;
use crate::response::Frame;

/// The answer to a ConsumerUpdate, whose correlation id ends in the subscription's.
pub(crate) struct Updated {
    pub correlation: Correlation,
    pub start: Option<Start>,
}

/// A connection's correlation ids for ConsumerUpdate. They go on from one subscription to the next,
/// so that a late answer is not taken for that of another member with the same id.
#[derive(Clone, Default)]
pub(crate) struct UpdateIds(Arc<AtomicU32>);

impl UpdateIds {
    /// The .NET client looks these up among its own, which count from zero, and refuses 2^32 - 1.
    fn next(&self, subscription: u8) -> Correlation {
        let count = self.0.fetch_add(1, Relaxed) % (1 << 22);
        (1 << 31) | (count << 8) | u32::from(subscription)
    }
}

pub(crate) struct GroupSlot {
    pub update_ids: UpdateIds,
    pub delivery: Delivery,
    pub start: Start,
    pub filter_query: Option<FilterQuery>,
    pub group: String,
    pub partition: u32,
    /// None while it is out of the group.
    pub membership: Option<Membership>,
    /// How long the client has to answer.
    pub time_limit: Duration,
}

struct Client<'a> {
    delivery: &'a Delivery,
    answers: Receiver<Updated>,
    update_ids: &'a UpdateIds,
    asked: Correlation,
}

impl Client<'_> {
    async fn tell(&mut self, is_active: bool) {
        self.asked = self.update_ids.next(self.delivery.subscription);
        let update =
            Frame::new(key::CONSUMER_UPDATE).u32(self.asked).u8(self.delivery.subscription);
        self.delivery.outbox.send(update.u8(is_active.into())).await;
    }

    /// To what it was told last.
    async fn answer(&mut self) -> Option<Start> {
        while let Some(answer) = self.answers.recv().await {
            if answer.correlation == self.asked {
                return answer.start;
            }
        }
        std::future::pending().await
    }

    async fn update(&mut self, is_active: bool) -> Option<Start> {
        self.tell(is_active).await;
        self.answer().await
    }
}

impl GroupSlot {
    pub(crate) async fn run(mut self, answers: Receiver<Updated>) {
        let mut membership = self.membership.take();
        let mut client =
            Client { delivery: &self.delivery, answers, update_ids: &self.update_ids, asked: 0 };
        loop {
            if let Some(membership) = membership.take() {
                while self.take_turn(&membership, &mut client).await {}
            }
            tracing::warn!(group = ?self.group, "a consumer leaves its group until it answers");
            client.update(false).await;
            while membership.is_none() {
                membership = self.delivery.stream.join(&self.group, self.partition).await.ok();
                sleep(RETRY_AFTER * u32::from(membership.is_none())).await;
            }
        }
    }

    /// Returns false if the client failed to answer.
    async fn take_turn(&self, membership: &Membership, client: &mut Client<'_>) -> bool {
        membership.turn().await;
        let mut end_of_turn = std::pin::pin!(membership.end_of_turn());
        let mut has_ended = false;
        // The client is asked one thing at a time, so a turn that ends early waits for its answer.
        let answered = {
            let attend = async {
                end_of_turn.as_mut().await;
                has_ended = true;
                membership.yielding().await
            };
            tokio::select! { answered = timeout(self.time_limit, client.update(true)) => answered, never = attend => match never {} }
        };
        let Ok(start) = answered else { return false };
        if !has_ended {
            tokio::select! { biased; () = end_of_turn => {}, () = self.consume(start.unwrap_or(self.start)) => {} }
        }
        tokio::select! {
            answered = timeout(self.time_limit, client.update(false)) => answered.is_ok(),
            never = membership.yielding() => match never {},
        }
    }

    /// Never returns. If the stream is deleted or cannot be read, the session ends this task.
    async fn consume(&self, start: Start) {
        loop {
            match self.delivery.stream.subscribe(start, self.filter_query.clone()).await {
                Ok(reader) => break self.delivery.run(reader).await,
                Err(_) => sleep(RETRY_AFTER).await,
            }
        }
        std::future::pending().await
    }
}
