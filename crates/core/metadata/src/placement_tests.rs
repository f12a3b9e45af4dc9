//! Runs the placement controller's plans on random clusters until they end.

use std::collections::BTreeMap;

use bytes::Bytes;
use fairtail_raft::{NodeId, Peers, Presence};

use crate::{
    CatalogueEntry, Change, Changed, LoadTracker, LogKind, LogLoads, Member, NewLog, PlacementRef,
    ReplicaCount, State,
};

struct Cluster(State);

impl Cluster {
    fn new(nodes: u64, zones: u64, logs: u64) -> Self {
        let mut cluster = Self(State::restore(&State::first(Bytes::new())).unwrap());
        for n in 1..nodes {
            let zone = if zones > 0 { (n % zones).to_string() } else { String::new() };
            cluster.apply(Change::AddMember(Member {
                address: n.to_string(),
                zone,
                ..Member::default()
            }));
        }
        for n in 0..logs {
            let kind = if n % 3 == 0 { LogKind::Queue } else { LogKind::Stream };
            let entry = CatalogueEntry::new(kind, &n.to_string(), 3, Bytes::new());
            let new = NewLog { entry, limit: u64::MAX, live: (1..=nodes).collect(), leader: 0 };
            cluster.apply(Change::CreateLog(Box::new(new)));
        }
        cluster
    }

    fn apply(&mut self, change: Change) {
        self.0.apply_once(change, 0, &mut Changed::default());
    }

    fn settle(&mut self) {
        let peers =
            Peers(self.0.members().iter().map(|member| (member.id, Presence::Serving)).collect());
        for _ in 0..100 {
            let plan = self.0.plan(&peers);
            if plan.is_empty() {
                return;
            }
            self.apply(Change::MoveReplicas(plan));
            let done = |entry: &std::sync::Arc<CatalogueEntry>| {
                PlacementRef::new(entry.id(), entry.placement.version)
            };
            for done in self.0.live_entries().map(done).collect::<Vec<_>>() {
                self.apply(Change::MoveCompleted(done));
            }
        }
        panic!("the plans never end");
    }

    fn hot_leaders(&self) -> BTreeMap<NodeId, u64> {
        let mut counts = BTreeMap::new();
        for entry in self.0.live_entries().filter(|entry| entry.placement.load > 0) {
            *counts.entry(entry.placement.leader).or_default() += 1;
        }
        counts
    }
}

#[test]
fn rebalancing_ends_with_the_wanted_replicas_and_hot_leaders_apart() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (nodes, zones, logs) = (rng.u64(2..8), rng.u64(0..2) * 3, rng.u64(1..30));
        let mut cluster = Cluster::new(nodes, zones, logs);
        for _ in 0..3 {
            let count = ReplicaCount { log: rng.u64(1..=logs), replicas: rng.u32(1..7) };
            cluster.apply(Change::SetReplicaCount(count));
            let loads = (0..rng.u64(..nodes)).map(|_| (rng.u64(1..=logs), rng.u32(0..4))).collect();
            cluster.apply(Change::SetLoads(LogLoads { loads }));
            cluster.settle();
            for entry in cluster.0.live_entries() {
                let wanted = u64::from(entry.wanted_replicas).min(nodes);
                assert_eq!(entry.placement.nodes().len() as u64, wanted, "seed {seed}");
            }
            let hot = cluster.hot_leaders();
            let is_shared = hot.values().any(|&count| count > 1);
            assert!(!is_shared || hot.len() as u64 == nodes, "seed {seed}: {hot:?} of {nodes}");
        }
    }
}

#[test]
fn a_rate_that_wavers_is_recorded_once_and_a_short_burst_never() {
    let (mut cluster, mut tracker) = (Cluster::new(3, 0, 2), LoadTracker::default());
    let mut rng = fastrand::Rng::with_seed(1);
    let mut recorded = Vec::new();
    for n in 0..1000 {
        let burst = if n % 10 < 2 { 500_000_000 } else { 0 };
        let rates = [(1, rng.u64(8_000_000..14_000_000)), (2, burst)].into();
        if let Some(loads) = tracker.sample(&cluster.0, &rates) {
            recorded.extend(loads.loads.keys().copied());
            cluster.apply(Change::SetLoads(loads));
        }
    }
    assert_eq!(recorded, [1]);
    let quiet = (0..100).find_map(|_| tracker.sample(&cluster.0, &BTreeMap::new()));
    assert_eq!(quiet, Some(LogLoads { loads: [(1, 0)].into() }));
}
