//! Has each node go through its replicas, one at a time, and repair what it can.

use std::sync::Arc;

use fairtail_raft::NodeId;
use prost::Message;

use crate::Broker;
use crate::call::{Attempt, Call};
use crate::registry::Log;

const FINDINGS_KEPT: usize = 100;

/// A node's latest search for damage, since it started.
#[derive(Clone, Message)]
pub struct Scrub {
    #[prost(bool, tag = "1")]
    pub is_running: bool,
    /// The replicas that it has been through.
    #[prost(uint64, tag = "2")]
    pub checked: u64,
    /// The first of those that it could not repair. The node's log has all.
    #[prost(string, repeated, tag = "3")]
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Message)]
pub(crate) struct AskScrub {
    /// Unless one is running.
    #[prost(bool, tag = "1")]
    starts: bool,
}

impl Call for AskScrub {
    const NUMBER: u8 = 10;
    type Output = Scrub;

    async fn run(self, broker: &Arc<Broker>, _: &Arc<Log>) -> Attempt<Scrub> {
        let mut scrub = broker.scrub.lock();
        if self.starts && !scrub.is_running {
            *scrub = Scrub { is_running: true, ..Scrub::default() };
            tokio::spawn(broker.clone().scrub_replicas());
        }
        Ok(scrub.clone())
    }
}

impl Broker {
    /// Each node's search, and the nodes that did not answer. It `starts` one where none is running.
    pub async fn scrubs(self: &Arc<Self>, starts: bool) -> (Vec<(NodeId, Scrub)>, Vec<NodeId>) {
        let gathered = self.gather(AskScrub { starts }).await;
        (gathered.answers, gathered.unreached)
    }

    /// What is wrong with the store as a whole.
    async fn scrub_store(self: &Arc<Self>) -> Vec<String> {
        let Some(store) = self.host.tier.store() else { return Vec::new() };
        match self.members_on_other_stores(store).await {
            Ok(nodes) => {
                nodes.iter().map(|n| format!("node {n} uses another object store")).collect()
            }
            Err(error) => vec![error.to_string()],
        }
    }

    async fn scrub_replicas(self: Arc<Self>) {
        let problems = self.scrub_store().await;
        problems.iter().for_each(|error| tracing::error!(error, "cannot check the object store"));
        self.scrub.lock().problems = problems;
        let mut listings = self.catalogue.listings();
        listings.retain(|listing| listing.placement.on(self.host.node).is_some_and(|r| r.is_made));
        let ids =
            [fairtail_metadata::LOG].into_iter().chain(listings.iter().map(|listing| listing.id()));
        for log in ids.filter_map(|id| self.log(id)).collect::<Vec<_>>() {
            let problems = match log.replica() {
                Some(replica) => {
                    let found = self.host.tier.scrub(&replica.view).await;
                    found.iter().map(ToString::to_string).collect()
                }
                None if self.replica_manager.is_loaded(log.id) => {
                    vec![format!("{} cannot be opened", self.host.dir(log.id).path().display())]
                }
                None => continue,
            };
            for error in &problems {
                tracing::error!(log = %log.id, error, "cannot check or repair a replica");
            }
            let mut scrub = self.scrub.lock();
            scrub.checked += 1;
            scrub.problems.extend(problems);
            scrub.problems.truncate(FINDINGS_KEPT);
        }
        self.scrub.lock().is_running = false;
    }
}
