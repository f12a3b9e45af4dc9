//! Proves that the members of a cluster use one object store, and not copies of it.
//!
//! A copy holds the same claim, so a node writes a probe under a random name and asks the others
//! to read it. It does so before it joins, after each start, and when it regains its majority.
//! After a start it uploads nothing until it has the proof.

use std::sync::Arc;
use std::time::Duration;

use fairtail_raft::{NodeId, Peers, Presence};
use fairtail_tier::{Error as StoreError, Store};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use prost::Message;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::call::{Attempt, Call};
use crate::registry::Log;
use crate::{Broker, StartError, random};

/// How long a start waits for the proof. Without it the node serves, and keeps trying.
const START_TIMEOUT: Duration = Duration::from_secs(3);
/// How long all members have to answer, before the answers of some are enough.
const GRACE: Duration = Duration::from_secs(1);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const MAX_RETRY: Duration = Duration::from_secs(2);

/// Asks a member to look for a probe in its store.
#[derive(Clone, Copy, Message)]
pub(crate) struct FindProbe {
    #[prost(fixed64, tag = "1")]
    pub nonce: u64,
}

#[derive(Clone, Copy, Message)]
pub(crate) struct Sighting {
    /// None if the member's own store is down, or not mounted.
    #[prost(bool, optional, tag = "1")]
    pub is_found: Option<bool>,
    /// The member has proven that its store is the cluster's.
    #[prost(bool, tag = "2")]
    pub is_proven: bool,
}

impl Call for FindProbe {
    const NUMBER: u8 = 20;
    type Output = Sighting;

    async fn run(self, broker: &Arc<Broker>, _: &Arc<Log>) -> Attempt<Sighting> {
        let Some(store) = broker.host.tier.store() else { return Ok(Sighting::default()) };
        let found = tokio::try_join!(store.has_probe(self.nonce), store.check_claim());
        let is_found = found.ok().map(|(is_found, ())| is_found);
        Ok(Sighting { is_found, is_proven: store.is_proven() })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Proven,
    Unproven,
    Disproven,
}

/// The answers so far. This node is among those that found its probe.
struct Tally(Vec<(NodeId, Sighting)>);

impl Tally {
    fn nodes(&self, is_found: bool) -> impl Iterator<Item = (NodeId, Sighting)> {
        self.0.iter().copied().filter(move |(_, sighting)| sighting.is_found == Some(is_found))
    }

    /// A majority decides only where the proven members do not. So nodes that restart together on
    /// a copy cannot outvote one that still runs, and a cluster that was stopped can move.
    fn verdict(&self, is_majority: impl Fn(&Peers) -> bool) -> Verdict {
        let has_proven = |is_found| self.nodes(is_found).any(|(_, sighting)| sighting.is_proven);
        let has_majority = |is_found| {
            let nodes = self.nodes(is_found).map(|(node, _)| (node, Presence::Serving));
            is_majority(&Peers(nodes.collect()))
        };
        match (has_proven(true), has_proven(false)) {
            // This node's own earlier proof does not renew itself.
            (true, false) if self.nodes(true).count() > 1 => Verdict::Proven,
            (false, true) => Verdict::Disproven,
            _ if has_majority(true) => Verdict::Proven,
            _ if has_majority(false) => Verdict::Disproven,
            _ => Verdict::Unproven,
        }
    }
}

impl Broker {
    /// Fails if the other members turn out at once to use another store.
    pub(crate) async fn prove_store(self: &Arc<Self>) -> Result<(), StartError> {
        let Some(store) = self.host.tier.store() else { return Ok(()) };
        if self.catalogue.members().len() == 1 {
            store.set_proven(true);
        }
        tokio::spawn(self.clone().keep_proving(store.clone()));
        let _ = timeout(START_TIMEOUT, store.check_proof()).await;
        store.stop_awaiting_proof();
        if self.store_refused.is_cancelled() { Err(StartError::UnsharedStore) } else { Ok(()) }
    }

    /// Returns when the other members have turned out to use another store.
    pub async fn store_refused(&self) -> StartError {
        self.store_refused.cancelled().await;
        StartError::UnsharedStore
    }

    async fn keep_proving(self: Arc<Self>, store: Store) {
        let mut peers = self.network.watch_peers();
        loop {
            if store.is_proven() {
                // While it is cut off, the others may be moved to another store.
                for is_reached in [false, true] {
                    let has_changed =
                        |p: &Arc<Peers>| self.catalogue.reaches_majority(p) == is_reached;
                    if peers.wait_for(has_changed).await.is_err() {
                        return;
                    }
                }
            }
            if self.await_verdict(&store).await == Verdict::Disproven {
                self.store_refused.cancel();
                return store.set_proven(false);
            }
            store.set_proven(true);
        }
    }

    async fn await_verdict(self: &Arc<Self>, store: &Store) -> Verdict {
        let (nonce, mut pause) = (u64::from_le_bytes(random()), FIRST_RETRY);
        loop {
            match self.ask_members(store, nonce).await {
                Ok(tally) if self.is_decided(&tally) => return self.verdict(&tally),
                Ok(_) => {}
                Err(_) => store.stop_awaiting_proof(),
            }
            sleep(pause).await;
            pause = (2 * pause).min(MAX_RETRY);
        }
    }

    /// The members that surely use another store than this node.
    pub(crate) async fn members_on_other_stores(
        self: &Arc<Self>,
        store: &Store,
    ) -> Result<Vec<NodeId>, StoreError> {
        let tally = self.ask_members(store, u64::from_le_bytes(random())).await?;
        Ok(tally.nodes(false).map(|(node, _)| node).collect())
    }

    async fn ask_members(self: &Arc<Self>, store: &Store, nonce: u64) -> Result<Tally, StoreError> {
        store.check_claim().await?;
        store.put_probe(nonce).await?;
        let own = Sighting { is_found: Some(true), is_proven: store.is_proven() };
        let mut tally = Tally(vec![(self.host.node, own)]);
        let ask = |node| async move {
            let asked = self.attempt(node, &self.registry.catalogue, FindProbe { nonce });
            (
                node,
                timeout(ANSWER_TIMEOUT, asked).await.ok().and_then(Result::ok).unwrap_or_default(),
            )
        };
        let members = self.catalogue.members().into_iter().map(|member| member.id);
        let mut answers: FuturesUnordered<_> =
            members.filter(|&node| node != self.host.node).map(ask).collect();
        let mut deadline = Instant::now() + GRACE;
        loop {
            match timeout_at(deadline, answers.next()).await {
                Ok(Some(answer)) => tally.0.push(answer),
                Ok(None) => break,
                Err(_) if self.is_decided(&tally) => break,
                Err(_) => deadline += GRACE,
            }
        }
        drop(answers);
        // One that is left behind is deleted by a later start.
        let _ = store.delete_probe(nonce).await;
        Ok(tally)
    }

    fn is_decided(&self, tally: &Tally) -> bool {
        self.verdict(tally) != Verdict::Unproven
    }

    fn verdict(&self, tally: &Tally) -> Verdict {
        tally.verdict(|peers| self.catalogue.reaches_majority(peers))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of three nodes. `y` has found the probe and `n` has not; a capital is a proven node.
    fn verdict(answers: &str) -> Verdict {
        let sighting = |letter: char| Sighting {
            is_found: (letter != '?').then_some(letter.eq_ignore_ascii_case(&'y')),
            is_proven: letter.is_uppercase(),
        };
        Tally((1..).zip(answers.chars().map(sighting)).collect()).verdict(|peers| peers.0.len() > 1)
    }

    #[test]
    fn proven_members_decide_and_otherwise_a_majority() {
        for answers in ["yY?", "yy?", "yyn", "yYN", "YYN", "Yy?"] {
            assert_eq!(verdict(answers), Verdict::Proven, "{answers}");
        }
        for answers in ["yN?", "yyN", "ynn", "YNN"] {
            assert_eq!(verdict(answers), Verdict::Disproven, "{answers}");
        }
        for answers in ["y??", "yn?", "YN?", "Y??"] {
            assert_eq!(verdict(answers), Verdict::Unproven, "{answers}");
        }
    }
}
