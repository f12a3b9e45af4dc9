//! One stream as an operator sees it: what its leader knows, and its consumers on every node.

use std::sync::Arc;

use fairtail_log::Millis;
use fairtail_raft::{Leader, NodeId};
use prost::Message;

use super::calls::StoredOffset;
use super::consumers::{Audience, ListConsumers};
use super::machine::Request;
use super::names::NameTable;
use super::{Retention, Settings, Stream};
use crate::call::{Attempt, Call, NOT_HERE};
use crate::registry::Log;
use crate::{Broker, Error, StreamRow};

/// Of consumers, and of stored offsets.
pub(super) const MAX_LISTED: usize = 100;

pub struct Overview {
    /// None while the stream can have no leader.
    pub inspection: Option<Inspection>,
    /// The nodes that should have one, the leader's among them.
    pub replicas: Vec<NodeId>,
    pub consumers: Audience,
    /// Nodes whose consumers are missing.
    pub unreached: Vec<NodeId>,
}

#[derive(Message)]
pub struct Inspection {
    #[prost(uint64, tag = "1")]
    pub leader: NodeId,
    #[prost(message, required, tag = "2")]
    pub settings: Settings,
    #[prost(message, required, tag = "3")]
    pub row: StreamRow,
    /// Lowest first.
    #[prost(message, repeated, tag = "4")]
    pub lowest_offsets: Vec<StoredOffset>,
    #[prost(uint64, tag = "5")]
    pub stored_offsets: u64,
    #[prost(message, required, tag = "6")]
    pub evictions: Evictions,
    /// The messages that are past the limits in the request.
    #[prost(uint64, tag = "7")]
    past_limits: u64,
}

/// How many names have made room for newer ones, since the stream was created.
#[derive(Clone, Copy, Message)]
pub struct Evictions {
    #[prost(uint64, tag = "1")]
    pub publishers: u64,
    #[prost(uint64, tag = "2")]
    pub offsets: u64,
}

impl Inspection {
    pub(super) fn new(
        leader: &Leader<'_>,
        settings: Settings,
        offsets: &NameTable,
        evictions: Evictions,
        has_store: bool,
    ) -> Self {
        let mut lowest: Vec<_> = offsets.iter().map(|(name, offset)| (offset, name)).collect();
        if lowest.len() > MAX_LISTED {
            lowest.select_nth_unstable(MAX_LISTED);
            lowest.truncate(MAX_LISTED);
        }
        lowest.sort_unstable();
        let own = |(offset, name): (u64, &str)| StoredOffset { consumer: name.into(), offset };
        Self {
            leader: leader.node(),
            settings,
            row: StreamRow::new(&leader.view().footprint(), has_store, leader.now()),
            lowest_offsets: lowest.into_iter().map(own).collect(),
            stored_offsets: offsets.iter().len() as u64,
            evictions,
            past_limits: 0,
        }
    }
}

/// It may name limits that are not set yet, to learn what they would drop.
#[derive(Clone, Message)]
pub(crate) struct Inspect {
    #[prost(uint64, optional, tag = "1")]
    max_age: Option<Millis>,
    #[prost(uint64, optional, tag = "2")]
    max_bytes: Option<u64>,
}

impl Call for Inspect {
    const NUMBER: u8 = 8;
    type Output = Inspection;

    async fn run(self, broker: &Arc<Broker>, log: &Arc<Log>) -> Attempt<Inspection> {
        let has_store = broker.has_store();
        let found =
            broker.streams.ask(log.id, 0, |reply| Request::Inspect { has_store, reply }).await?;
        let view = log.replica().ok_or(NOT_HERE)?.view;
        let limits = Retention { max_age: self.max_age, max_bytes: self.max_bytes };
        let past_limits = broker.host.tier.messages_past(&view, limits, broker.clock.now()).await?;
        Ok(Inspection { past_limits, ..found })
    }
}

impl Stream {
    /// How many of its messages are past `retention` now. It changes nothing.
    pub async fn dropped_by(
        &self,
        Retention { max_age, max_bytes }: Retention,
    ) -> Result<u64, Error> {
        Ok(self.broker.call(&self.log, Inspect { max_age, max_bytes }).await?.past_limits)
    }

    pub async fn overview(&self) -> Result<Overview, Error> {
        let Self { broker, log } = self;
        let (inspection, consumers) = tokio::join!(
            broker.call(log, Inspect::default()),
            broker.gather(ListConsumers { log: log.id.0 })
        );
        let listing = broker.catalogue.listing(log.id).filter(|listing| !listing.is_deleted);
        let mut replicas = listing.ok_or(Error::NotFound)?.placement.nodes();
        replicas.sort_unstable();
        Ok(Overview {
            inspection: match inspection {
                Err(Error::Unavailable(_)) => None,
                inspection => Some(inspection?),
            },
            replicas,
            consumers: consumers.answers.into_iter().map(|(_, audience)| audience).collect(),
            unreached: consumers.unreached,
        })
    }
}
