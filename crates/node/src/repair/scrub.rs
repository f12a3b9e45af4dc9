//! Has each node go through its replicas, one at a time, and repair what it can.

use std::sync::Arc;

use fairtail_machine::NodeId;
use fairtail_rpc::Method;
use parking_lot::Mutex;

use crate::cluster::shared_store::StoreProof;
pub(crate) use crate::proto::AskScrub;
use crate::proto::MethodId;
pub use crate::proto::Scrub;
use crate::replicas::ReplicaManager;
use crate::router::Router;

const MAX_PROBLEMS: usize = 100;

impl Method for AskScrub {
    const ID: u32 = MethodId::AskScrub as u32;
    type Request = Self;
    type Response = Scrub;
}

pub struct Scrubber {
    router: Arc<Router>,
    replicas: Arc<ReplicaManager>,
    store_proof: Arc<StoreProof>,
    scrub: Mutex<Scrub>,
}

impl Scrubber {
    pub(crate) fn new(
        router: Arc<Router>,
        replicas: Arc<ReplicaManager>,
        store_proof: Arc<StoreProof>,
    ) -> Arc<Self> {
        Arc::new(Self { router, replicas, store_proof, scrub: Mutex::default() })
    }

    /// Each node's latest scrub, and the nodes that did not answer. With `starts`, a node that has
    /// none running starts one.
    pub async fn gather(self: &Arc<Self>, starts: bool) -> (Vec<(NodeId, Scrub)>, Vec<NodeId>) {
        let ask = AskScrub { starts };
        let gathered = self.router.gather(&ask, async { self.answer(ask) }).await;
        (gathered.answers, gathered.unreached)
    }

    pub(crate) fn answer(self: &Arc<Self>, AskScrub { starts }: AskScrub) -> Scrub {
        let mut scrub = self.scrub.lock();
        if starts && !scrub.is_running {
            *scrub = Scrub { is_running: true, ..Scrub::default() };
            tokio::spawn(self.clone().scrub_replicas());
        }
        scrub.clone()
    }

    /// What is wrong with the store as a whole.
    async fn scrub_store(self: &Arc<Self>) -> Vec<String> {
        let Some(store) = self.router.tier().store() else { return Vec::new() };
        let check = async {
            let nodes = self.store_proof.members_on_other_stores(store).await?;
            self.router.local.tails.replace_objects(&self.router, store).await.map(|()| nodes)
        };
        match check.await {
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
        let state = self.router.catalogue.state();
        let node = self.router.node_id();
        let hosted =
            state.live_entries().filter(|l| l.placement.on(node).is_some_and(|r| r.is_created));
        let ids = [fairtail_metadata::LOG].into_iter().chain(hosted.map(|entry| entry.id()));
        for id in ids.collect::<Vec<_>>() {
            let problems = if self.replicas.has_failed_to_open(id).await {
                let dir = self.router.local.host.dir(id);
                vec![format!("{} cannot be opened", dir.path().display())]
            } else if let Some(replica) = self.router.any_log(id).and_then(|log| log.replica()) {
                let found = self.router.tier().scrub(&replica.view).await;
                found.iter().map(ToString::to_string).collect()
            } else {
                continue;
            };
            for error in &problems {
                tracing::error!(log = %id, error, "cannot check or repair a replica");
            }
            let mut scrub = self.scrub.lock();
            scrub.checked += 1;
            scrub.problems.extend(problems);
            scrub.problems.truncate(MAX_PROBLEMS);
        }
        self.scrub.lock().is_running = false;
    }
}
