//! Takes a call to the node that leads its log, in one hop.
//!
//! It tries again only what surely had no effect, or has the same effect twice. After a few
//! seconds with no leader it gives up, with an error that clients retry.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fairtail_raft::{Error as LogError, NodeId, Presence};
use fairtail_rpc::Line;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;

use crate::call::{Attempt, Call, Failure, NOT_HERE, Output, decode_answer, encode_call};
use crate::registry::{Kind, Log};
use crate::{Broker, Error};

/// Long enough to take a silent leader for dead and elect another.
const ROUTE_TIMEOUT: Duration = Duration::from_secs(3);
const NO_QUORUM_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(50);
const TRANSIT_BYTES: usize = 128 << 20;
const MIN_CALL_BYTES: usize = 512;

/// The bytes on their way to leaders, for each kind of log. These are apart from the drivers'
/// budgets, or two nodes could each fill theirs with calls that wait for the other's.
#[derive(Default)]
pub(crate) struct Transit {
    calls: [Budget; 3],
    /// A writer keeps these while it makes the call that finds its leader.
    pub stream_writes: Budget,
}

pub(crate) struct Budget(Arc<Semaphore>);

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(TRANSIT_BYTES)))
    }
}

impl Budget {
    pub(crate) async fn admit(&self, bytes: usize) -> OwnedSemaphorePermit {
        let bytes = bytes.clamp(MIN_CALL_BYTES, TRANSIT_BYTES) as u32;
        self.0.clone().acquire_many_owned(bytes).await.expect("the semaphore is never closed")
    }
}

/// The failures of one call so far.
struct Search {
    since: Instant,
    failures: u32,
    cause: Option<LogError>,
}

impl Broker {
    pub(crate) async fn call<C: Call>(
        self: &Arc<Self>,
        log: &Arc<Log>,
        call: C,
    ) -> Result<C::Output, Error> {
        if call.is_fenced_off() {
            self.refuse_if_fenced()?;
        }
        let (began, mut search) = (Instant::now(), None::<Search>);
        let mut node = self.usual_leader(log);
        loop {
            let attempt_began = if search.is_some() { Instant::now() } else { began };
            let waited = (attempt_began - began).as_millis() as u64;
            let failure = match node.filter(|_| self.may_serve(log)) {
                None => NOT_HERE,
                Some(node) => match self.attempt(node, log, call.after(waited)).await {
                    Ok(output) => {
                        log.hint.store(node, Relaxed);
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
            let search =
                search.get_or_insert(Search { since: Instant::now(), failures: 0, cause: None });
            // A long poll that waited at a leader starts its search afresh.
            if attempt_began.elapsed() > ROUTE_TIMEOUT {
                search.since = Instant::now();
            }
            node = self.next_to_try(log, search, error, call.is_repeatable()).await?;
        }
    }

    pub(crate) fn may_serve(&self, log: &Log) -> bool {
        log.kind == Kind::Catalogue || self.is_in_majority.load(Relaxed)
    }

    fn usual_leader(&self, log: &Log) -> Option<NodeId> {
        log.known_leader().or_else(|| {
            let (hint, peers) = (log.hint.load(Relaxed), self.network.peers());
            Some(hint)
                .filter(|&hint| peers.is(hint, Presence::Serving))
                .or(self.candidates(log).first().copied())
        })
    }

    /// The live nodes that have a replica, in the order in which they would stand for election.
    pub(crate) fn candidates(&self, log: &Log) -> Vec<NodeId> {
        let intent = match self.catalogue.listing(log.id) {
            Some(listing) => listing.placement.intent(),
            None if log.kind == Kind::Catalogue => self.catalogue.intent(),
            None => return Vec::new(),
        };
        let (peers, mut replicas) = (self.network.peers(), intent.hosted);
        // A node that has just joined does not know the members yet.
        if replicas.is_empty() {
            replicas.extend(peers.0.keys());
        }
        replicas.sort_by_key(|&id| {
            let node = fairtail_raft::node_of(id);
            (
                !peers.is(node, Presence::Serving),
                !intent.voters.contains(&id),
                Some(node) != intent.leader,
                node,
            )
        });
        replicas
            .into_iter()
            .map(fairtail_raft::node_of)
            .filter(|&node| peers.is_live(node))
            .collect()
    }

    async fn next_to_try(
        &self,
        log: &Log,
        search: &mut Search,
        error: LogError,
        is_repeatable: bool,
    ) -> Result<Option<NodeId>, Error> {
        let mut redirect = None;
        match error {
            LogError::NotLeader { leader } => redirect = leader,
            LogError::Interrupted | LogError::Failed(_) if !is_repeatable => {
                return Err(error.into());
            }
            LogError::Stopped(_) | LogError::Failed(_) if self.is_only_replica(log) => {
                return Err(error.into());
            }
            LogError::Stopped(_) | LogError::Failed(_) => search.cause = Some(error),
            LogError::Interrupted => {}
        }
        if !self.is_in_majority.load(Relaxed) && search.since.elapsed() > NO_QUORUM_TIMEOUT {
            return Err(Error::Unavailable(
                "this node cannot reach a majority of the cluster".into(),
            ));
        }
        if search.since.elapsed() > ROUTE_TIMEOUT {
            let leaderless = || {
                Error::Unavailable(
                    "the log has no leader: most of its replicas are out of reach".into(),
                )
            };
            return Err(search.cause.take().map_or_else(leaderless, Error::from));
        }
        search.failures += 1;
        if search.failures > 2 {
            tokio::time::sleep((FIRST_PAUSE * (search.failures - 2)).min(MAX_PAUSE)).await;
        }
        // With no leader named, the replicas are asked in turn. The one asked holds an election.
        let candidates = self.candidates(log);
        let in_turn = candidates.get((search.failures as usize - 1) / 2 % candidates.len().max(1));
        Ok(redirect.filter(|&node| self.network.peers().is_live(node)).or(in_turn.copied()))
    }

    pub(crate) fn is_only_replica(&self, log: &Log) -> bool {
        match self.catalogue.listing(log.id) {
            Some(listing) => listing.placement.replicas.iter().all(|r| r.node() == self.host.node),
            None => self.catalogue.members().len() == 1,
        }
    }

    pub(crate) async fn attempt<C: Call>(
        self: &Arc<Self>,
        node: NodeId,
        log: &Arc<Log>,
        call: C,
    ) -> Attempt<C::Output> {
        if node == self.host.node {
            return call.run(self, log).await;
        }
        let budget = &self.transit.calls[log.kind as usize];
        let _room = if C::TAKES_ROOM { Some(budget.admit(call.encoded_len()).await) } else { None };
        let line = self.network.line(node).ok_or(NOT_HERE)?;
        self.send(&line, log, &call).await
    }

    /// The call has its place in line when this returns.
    pub(crate) fn send<C: Call>(
        self: &Arc<Self>,
        line: &Line,
        log: &Arc<Log>,
        call: &C,
    ) -> impl Future<Output = Attempt<C::Output>> + use<C> {
        let (on_answer, answer) = oneshot::channel();
        let (bytes, broker, log) = (encode_call(log.id, call), self.clone(), log.clone());
        let on_answer = Box::new(move |answer: Option<_>| {
            let unpack =
                |bytes| C::Output::unpack(bytes, &broker, &log).ok_or(LogError::Interrupted.into());
            let _ = on_answer.send(decode_answer(answer.unwrap_or_default()).and_then(unpack));
        });
        let sent = line.call(bytes, on_answer);
        async move {
            let _cancels_if_dropped = sent.ok_or(NOT_HERE)?;
            answer.await.map_err(|_| LogError::Interrupted)?
        }
    }
}
