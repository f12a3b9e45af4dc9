//! A member of a group of which one consumer is active: tells the client of each change of role,
//! and delivers only between its answer to one and the next.

use std::time::Duration;

use fairtail_broker::stream::{Membership, Sieve, Start};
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

pub(crate) struct Seat {
    pub delivery: Delivery,
    pub start: Start,
    pub sieve: Option<Sieve>,
    pub group: String,
    pub partition: u32,
    /// None while it is out of the group.
    pub membership: Option<Membership>,
    /// How long the client has to answer.
    pub patience: Duration,
}

struct Client<'a> {
    delivery: &'a Delivery,
    answers: Receiver<Updated>,
    asked: Correlation,
}

impl Client<'_> {
    async fn tell(&mut self, is_active: bool) {
        self.asked = self.asked.wrapping_add(1 << 8);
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

impl Seat {
    pub(crate) async fn run(mut self, answers: Receiver<Updated>) {
        let mut membership = self.membership.take();
        let mut client =
            Client { delivery: &self.delivery, answers, asked: self.delivery.subscription.into() };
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
            tokio::select! { answered = timeout(self.patience, client.update(true)) => answered, never = attend => match never {} }
        };
        let Ok(start) = answered else { return false };
        if !has_ended {
            tokio::select! { biased; () = end_of_turn => {}, () = self.consume(start.unwrap_or(self.start)) => {} }
        }
        tokio::select! {
            answered = timeout(self.patience, client.update(false)) => answered.is_ok(),
            never = membership.yielding() => match never {},
        }
    }

    /// Never returns. If the stream is deleted or cannot be read, the session ends this task.
    async fn consume(&self, start: Start) {
        loop {
            match self.delivery.stream.subscribe(start, self.sieve.clone()).await {
                Ok(reader) => break self.delivery.run(reader).await,
                Err(_) => sleep(RETRY_AFTER).await,
            }
        }
        std::future::pending().await
    }
}
