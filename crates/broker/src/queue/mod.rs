//! What can be done with a queue.

mod backlog;
mod machine;
mod message;
mod polls;
mod receipts;

use std::sync::Arc;

use fairtail_cluster::Reply;
use fairtail_cluster::catalogue::LogKind;
use fairtail_queue::Lease;
use fairtail_tier::LogView;
use prost::Message as _;

pub use fairtail_queue::{Counts, MOST_TAGS, Receipt, Settings, SettingsChange, VisibilityError};
pub(crate) use machine::QueueMachine;
pub use message::{Attribute, Message, Outgoing, SendRefusal};
pub use polls::{Granted, Poll};
pub(crate) use receipts::Receipts;

use crate::{Broker, Error};
use machine::Request;

pub struct Queue {
    broker: Arc<Broker>,
    view: Arc<LogView>,
}

pub struct Description {
    pub settings: Settings,
    pub counts: Counts,
}

pub struct Delivery {
    pub message: Message,
    pub receipt_handle: String,
    pub sent: u64,
    pub first_received: u64,
    pub receive_count: u32,
}

impl Broker {
    pub async fn queue(self: &Arc<Self>, name: &str) -> Result<Queue, Error> {
        Ok(Queue { view: self.find(LogKind::Queue, name).await?, broker: self.clone() })
    }

    /// Returns false, and changes nothing, if the queue exists with other attributes.
    pub async fn create_queue(
        self: &Arc<Self>,
        name: &str,
        wanted: &SettingsChange,
    ) -> Result<bool, Error> {
        wanted.check()?;
        let now = self.clock.now();
        let mut settings = Settings::new(now);
        settings.change(wanted, now)?;
        let state = fairtail_queue::Queue::new(settings).snapshot();
        let (view, is_new) = self.create(LogKind::Queue, name, state.into()).await?;
        let queue = Queue { view, broker: self.clone() };
        Ok(is_new || queue.describe().await?.settings.has_attributes_of(wanted))
    }

    pub async fn delete_queue(self: &Arc<Self>, name: &str) -> Result<(), Error> {
        self.delete(LogKind::Queue, name).await
    }

    /// Up to `most` names with a prefix, in order, from the first one past `after`.
    pub fn list_queues(&self, prefix: &str, after: &str, most: usize) -> Vec<String> {
        self.catalogue.list(LogKind::Queue, prefix, after, most)
    }
}

impl Queue {
    async fn ask<T>(
        &self,
        bytes: usize,
        request: impl FnOnce(Reply<T>) -> Request,
    ) -> Result<T, Error> {
        Ok(self.broker.queues.ask(self.view.id(), bytes, request).await?)
    }

    pub async fn describe(&self) -> Result<Description, Error> {
        self.ask(0, Request::Describe).await
    }

    pub async fn configure(&self, change: SettingsChange) -> Result<(), Error> {
        change.check()?;
        Ok(self
            .ask(change.encoded_len(), |reply| Request::Configure(change.into(), reply))
            .await??)
    }

    /// Returns once the messages are committed, with those that were refused by their position.
    pub async fn send(&self, messages: Outgoing) -> Result<Vec<(usize, SendRefusal)>, Error> {
        self.broker.space.admit(messages.bytes(), self.broker.clock.now()).await?;
        self.ask(messages.bytes(), |reply| Request::Send(messages, reply)).await
    }

    /// The messages become visible again if this future is dropped, or its grant is not kept.
    pub async fn receive(&self, poll: Poll) -> Result<(Vec<Delivery>, Granted), Error> {
        let (broker, log) = (self.broker.clone(), self.view.id());
        let take_back =
            Box::new(move |leases| broker.queues.submit(log, Request::TakeBack(leases)));
        let granted = self.ask(0, |reply| Request::Receive(poll, Granted::new(take_back), reply));
        let Some(granted) = self.broker.draining.run_until_cancelled(granted).await else {
            return Ok(Default::default());
        };
        let granted = granted??;
        let reads = granted.leases().iter().map(|lease| self.deliver(lease));
        let reads = futures_util::future::join_all(reads).await;
        let (mut deliveries, mut failure) = (Vec::with_capacity(reads.len()), None);
        for read in reads {
            match read {
                Ok(delivery) => deliveries.extend(delivery),
                Err(error) => {
                    tracing::error!(%log, %error, "cannot read a message");
                    failure = Some(error);
                }
            }
        }
        // A message that cannot be read keeps its lease, so that it does not block the others.
        if let Some(error) = failure.filter(|_| deliveries.is_empty()) {
            granted.keep();
            return Err(error);
        }
        Ok((deliveries, granted))
    }

    /// None if the message was dropped since the lease was granted.
    async fn deliver(&self, lease: &Lease) -> Result<Option<Delivery>, Error> {
        let offset = lease.message.offset;
        let Some(record) = self.broker.host.tier.record_at(&self.view, offset).await? else {
            return Ok(None);
        };
        let body = record.payload.body((offset - record.first_offset) as usize);
        let message = body.and_then(|body| Message::decode(body).ok()).ok_or_else(|| {
            Error::Unavailable(format!("the message at offset {offset} cannot be decoded"))
        })?;
        Ok(Some(Delivery {
            message,
            receipt_handle: self.broker.receipts.sign(self.view.id(), lease.receipt()),
            sent: record.time,
            first_received: lease.first_received,
            receive_count: lease.attempt,
        }))
    }

    /// None unless this queue gave the handle out.
    pub fn receipt(&self, handle: &str) -> Option<Receipt> {
        self.broker.receipts.verify(self.view.id(), handle)
    }

    /// Returns once the messages are gone for good, whichever delivery each receipt is of.
    pub async fn delete(&self, receipts: Vec<Receipt>) -> Result<(), Error> {
        self.ask(0, |reply| Request::Delete(receipts, reply)).await
    }

    /// Hides each delivery for so many seconds from now. Returns the refused by their position.
    pub async fn change_visibility(
        &self,
        changes: Vec<(Receipt, u32)>,
    ) -> Result<Vec<(usize, VisibilityError)>, Error> {
        self.ask(0, |reply| Request::ChangeVisibility(changes, reply)).await
    }

    pub async fn purge(&self) -> Result<(), Error> {
        self.ask(0, Request::Purge).await
    }
}
