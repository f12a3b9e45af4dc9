//! What must hold once the faults have ended.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Buf;
use fairtail_machine::ReplicaError as Error;
use fairtail_machine::Retention;
use fairtail_tier::Store;
use futures_util::TryStreamExt;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use object_store::path::Path;

use crate::test_machine::READ;
use crate::world::{LOG, World};

impl World {
    pub(crate) fn describe(&self) -> String {
        let mut lines = vec![format!("{}: {:?}", self.now, self.assignment)];
        for (n, node) in self.nodes.iter().enumerate() {
            let Some(group) = node.driver.group(LOG) else { continue };
            let (id, leads, view) = (group.replica(), group.is_ready_leader(), group.view());
            let (offsets, version) = (view.offsets(), view.manifest().version);
            lines.push(format!("node {n}: replica {id}, leads {leads}, offsets {offsets:?}"));
            lines.push(format!("  manifest {version}, {:?}", group.members()));
        }
        lines.extend(self.keys().iter().map(Path::to_string));
        lines.join("\n")
    }

    pub(crate) fn keys(&self) -> BTreeSet<Path> {
        let listing = self.objects.list(Some(&"logs".into())).map_ok(|object| object.location);
        self.runtime.block_on(listing.try_collect()).unwrap()
    }

    pub(crate) fn assert_no_orphan(&self) {
        let named = self.group(self.hosts()[0]).view().manifest().keys(LOG);
        assert_eq!(self.keys(), named.into_iter().collect());
    }

    pub(crate) fn assert_sound(&self, objects: Arc<InMemory>) {
        let verify = async { Store::new(objects).inventory().await?.verify(drop).await };
        let damage = self.runtime.block_on(verify).unwrap();
        assert!(damage.is_empty(), "{damage:?}");
    }

    /// Every message that a node must serve, by offset, from whichever tier has it.
    pub(crate) fn read(&self, n: usize) -> BTreeMap<u64, u64> {
        let (view, tier) = (self.group(n).view(), &self.nodes[n].host.tier);
        let read = |offset| {
            let record = self.runtime.block_on(tier.record_at(view, offset)).unwrap().unwrap();
            (offset, record.payload.body(0).unwrap().get_u64())
        };
        match self.group(n).machine().needed() {
            Some(needed) => needed.iter().map(read).collect(),
            None => view.offsets().map(read).collect(),
        }
    }

    pub(crate) fn acknowledged(&self) -> usize {
        self.outcomes
            .lock()
            .iter()
            .filter(|(message, outcome)| *message < READ && outcome.is_ok())
            .count()
    }

    /// How many outcomes a log that ends at `end` contradicts: acknowledged and past its end or
    /// replaced, or refused and there. A read that missed an acknowledged write counts too.
    pub(crate) fn contradictions(&self, log: &BTreeMap<u64, u64>, end: u64) -> usize {
        let contradicts = |(message, outcome): &&(u64, Result<u64, Error>)| match outcome {
            Ok(seen) if *message >= READ => *seen < message - READ,
            Ok(offset) => *offset >= end || log.get(offset).is_some_and(|found| found != message),
            Err(Error::NotLeader { .. }) => log.values().any(|found| found == message),
            Err(_) => false,
        };
        self.outcomes.lock().iter().filter(contradicts).count()
    }

    /// Heals the network and the store, and waits.
    pub(crate) fn settle(&mut self) {
        (self.cut_off, self.blocked, self.percent_lost) = Default::default();
        (self.percent_repeated, self.percent_late) = (0, 0);
        // Outside this test, a heartbeat is lost only with its connection.
        (0..self.nodes.len()).for_each(|n| self.reconnect(n));
        self.store_faults.lock().clear();
        self.run_for(15_000);
        // Retention by age may have just begun a round.
        assert!((0..100).any(|_| self.run_for(300) == 0), "the log never comes to rest");
    }

    /// Checks that the replicas come to agree with each other and with the clients.
    pub(crate) fn settle_and_check(&mut self) -> BTreeMap<u64, u64> {
        self.settle();
        let hosts = self.hosts();
        let first = self.group(hosts[0]);
        let (log, offsets) = (self.read(hosts[0]), first.view().offsets());
        assert_eq!(self.contradictions(&log, offsets.end), 0);
        assert_eq!(log.values().collect::<BTreeSet<_>>().len(), log.len(), "a message is repeated");
        if self.shape.retention == Retention::default() && !self.shape.is_queue {
            assert_eq!(offsets.start, 0);
        }
        for &n in &hosts[1..] {
            assert_eq!(self.read(n), log);
            assert_eq!(self.group(n).machine().snapshot(), first.machine().snapshot());
            assert!(self.group(n).view().manifest() == first.view().manifest());
            assert_eq!(self.group(n).members(), first.members());
        }
        log
    }
}
