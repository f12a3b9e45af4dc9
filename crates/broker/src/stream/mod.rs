//! What can be done with a stream.

pub(crate) mod calls;
mod consumers;
mod groups;
mod machine;
mod membership;
mod names;
mod overview;
mod reader;
mod settings;
mod split;
mod super_stream;
mod writer;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fairtail_log::Millis;
use fairtail_metadata::{Listing, LogKind};
use fairtail_raft::{NodeId, Presence, node_of};

pub use calls::{Batch, StoredOffset};
pub use consumers::{Audience, Consumer, Enrolment, Subscriber};
pub(crate) use consumers::{Consumers, ListConsumers};
pub use fairtail_log::{
    ANY_FILTER_VALUE, CHUNK_HEADER_BYTES, FilterBuilder, FilterQuery, Payload, PayloadBuilder,
    Record,
};
pub use fairtail_tier::Retention;
pub(crate) use groups::GroupHeartbeat;
pub(crate) use machine::StreamMachine;
pub use membership::Membership;
pub(crate) use overview::Inspect;
pub use overview::{Evictions, Inspection, Overview};
pub use reader::{ReadError, Reader};
pub use settings::{Locator, Settings};
pub use writer::Writer;

use crate::call::Failure;
use crate::registry::Log;
use crate::{Broker, Error};
use calls::{Describe, Description, Query, Retain, Seek};

/// The longest name of a publisher or a consumer, in bytes.
pub const MAX_REFERENCE_LEN: usize = 255;

#[derive(Clone)]
pub struct Stream {
    broker: Arc<Broker>,
    log: Arc<Log>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    First,
    /// The newest chunk.
    Last,
    Next,
    Offset(u64),
    Time(Millis),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Created {
    New,
    ExistsAlike,
    ExistsOtherwise,
}

/// Where clients should go for a stream.
pub struct Location {
    /// None while it can have none.
    pub leader: Option<NodeId>,
    /// The other serving nodes that have a whole replica.
    pub replicas: Vec<NodeId>,
}

impl Broker {
    /// Those that clients may open.
    pub fn virtual_hosts(&self) -> &[String] {
        &self.virtual_hosts
    }

    /// The protocol cannot tell the client, so this is for the metrics.
    pub fn count_failed_offset_store(&self) {
        self.registry.failed_offset_stores.fetch_add(1, Relaxed);
    }

    pub async fn stream(self: &Arc<Self>, name: &str) -> Result<Stream, Error> {
        Ok(Stream { log: self.find(LogKind::Stream, name).await?, broker: self.clone() })
    }

    /// An application declares its stream at every start, whatever an operator has done to the
    /// retention since. So settings that the stream once had count as alike.
    pub async fn create_stream(
        self: &Arc<Self>,
        name: &str,
        settings: Settings,
    ) -> Result<Created, Error> {
        let is_local = settings.locator == Some(Locator::ClientLocal.into());
        let leader = if is_local { self.host.node } else { 0 };
        let (log, is_new) = self.create(listing(name, settings), leader).await?;
        if is_new {
            return Ok(Created::New);
        }
        let stream = Stream { broker: self.clone(), log };
        let is_alike = stream.first_settings().is_equivalent(&settings) || {
            let Description { settings: now, earlier_settings, .. } = stream.describe().await?;
            earlier_settings.iter().chain([&now]).any(|known| known.is_equivalent(&settings))
        };
        Ok(if is_alike { Created::ExistsAlike } else { Created::ExistsOtherwise })
    }

    pub async fn delete_stream(self: &Arc<Self>, name: &str) -> Result<(), Error> {
        self.delete(LogKind::Stream, name).await
    }
}

fn listing(name: &str, settings: Settings) -> Listing {
    let replicas = settings.effective_replicas();
    Listing::new(LogKind::Stream, name, replicas, StreamMachine::first_state(settings))
}

impl Stream {
    async fn describe(&self) -> Result<Description, Error> {
        self.broker.call(&self.log, Describe {}).await
    }

    fn first_settings(&self) -> Settings {
        let listing = self.broker.catalogue.listing(self.log.id);
        let settings = listing.and_then(|listing| StreamMachine::settings_in(&listing.first_state));
        settings.unwrap_or_default()
    }

    /// It fails only if there is neither a leader nor a replica to read from.
    pub async fn locate(&self) -> Result<Location, Error> {
        if self.is_only_here() {
            return Ok(Location { leader: Some(self.broker.host.node), replicas: Vec::new() });
        }
        let (found, mut replicas) = match self.describe().await {
            Ok(found) => (Ok(found.leader), found.followers),
            Err(error @ Error::Unavailable(_)) => (Err(error), self.voters()),
            Err(error) => return Err(error),
        };
        let peers = self.broker.network.peers();
        replicas.retain(|&node| peers.is(node, Presence::Serving));
        match found {
            Err(error) if replicas.is_empty() => Err(error),
            found => Ok(Location { leader: found.ok(), replicas }),
        }
    }

    /// The nodes whose replicas are meant to vote, and have been filled.
    fn voters(&self) -> Vec<NodeId> {
        let listing = self.broker.catalogue.listing(self.log.id);
        let voters = listing.map(|listing| listing.placement.intent().voters).unwrap_or_default();
        let is_blank_here = !self.has_filled_replica();
        let here = self.broker.host.node;
        voters.into_iter().map(node_of).filter(|&node| node != here || !is_blank_here).collect()
    }

    /// A new replica is blank until the leader has sent it a snapshot.
    fn has_filled_replica(&self) -> bool {
        self.log.replica().is_some_and(|replica| !replica.view.is_blank())
    }

    /// Then reading it needs no leader.
    fn is_only_here(&self) -> bool {
        self.log.local.borrow().is_some() && self.broker.is_only_replica(&self.log)
    }

    pub async fn retention(&self) -> Result<Retention, Error> {
        Ok(self.describe().await?.settings.retention())
    }

    pub async fn retain(&self, Retention { max_age, max_bytes }: Retention) -> Result<(), Error> {
        self.broker.call(&self.log, Retain { max_age, max_bytes }).await
    }

    /// Those that it holds, with every message that has been confirmed.
    pub async fn offsets(&self) -> Result<Range<u64>, Error> {
        let found = self.describe().await?;
        Ok(found.first_offset..found.next_offset)
    }

    /// The first offsets of its oldest and its newest chunk. None while it is empty.
    pub async fn chunks(&self) -> Result<Option<(u64, u64)>, Error> {
        let found = self.describe().await?;
        Ok(found
            .last_chunk
            .filter(|&last| last >= found.first_offset)
            .map(|last| (found.first_offset, last)))
    }

    /// The first offset of the newest chunk that this node has heard of.
    pub fn last_chunk(&self) -> Option<u64> {
        self.log.last_chunk.load(Relaxed).checked_sub(1)
    }

    /// The size of a chunk's filter, which never changes.
    pub fn filter_bytes(&self) -> u8 {
        self.first_settings().effective_filter_bytes()
    }

    pub fn is_deleted(&self) -> bool {
        self.log.deleted.is_cancelled()
    }

    /// Returns when it is deleted.
    pub async fn deleted(&self) {
        self.log.deleted.cancelled().await;
    }

    /// The highest publishing id stored under a publisher's name.
    pub async fn sequence(&self, publisher: &str) -> Result<Option<u64>, Error> {
        self.query(Query { name: publisher.into(), is_of_publisher: true }).await
    }

    pub async fn stored_offset(&self, consumer: &str) -> Result<Option<u64>, Error> {
        self.query(Query { name: consumer.into(), is_of_publisher: false }).await
    }

    async fn query(&self, query: Query) -> Result<Option<u64>, Error> {
        Ok(self.broker.call(&self.log, query).await?.value)
    }

    /// Waits for the messages that the leader has taken and not yet committed. Any query is
    /// answered only after those, so it asks one and drops the answer.
    async fn wait_for_commits(&self) -> Result<(), Error> {
        self.query(Query { name: String::new(), is_of_publisher: true }).await.map(drop)
    }

    /// The start is settled when this returns: by the leader, or else by this node's replica.
    /// Finding a time may wait for the store.
    pub async fn subscribe(
        &self,
        start: Start,
        filter_query: Option<FilterQuery>,
    ) -> Result<Reader, Error> {
        let (seek, broker) = (Seek::from(start), &self.broker);
        let here = async || {
            seek.here(broker, &self.log).await.map_err(|failure| match failure {
                Failure::Replica(error) => error.into(),
                Failure::Final(error) => error,
            })
        };
        let mut has_leader = broker.may_serve(&self.log);
        if start == Start::Next && has_leader {
            has_leader = self.wait_for_commits().await.is_ok();
        }
        let offset = if self.is_only_here() || (!has_leader && self.has_filled_replica()) {
            here().await?
        } else {
            match broker.call(&self.log, seek).await {
                Err(Error::Unavailable(_)) if self.has_filled_replica() => here().await?,
                found => found?,
            }
        };
        Ok(Reader::new(self.clone(), offset, filter_query))
    }

    /// Tells this stream from an earlier or later one of the same name.
    pub fn id(&self) -> u64 {
        self.log.id.0
    }
}
