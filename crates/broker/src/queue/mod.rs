//! What can be done with a queue.

mod backlog;
pub(crate) mod calls;
mod dead_letters;
mod machine;
mod message;
mod mover;
mod polls;
mod receipts;
pub(crate) mod tenants;
mod waiters;

use std::pin::pin;
use std::sync::Arc;

use fairtail_metadata::{Listing, LogKind};
use sha2::{Digest, Sha256};

pub use calls::{Delivery, Description, VisibilityChange};
pub use fairtail_queue::{
    Counts, DEDICATED, DeadLetters, Id, Lane, MAX_RETENTION_SECONDS, MAX_TAGS, MoveTask,
    POLICY_PREFIX, Receipt, SHED_TO, Settings, SettingsChange, State, TaskStatus, TenantReport,
    TenantStats, WaitTotal, Waits, is_tenant, tenant_in_key,
};
pub(crate) use machine::QueueMachine;
pub use message::{
    Attribute, DeadLetterOrigin, Message, Outgoing, Reason, Refusal, Sending, Sent, Stored,
};
pub use polls::{Granted, Poll};
pub(crate) use receipts::Receipts;
pub use tenants::{MAX_PEEKED, Peeked};

use crate::registry::Log;
use crate::{Broker, Error};

const REPLICAS: u32 = 3;

pub struct Queue {
    broker: Arc<Broker>,
    log: Arc<Log>,
    scope: polls::Scope,
}

/// The settings of a queue that is created with `wanted`.
pub fn first_settings(is_fifo: bool, wanted: &SettingsChange, now: u64) -> Result<Settings, Error> {
    wanted.check()?;
    let mut settings = Settings { is_fifo, ..Settings::new(now) };
    settings.change(wanted, now)?;
    Ok(settings)
}

impl Broker {
    pub async fn queue(self: &Arc<Self>, name: &str) -> Result<Queue, Error> {
        Ok(Queue::new(self, self.find(LogKind::Queue, name).await?))
    }

    /// Returns false, and changes nothing, if the queue exists with other attributes.
    pub async fn create_queue(
        self: &Arc<Self>,
        name: &str,
        is_fifo: bool,
        wanted: &SettingsChange,
    ) -> Result<bool, Error> {
        let settings = first_settings(is_fifo, wanted, self.clock.now())?;
        let links = Some(settings.dead_letters.target.clone()).filter(|target| !target.is_empty());
        let mut listing = Listing::new(
            LogKind::Queue,
            name,
            REPLICAS,
            fairtail_queue::Queue::new(settings).snapshot().into(),
        );
        listing.links.extend(links);
        let (log, is_new) = self.create(listing, 0).await?;
        let queue = Queue::new(self, log);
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
    fn new(broker: &Arc<Broker>, log: Arc<Log>) -> Self {
        Self { broker: broker.clone(), log, scope: polls::Scope::default() }
    }

    /// The queue as one lane shows it, and as a caller sees it who is bound to a tenant. That
    /// holds for receives, counts, receipt handles and deduplication.
    pub fn narrowed(self, lane: Option<Lane>, tenant: Option<&str>) -> Self {
        let (lane, tenant) = (lane.map(|lane| lane.to_string()), tenant.map(String::from));
        Self { scope: polls::Scope { lane, tenant }, ..self }
    }

    pub async fn describe(&self) -> Result<Description, Error> {
        let describe = calls::Describe { scope: self.scope.clone() };
        let mut description = self.broker.call(&self.log, describe).await?;
        let Description { settings, taken_at, .. } = &mut description;
        let started = settings.tasks.iter_mut().map(|task| &mut task.started);
        self.broker.to_timestamps(started.chain([
            taken_at,
            &mut settings.created,
            &mut settings.modified,
        ]));
        Ok(description)
    }

    /// The tenants that stand out in the whole queue, however this is narrowed.
    pub async fn tenant_stats(&self) -> Result<TenantStats, Error> {
        let mut tenant_stats = self.broker.call(&self.log, calls::GetTenantStats {}).await?;
        self.broker.to_timestamps([&mut tenant_stats.taken_at]);
        Ok(tenant_stats)
    }

    pub async fn configure(&self, change: SettingsChange) -> Result<(), Error> {
        change.check()?;
        if let Some(dead_letters) = change.dead_letters.as_ref().filter(|to| !to.target.is_empty())
        {
            self.link_to(&dead_letters.target).await?;
        }
        self.broker.call(&self.log, change).await.map(drop)
    }

    /// How many of its messages a change of tags would drop for their age. It changes nothing.
    pub async fn dropped_by(&self, change: SettingsChange) -> Result<u64, Error> {
        self.broker.call(&self.log, calls::Preview { change }).await
    }

    /// Replaces a note if it is still as it was read. Returns whether it was.
    pub async fn replace_note(&self, name: &str, old: &str, new: &str) -> Result<bool, Error> {
        let [expected_notes, notes] = [old, new].map(|value| [(name.into(), value.into())].into());
        self.broker
            .call(&self.log, SettingsChange { expected_notes, notes, ..SettingsChange::default() })
            .await
    }

    /// Returns once the messages are committed.
    pub async fn send(&self, messages: Outgoing) -> Result<Sent, Error> {
        self.broker
            .call(&self.log, Outgoing { is_bound: self.scope.tenant.is_some(), ..messages })
            .await
    }

    /// The messages become visible again if this future is dropped, or its grant is not kept.
    pub async fn receive(&self, mut poll: Poll) -> Result<(Vec<Delivery>, Granted), Error> {
        let scope = self.scope.clone();
        if let Some(tenant) = scope.tenant.as_ref().filter(|_| poll.request != 0) {
            // Otherwise it could repeat another's receive, and get that one's messages.
            let hash = Sha256::new().chain_update(poll.request.to_be_bytes()).chain_update(tenant);
            poll.request = u64::from_be_bytes(hash.finalize().as_chunks().0[0]).max(1);
        }
        // Pinned here, or every waiting poll would have room for it twice.
        let received = pin!(self.broker.call(&self.log, calls::Receive { poll, waited: 0, scope }));
        match self.broker.draining.run_until_cancelled(received).await {
            Some(received) => {
                let calls::Received(mut deliveries, granted) = received?;
                let times =
                    deliveries.iter_mut().flat_map(|d| [&mut d.sent, &mut d.first_received]);
                self.broker.to_timestamps(times);
                Ok((deliveries, granted))
            }
            None => Ok(Default::default()),
        }
    }

    /// None unless this queue gave the handle out.
    pub fn receipt(&self, handle: &str) -> Option<Receipt> {
        self.broker.receipts.verify(self.log.id, handle, self.scope.tenant.as_deref())
    }

    /// Returns once the messages are gone for good, with the receipts that were refused. In a
    /// standard queue any delivery's will do.
    pub async fn delete(&self, receipts: Vec<Receipt>) -> Result<Vec<Refusal>, Error> {
        Ok(self.broker.call(&self.log, calls::Delete { receipts }).await?.refusals)
    }

    /// Returns those that were refused.
    pub async fn change_visibility(
        &self,
        changes: Vec<VisibilityChange>,
    ) -> Result<Vec<Refusal>, Error> {
        Ok(self.broker.call(&self.log, calls::ChangeVisibility { changes }).await?.refusals)
    }

    pub async fn purge(&self) -> Result<(), Error> {
        self.broker.call(&self.log, calls::Purge {}).await
    }
}
