//! What can be done with a stream.

pub(crate) mod calls;
mod consumers;
mod groups;
mod machine;
mod membership;
mod overview;
mod reader;
mod settings;
mod super_stream;
mod writer;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fairtail_cluster::catalogue::{Listing, LogKind};
use fairtail_cluster::{NodeId, Presence, Replica};
use fairtail_log::Millis;

pub use calls::{Batch, StoredOffset};
pub use consumers::{Audience, Consumer, Enrolment, Subscriber};
pub(crate) use consumers::{Consumers, ListConsumers};
pub use fairtail_log::{ANY_FILTER_VALUE, FilterBuilder, Payload, PayloadBuilder, Record, Sieve};
pub use fairtail_tier::Retention;
pub(crate) use groups::Attend;
pub(crate) use machine::StreamMachine;
pub use membership::Membership;
pub(crate) use overview::Inspect;
pub use overview::{Inspection, Overview};
pub use reader::{ReadError, Reader};
pub use settings::{Locator, Settings};
pub use writer::Writer;

use crate::call::Failure;
use crate::registry::Log;
use crate::{Broker, Error};
use calls::{Describe, Description, Query, Retain, Seek};

/// The longest name of a publisher or a consumer, in bytes.
pub const LONGEST_REFERENCE: usize = 255;
const REPLICAS: u32 = 3;
const FILTER_BYTES: u8 = 16;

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

/// What a client on this node should hear of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum News {
    Deleted,
    /// This node led the stream, and another does now.
    LeaderMoved,
    /// This node had a replica, and has none now.
    ReplicaMoved,
}

impl Broker {
    /// Those that clients may open.
    pub fn virtual_hosts(&self) -> &[String] {
        &self.virtual_hosts
    }

    pub async fn stream(self: &Arc<Self>, name: &str) -> Result<Stream, Error> {
        Ok(Stream { log: self.find(LogKind::Stream, name).await?, broker: self.clone() })
    }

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
        let actual = self.call(&log, Describe {}).await?.settings;
        Ok(if actual == settings { Created::ExistsAlike } else { Created::ExistsOtherwise })
    }

    pub async fn delete_stream(self: &Arc<Self>, name: &str) -> Result<(), Error> {
        self.delete(LogKind::Stream, name).await
    }
}

fn listing(name: &str, settings: Settings) -> Listing {
    let replicas = settings.replicas.unwrap_or(REPLICAS);
    Listing::new(LogKind::Stream, name, replicas, StreamMachine::first_state(settings))
}

impl Stream {
    async fn describe(&self) -> Result<Description, Error> {
        self.broker.call(&self.log, Describe {}).await
    }

    /// The leader's node, and the serving nodes that have another whole replica.
    pub async fn nodes(&self) -> Result<(NodeId, Vec<NodeId>), Error> {
        if self.is_only_here() {
            return Ok((self.broker.host.node, Vec::new()));
        }
        let mut found = self.describe().await?;
        let peers = self.broker.network.peers();
        found.followers.retain(|&node| peers.is(node, Presence::Serving));
        Ok((found.leader, found.followers))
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
        let listing = self.broker.catalogue.listing(self.log.id);
        let settings = listing.and_then(|listing| StreamMachine::settings_in(&listing.first_state));
        settings.and_then(|settings| settings.filter_bytes?.try_into().ok()).unwrap_or(FILTER_BYTES)
    }

    pub fn is_deleted(&self) -> bool {
        self.log.deleted.is_cancelled()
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
    pub async fn subscribe(&self, start: Start, sieve: Option<Sieve>) -> Result<Reader, Error> {
        let (seek, broker) = (Seek::from(start), &self.broker);
        if start == Start::Next && broker.may_serve(&self.log) {
            let _ = self.wait_for_commits().await;
        }
        let is_local =
            self.is_only_here() || (self.log.replica().is_some() && !broker.may_serve(&self.log));
        let offset = if is_local {
            seek.here(broker, &self.log).await.map_err(|failure| match failure {
                Failure::Replica(error) => error.into(),
                Failure::Final(error) => error,
            })?
        } else {
            broker.call(&self.log, seek).await?
        };
        Ok(Reader::new(self.clone(), offset, sieve))
    }

    /// Returns with the next news.
    pub async fn news(&self) -> News {
        let mut local = self.log.local.subscribe();
        loop {
            let replica = local.borrow_and_update().clone();
            let had_replica = replica.is_some();
            tokio::select! {
                biased;
                () = self.log.deleted.cancelled() => return News::Deleted,
                _ = local.changed() => {
                    if had_replica && local.borrow().is_none() {
                        return News::ReplicaMoved;
                    }
                }
                Some(()) = lead_ends(replica, self.broker.host.node) => return News::LeaderMoved,
            }
        }
    }

    /// Tells this stream from an earlier or later one of the same name.
    pub fn id(&self) -> u64 {
        self.log.id.0
    }
}

async fn lead_ends(replica: Option<Replica>, here: NodeId) -> Option<()> {
    let mut leader = replica?.leader;
    leader.wait_for(|&leader| leader == Some(here)).await.ok()?;
    leader.wait_for(|&leader| leader.is_some_and(|leader| leader != here)).await.ok().map(drop)
}
