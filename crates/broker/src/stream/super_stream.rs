//! Super streams. Their partitions are ordinary streams.

use std::sync::Arc;

use fairtail_metadata::{Change, SuperCreation, Verdict};
use futures_util::{StreamExt, TryStreamExt};

use super::{Settings, listing};
use crate::logs::CatchUp;
use crate::{Broker, Error};

const PARTITIONS_AT_ONCE: usize = 32;

impl Broker {
    /// Each partition is a name and a routing key. Returns false, and creates nothing, if the super
    /// stream or any of them exists.
    pub async fn create_super_stream(
        self: &Arc<Self>,
        name: &str,
        partitions: &[(String, String)],
        settings: Settings,
    ) -> Result<bool, Error> {
        self.space.admit(0, self.clock.now()).await?;
        let creation = |(name, _): &(String, String)| self.creation(listing(name, settings), 0);
        let keys = partitions.iter().map(|(_, key)| key.clone()).collect();
        let all = SuperCreation {
            name: name.into(),
            partitions: partitions.iter().map(creation).collect(),
            keys,
        };
        let outcome = self.change(Change::CreateSuper(all)).await?;
        match outcome.verdict() {
            Verdict::Unchanged => Ok(false),
            Verdict::Refused => {
                let limit = self.limits.logs;
                Err(Error::OverLimit(format!("there can be {limit} queues and streams")))
            }
            Verdict::Changed => {
                let logs = (outcome.id..).take(partitions.len()).collect();
                self.spread_all(outcome.index, logs).await.map(|()| true)
            }
        }
    }

    pub async fn delete_super_stream(self: &Arc<Self>, name: &str) -> Result<(), Error> {
        let partitions = self.partitions(name).await?;
        let logs = partitions
            .iter()
            .filter_map(|(name, _)| self.catalogue.find(super::LogKind::Stream, name));
        // With no partition left, the other nodes must still hear of it.
        let logs = logs.map(|log| log.0).chain([fairtail_metadata::LOG.0]).collect();
        let outcome = self.change(Change::DeleteSuper(name.into())).await?;
        self.spread_all(outcome.index, logs).await?;
        (outcome.verdict() == Verdict::Changed).then_some(()).ok_or(Error::NotFound)
    }

    async fn spread_all(self: &Arc<Self>, index: u64, logs: Vec<u64>) -> Result<(), Error> {
        let spread = |log| async move { self.spread(CatchUp { index, log }).await.map(drop) };
        futures_util::stream::iter(logs)
            .map(Ok)
            .try_for_each_concurrent(PARTITIONS_AT_ONCE, spread)
            .await
    }

    /// The name and the routing key of each, in the order of creation.
    pub async fn partitions(self: &Arc<Self>, name: &str) -> Result<Vec<(String, String)>, Error> {
        if let Some(partitions) = self.catalogue.partitions(name) {
            return Ok(partitions);
        }
        self.refresh().await?;
        self.catalogue.partitions(name).ok_or(Error::NotFound)
    }
}
