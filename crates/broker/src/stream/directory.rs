//! Finds, lists, creates and deletes streams and super streams.

use std::sync::Arc;

use fairtail_log::LogId;
use fairtail_machine::Error;
use fairtail_metadata::{CatalogueEntry, Change, ChangeStatus, LogKind, NewSuperStream};
use fairtail_node::Node;
use fairtail_node::stats::{StreamRow, Table, stream_table};
use fairtail_stream::{Locator, Settings, first_state};
use futures_util::{StreamExt, TryStreamExt};

use super::handle::Stream;
use crate::logs;

const MAX_CONCURRENT_PARTITIONS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Created {
    New,
    ExistsAlike,
    ExistsOtherwise,
}

pub struct Streams {
    node: Arc<Node>,
    virtual_hosts: Vec<String>,
}

fn entry(name: &str, settings: Settings) -> CatalogueEntry {
    CatalogueEntry::new(LogKind::Stream, name, settings.effective_replicas(), first_state(settings))
}

impl Streams {
    pub(crate) fn new(node: Arc<Node>, virtual_hosts: Vec<String>) -> Self {
        Self { node, virtual_hosts }
    }

    /// The virtual hosts that clients may open.
    pub fn virtual_hosts(&self) -> &[String] {
        &self.virtual_hosts
    }

    /// The protocol cannot tell the client of this failure, so it goes to the metrics.
    pub fn count_failed_offset_store(&self) {
        self.node.router.count_failed_offset_store();
    }

    pub async fn get(&self, name: &str) -> Result<Stream, Error> {
        Ok(Stream::new(self.node.clone(), self.node.router.find(LogKind::Stream, name).await?))
    }

    /// An application declares its stream at every start, whatever an operator has done to the
    /// retention since. So settings that the stream once had count as alike.
    pub async fn create(&self, name: &str, settings: Settings) -> Result<Created, Error> {
        let is_local = settings.locator == Some(Locator::ClientLocal.into());
        let leader = if is_local { self.node.router.node_id() } else { 0 };
        let (log, is_new) = logs::create(&self.node, entry(name, settings), leader).await?;
        if is_new {
            return Ok(Created::New);
        }
        let is_alike = Stream::new(self.node.clone(), log).has_had(&settings).await?;
        Ok(if is_alike { Created::ExistsAlike } else { Created::ExistsOtherwise })
    }

    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        logs::delete(&self.node, LogKind::Stream, name).await
    }

    /// Up to `limit` of the wanted streams with their stats, in the order of their names, from the
    /// first one past `after`.
    pub async fn table(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        after: &str,
        limit: usize,
    ) -> Table<StreamRow> {
        stream_table(&self.node.router, is_wanted, after, limit).await
    }

    /// Each partition is an ordinary stream, given as a name and a routing key. Returns false, and
    /// creates nothing, if the super stream or any partition exists.
    pub async fn create_super_stream(
        &self,
        name: &str,
        partitions: &[(String, String)],
        settings: Settings,
    ) -> Result<bool, Error> {
        self.node.router.check_disk_space(0).await?;
        let creation =
            |(name, _): &(String, String)| logs::new_log(&self.node, entry(name, settings), 0);
        let all = NewSuperStream {
            name: name.into(),
            partitions: partitions.iter().map(creation).collect(),
            keys: partitions.iter().map(|(_, key)| key.clone()).collect(),
        };
        let outcome = self.node.router.change(Change::CreateSuperStream(all)).await?;
        match outcome.status() {
            ChangeStatus::Unchanged => Ok(false),
            ChangeStatus::Refused => {
                let limit = self.node.limits.logs;
                Err(Error::OverLimit(format!("there can be {limit} queues and streams")))
            }
            ChangeStatus::Changed => {
                let logs = (outcome.id..).take(partitions.len()).map(LogId).collect();
                self.broadcast(outcome.index, logs).await.map(|()| true)
            }
        }
    }

    pub async fn delete_super_stream(&self, name: &str) -> Result<(), Error> {
        let router = &self.node.router;
        let partitions = self.partitions(name).await?;
        let logs = partitions
            .iter()
            .filter_map(|(name, _)| router.catalogue().find(LogKind::Stream, name));
        // With no partition left, the other nodes must still hear of the change.
        let logs = logs.chain([fairtail_metadata::LOG]).collect();
        let outcome = router.change(Change::DeleteSuperStream(name.into())).await?;
        self.broadcast(outcome.index, logs).await?;
        (outcome.status() == ChangeStatus::Changed).then_some(()).ok_or(Error::NotFound)
    }

    async fn broadcast(&self, index: u64, logs: Vec<LogId>) -> Result<(), Error> {
        let broadcast =
            |log| async move { self.node.replicas.broadcast(index, log).await.map(drop) };
        let logs = futures_util::stream::iter(logs).map(Ok);
        logs.try_for_each_concurrent(MAX_CONCURRENT_PARTITIONS, broadcast).await
    }

    /// The name and the routing key of each partition, in the order of creation.
    pub async fn partitions(&self, name: &str) -> Result<Vec<(String, String)>, Error> {
        let router = &self.node.router;
        if let Some(partitions) = router.catalogue().state().partitions(name) {
            return Ok(partitions);
        }
        router.sync_catalogue().await?;
        router.catalogue().state().partitions(name).ok_or(Error::NotFound)
    }
}
