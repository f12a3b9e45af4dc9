//! Takes a call to the node that leads its log, in one hop.
//!
//! A call is retried only if it surely had no effect, or is idempotent. After a few seconds with
//! no leader the router gives up, with an error that clients retry.

mod budget;
pub(crate) mod codec;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use fairtail_log::Millis;
use fairtail_machine::{Error, Failure, NodeId, ReplicaError};
use fairtail_raft::{Peers, Presence, node_of};
use fairtail_rpc::{Line, Network};
use fairtail_tier::Tier;
use futures_util::future::join_all;
use prost::Message;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

pub(crate) use budget::ForwardingBudgets;

use crate::catalogue::Catalogue;
use crate::fence::Fence;
use crate::local::LocalLogs;
use crate::pool::PoolKind;
use crate::registry::{LogHandle, Registry};
use codec::{decode_answer, encode_call};

/// Long enough to take a silent leader for dead and elect another.
const ROUTE_TIMEOUT: Duration = Duration::from_secs(3);
const NO_QUORUM_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(50);
/// A little longer than it takes to find out that a silent node is gone.
const GATHER_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) type Attempt<T> = Result<T, Failure>;

/// A request that the leader of a log carries out, for its own node or another.
pub(crate) trait Call: Message + Default + Clone + 'static {
    /// Once released, a number keeps its meaning.
    const NUMBER: u8;
    type Output: Output;

    /// Runs on a node that is taken to lead the log.
    fn run(
        self,
        router: &Arc<Router>,
        log: &Arc<LogHandle>,
    ) -> impl Future<Output = Attempt<Self::Output>> + Send;

    /// Whether it may be retried when its outcome is unknown.
    fn is_idempotent(&self) -> bool {
        true
    }

    /// Both the node that is asked and the leader check this.
    fn is_allowed_when_fenced(&self) -> bool {
        true
    }

    /// False for a call that waits for as long as a subscription lasts. The limit on subscriptions
    /// bounds those.
    fn counts_against_budget(&self) -> bool {
        true
    }

    /// The call to make when earlier attempts have taken this long.
    fn after(&self, _waited: Millis) -> Self {
        self.clone()
    }
}

/// What a [`Call`] returns.
pub(crate) trait Output: Send + Sized + 'static {
    fn pack(self, bytes: &mut Vec<u8>);
    /// This is called even if the caller has gone.
    fn unpack(bytes: Bytes, router: &Arc<Router>, log: &Arc<LogHandle>) -> Option<Self>;
}

impl<T: Message + Default + 'static> Output for T {
    fn pack(self, bytes: &mut Vec<u8>) {
        bytes.reserve(self.encoded_len());
        self.encode(bytes).expect("a vector grows");
    }

    fn unpack(bytes: Bytes, _: &Arc<Router>, _: &Arc<LogHandle>) -> Option<Self> {
        Self::decode(bytes).ok()
    }
}

/// A request to one node, whatever logs it leads. `service.rs` says who answers each.
pub(crate) trait Method: Message + Default + Clone + 'static {
    /// Once released, a number keeps its meaning.
    const NUMBER: u8;
    type Output: Message + Default + 'static;
}

/// What every node answered to one question. Both lists are in the order of the nodes.
pub(crate) struct Gathered<T> {
    pub answers: Vec<(NodeId, T)>,
    pub unreached: Vec<NodeId>,
}

pub struct Router {
    pub(crate) local: LocalLogs,
    pub(crate) network: Arc<Network>,
    pub(crate) registry: Arc<Registry>,
    pub(crate) catalogue: Catalogue,
    pub(crate) fence: Arc<Fence>,
    pub(crate) budgets: ForwardingBudgets,
    /// The node reaches most of the catalogue's voters, and has caught up with them.
    pub(crate) has_quorum: AtomicBool,
    /// For tasks that are started from a driver's thread.
    pub(crate) runtime: tokio::runtime::Handle,
}

/// The failures of one call so far.
struct Retries {
    since: Instant,
    failures: u32,
    cause: Option<ReplicaError>,
}

impl Router {
    pub fn node_id(&self) -> NodeId {
        self.local.host.node
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.catalogue
    }

    pub fn tier(&self) -> &Arc<Tier> {
        &self.local.host.tier
    }

    pub fn peers(&self) -> Arc<Peers> {
        self.network.peers()
    }

    /// The cluster's monotonic time.
    pub fn now(&self) -> Millis {
        self.local.clock.now()
    }

    /// The cluster's time of day.
    pub fn timestamp_now(&self) -> Millis {
        self.catalogue.timestamp_at(self.now())
    }

    /// None if the log is deleted, or this node has not heard of it yet.
    pub fn log(&self, id: fairtail_log::LogId) -> Option<Arc<LogHandle>> {
        self.registry.get_or_add(id, &self.catalogue)
    }

    /// Whether a restore has taken the store from this cluster.
    pub fn is_fenced(&self) -> bool {
        self.fence.is_fenced()
    }

    pub fn refuse_if_fenced(&self) -> Result<(), Error> {
        self.fence.check()
    }

    /// Refuses if this node's disk is too full for so many more bytes.
    pub async fn check_disk_space(&self, bytes: usize) -> Result<(), Error> {
        self.local.space.admit(bytes, self.now()).await
    }

    /// The stream protocol cannot tell the client of this failure, so it goes to the metrics.
    pub fn count_failed_offset_store(&self) {
        self.registry.failed_offset_stores.fetch_add(1, Relaxed);
    }

    /// For a task that is started by a destructor, which may run on any thread.
    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.runtime.spawn(task);
    }

    /// A node that is cut off from the quorum may have missed a deletion, so it serves no log.
    pub fn may_serve(&self, log: &LogHandle) -> bool {
        log.kind == PoolKind::Catalogue || self.has_quorum.load(Relaxed)
    }

    pub fn is_only_replica(&self, log: &LogHandle) -> bool {
        match self.catalogue.listing(log.id) {
            Some(listing) => listing.placement.replicas.iter().all(|r| r.node() == self.node_id()),
            None => self.catalogue.members().len() == 1,
        }
    }

    pub(crate) fn leads_catalogue(&self) -> bool {
        let catalogue = &self.registry.catalogue;
        catalogue.known_leader() == Some(self.node_id()) || self.is_only_replica(catalogue)
    }

    pub(crate) async fn call<C: Call>(
        self: &Arc<Self>,
        log: &Arc<LogHandle>,
        call: C,
    ) -> Result<C::Output, Error> {
        if !call.is_allowed_when_fenced() {
            self.refuse_if_fenced()?;
        }
        let began = Instant::now();
        let mut retries = None::<Retries>;
        let mut node = self.likely_leader(log);
        loop {
            let attempt_began = if retries.is_some() { Instant::now() } else { began };
            let waited = (attempt_began - began).as_millis() as u64;
            let failure = match node.filter(|_| self.may_serve(log)) {
                None => Failure::NOT_LEADER,
                Some(node) => match self.attempt(node, log, call.after(waited)).await {
                    Ok(output) => {
                        log.leader_hint.store(node, Relaxed);
                        return Ok(output);
                    }
                    Err(failure) => failure,
                },
            };
            let error = match failure {
                _ if log.deleted.is_cancelled() => return Err(Error::NotFound),
                Failure::Final(error) => return Err(error),
                Failure::Replica(error) => error,
            };
            let retries =
                retries.get_or_insert(Retries { since: Instant::now(), failures: 0, cause: None });
            // A long poll that has waited at a leader gets the whole timeout to find the next.
            if attempt_began.elapsed() > ROUTE_TIMEOUT {
                retries.since = Instant::now();
            }
            node = self.next_to_try(log, retries, error, call.is_idempotent()).await?;
        }
    }

    fn likely_leader(&self, log: &LogHandle) -> Option<NodeId> {
        log.known_leader().or_else(|| {
            let hint = log.leader_hint.load(Relaxed);
            let is_serving = self.network.peers().is(hint, Presence::Serving);
            if is_serving { Some(hint) } else { self.candidates(log).first().copied() }
        })
    }

    /// The live nodes that have a replica, in the order in which they would stand for election.
    pub(crate) fn candidates(&self, log: &LogHandle) -> Vec<NodeId> {
        let intent = match self.catalogue.listing(log.id) {
            Some(listing) => listing.placement.intent(),
            None if log.kind == PoolKind::Catalogue => self.catalogue.intent(),
            None => return Vec::new(),
        };
        let peers = self.network.peers();
        let mut replicas = intent.hosted;
        // A node that has just joined does not know the members yet.
        if replicas.is_empty() {
            replicas.extend(peers.0.keys());
        }
        replicas.sort_by_key(|&id| {
            let node = node_of(id);
            (
                !peers.is(node, Presence::Serving),
                !intent.voters.contains(&id),
                Some(node) != intent.leader,
                node,
            )
        });
        replicas.into_iter().map(node_of).filter(|&node| peers.is_live(node)).collect()
    }

    async fn next_to_try(
        &self,
        log: &LogHandle,
        retries: &mut Retries,
        error: ReplicaError,
        is_idempotent: bool,
    ) -> Result<Option<NodeId>, Error> {
        let mut redirect = None;
        match error {
            ReplicaError::NotLeader { leader } => redirect = leader,
            ReplicaError::Interrupted | ReplicaError::Failed(_) if !is_idempotent => {
                return Err(error.into());
            }
            ReplicaError::Stopped(_) | ReplicaError::Failed(_) if self.is_only_replica(log) => {
                return Err(error.into());
            }
            ReplicaError::Stopped(_) | ReplicaError::Failed(_) => retries.cause = Some(error),
            ReplicaError::Interrupted => {}
        }
        if !self.has_quorum.load(Relaxed) && retries.since.elapsed() > NO_QUORUM_TIMEOUT {
            return Err(Error::unavailable("this node cannot reach a majority of the cluster"));
        }
        if retries.since.elapsed() > ROUTE_TIMEOUT {
            let leaderless = || {
                Error::unavailable("the log has no leader: most of its replicas are out of reach")
            };
            return Err(retries.cause.take().map_or_else(leaderless, Error::from));
        }
        retries.failures += 1;
        if retries.failures > 2 {
            tokio::time::sleep((FIRST_PAUSE * (retries.failures - 2)).min(MAX_PAUSE)).await;
        }
        // With no leader named, the replicas are asked in turn. The one asked holds an election.
        let candidates = self.candidates(log);
        let in_turn = candidates.get((retries.failures as usize - 1) / 2 % candidates.len().max(1));
        Ok(redirect.filter(|&node| self.network.peers().is_live(node)).or(in_turn.copied()))
    }

    async fn attempt<C: Call>(
        self: &Arc<Self>,
        node: NodeId,
        log: &Arc<LogHandle>,
        call: C,
    ) -> Attempt<C::Output> {
        if node == self.node_id() {
            return call.run(self, log).await;
        }
        let _permit = match call.counts_against_budget() {
            true => Some(self.budgets.of_calls(log.kind).acquire(call.encoded_len()).await),
            false => None,
        };
        let line = self.network.line(node).ok_or(Failure::NOT_LEADER)?;
        self.send(&line, log, C::NUMBER, &call).await
    }

    /// Asks another node, once.
    pub(crate) async fn ask_peer<M: Method>(
        self: &Arc<Self>,
        node: NodeId,
        method: M,
    ) -> Attempt<M::Output> {
        let _permit =
            self.budgets.of_calls(PoolKind::Catalogue).acquire(method.encoded_len()).await;
        let line = self.network.line(node).ok_or(Failure::NOT_LEADER)?;
        self.send(&line, &self.registry.catalogue, M::NUMBER, &method).await
    }

    /// Asks every other member at once, while `here` works out this node's answer. A node that does
    /// not answer is named, and fails nothing.
    pub(crate) async fn gather<M: Method>(
        self: &Arc<Self>,
        method: &M,
        here: impl Future<Output = M::Output>,
    ) -> Gathered<M::Output> {
        let members = self.catalogue.members().into_iter().map(|member| member.id);
        let ask = |node| async move {
            let answer = timeout(GATHER_TIMEOUT, self.ask_peer(node, method.clone())).await;
            (node, answer.ok().and_then(Result::ok))
        };
        let others = join_all(members.filter(|&node| node != self.node_id()).map(ask));
        let (mut outcomes, here) = tokio::join!(others, here);
        outcomes.push((self.node_id(), Some(here)));
        outcomes.sort_by_key(|&(node, _)| node);
        let mut gathered = Gathered { answers: Vec::new(), unreached: Vec::new() };
        for (node, answer) in outcomes {
            match answer {
                Some(answer) => gathered.answers.push((node, answer)),
                None => gathered.unreached.push(node),
            }
        }
        gathered
    }

    /// The request is queued on the connection when this returns, so requests keep their order.
    pub(crate) fn send<M: Message, T: Output>(
        self: &Arc<Self>,
        line: &Line,
        log: &Arc<LogHandle>,
        number: u8,
        request: &M,
    ) -> impl Future<Output = Attempt<T>> + use<M, T> {
        let (on_answer, answer) = oneshot::channel();
        let bytes = encode_call(number, log.id, request);
        let (router, log) = (self.clone(), log.clone());
        let on_answer = Box::new(move |answer: Option<_>| {
            let unpack =
                |bytes| T::unpack(bytes, &router, &log).ok_or(ReplicaError::Interrupted.into());
            let _ = on_answer.send(decode_answer(answer.unwrap_or_default()).and_then(unpack));
        });
        let sent = line.call(bytes, on_answer);
        async move {
            let _cancels_if_dropped = sent.ok_or(Failure::NOT_LEADER)?;
            answer.await.map_err(|_| ReplicaError::Interrupted)?
        }
    }
}

/// A closed replica sends the call on to another.
pub(crate) fn read_failure(error: fairtail_tier::Error) -> Failure {
    match error {
        fairtail_tier::Error::Closed => Failure::NOT_LEADER,
        other => Error::unavailable(other).into(),
    }
}

/// For an outcome of another kind than the operation has, which only a faulty peer could send.
pub fn unexpected_outcome() -> Error {
    Error::unavailable("another node's answer cannot be understood")
}

/// For a request of a later version.
pub(crate) fn not_understood() -> Failure {
    Error::unavailable("another node does not understand this request: finish the upgrade").into()
}
