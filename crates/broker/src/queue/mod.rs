//! What can be done with a queue.

mod backlog;
pub(crate) mod calls;
mod machine;
mod message;
mod polls;
mod receipts;

use std::sync::Arc;

use fairtail_cluster::catalogue::{Listing, LogKind};

pub use calls::{Delivery, Description, Hiding};
pub use fairtail_queue::{Counts, MOST_TAGS, Receipt, Settings, SettingsChange};
pub(crate) use machine::QueueMachine;
pub use message::{Attribute, Message, Outgoing, Reason, Refusal};
pub use polls::{Granted, Poll};
pub(crate) use receipts::Receipts;

use crate::registry::Log;
use crate::{Broker, Error};

const REPLICAS: u32 = 3;

pub struct Queue {
    broker: Arc<Broker>,
    log: Arc<Log>,
}

impl Broker {
    pub async fn queue(self: &Arc<Self>, name: &str) -> Result<Queue, Error> {
        Ok(Queue { log: self.find(LogKind::Queue, name).await?, broker: self.clone() })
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
        let (log, is_new) =
            self.create(Listing::new(LogKind::Queue, name, REPLICAS, state.into())).await?;
        let queue = Queue { log, broker: self.clone() };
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
    pub async fn describe(&self) -> Result<Description, Error> {
        self.broker.call(&self.log, calls::Describe {}).await
    }

    pub async fn configure(&self, change: SettingsChange) -> Result<(), Error> {
        change.check()?;
        self.broker.call(&self.log, change).await
    }

    /// Returns once the messages are committed, with those that were refused.
    pub async fn send(&self, messages: Outgoing) -> Result<Vec<Refusal>, Error> {
        Ok(self.broker.call(&self.log, messages).await?.refusals)
    }

    /// The messages become visible again if this future is dropped, or its grant is not kept.
    pub async fn receive(&self, poll: Poll) -> Result<(Vec<Delivery>, Granted), Error> {
        let received = self.broker.call(&self.log, calls::Receive { poll, waited: 0 });
        match self.broker.draining.run_until_cancelled(received).await {
            Some(received) => {
                received.map(|calls::Received(deliveries, granted)| (deliveries, granted))
            }
            None => Ok(Default::default()),
        }
    }

    /// None unless this queue gave the handle out.
    pub fn receipt(&self, handle: &str) -> Option<Receipt> {
        self.broker.receipts.verify(self.log.id, handle)
    }

    /// Returns once the messages are gone for good, whichever delivery each receipt is of.
    pub async fn delete(&self, receipts: Vec<Receipt>) -> Result<(), Error> {
        self.broker.call(&self.log, calls::Delete { receipts }).await
    }

    /// Returns those that were refused.
    pub async fn change_visibility(&self, changes: Vec<Hiding>) -> Result<Vec<Refusal>, Error> {
        Ok(self.broker.call(&self.log, calls::Hide { changes }).await?.refusals)
    }

    pub async fn purge(&self) -> Result<(), Error> {
        self.broker.call(&self.log, calls::Purge {}).await
    }
}
