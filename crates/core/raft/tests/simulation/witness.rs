//! What must hold at every moment, whatever the faults.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Buf;
use fairtail_machine::ReplicaError as Error;
use fairtail_raft::NodeId;
use fairtail_tier::Manifest;
use futures_util::TryStreamExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use crate::test_machine::{Event, READ};
use crate::world::{LOG, World};

#[derive(Default)]
pub(crate) struct Witness {
    /// By offset, the message that was first applied there, and the state that it led to.
    log: Vec<(u64, u64)>,
    stored: BTreeSet<u64>,
    refused: BTreeSet<u64>,
    outcomes_seen: usize,
    leaders: BTreeMap<u64, NodeId>,
    /// By version, with the first offset that each keeps.
    manifests: BTreeMap<u64, (Arc<Manifest>, u64)>,
    /// The tag and the checksum of every object that there has been.
    objects: BTreeMap<Path, (Option<String>, u32)>,
    restorable_end: u64,
}

impl Witness {
    pub(crate) fn watch(&mut self, world: &World) {
        self.check_events(world);
        self.check_outcomes(world);
        self.check_manifests(world);
    }

    pub(crate) fn end(&self) -> u64 {
        self.log.len() as u64
    }

    fn check_events(&mut self, world: &World) {
        for event in world.journal.lock().drain(..) {
            match event {
                Event::Applied { offset, message, state } if offset < self.end() => {
                    let first = self.log[offset as usize];
                    assert_eq!((message, state), first, "offset {offset} has two histories");
                }
                Event::Applied { offset, message, state } => {
                    assert_eq!(offset, self.end(), "an offset was skipped");
                    assert!(self.stored.insert(message), "message {message} is stored twice");
                    assert!(!self.refused.contains(&message), "refused {message} is stored");
                    self.log.push((message, state));
                }
                Event::Served { term, node } => {
                    let first = *self.leaders.entry(term).or_insert(node);
                    assert_eq!(node, first, "term {term} has two leaders");
                }
            }
        }
    }

    fn check_outcomes(&mut self, world: &World) {
        let outcomes = world.outcomes.lock();
        for (message, outcome) in &outcomes[self.outcomes_seen..] {
            match outcome {
                Ok(end) if *message >= READ => {
                    assert!(*end >= message - READ, "a read missed an acknowledged write");
                }
                Ok(offset) => self.assert_holds(*offset, *message),
                Err(Error::NotLeader { .. } | Error::Stopped(_)) => {
                    assert!(!self.stored.contains(message), "refused {message} is stored");
                    self.refused.insert(*message);
                }
                Err(Error::Interrupted | Error::Failed(_)) => {}
            }
        }
        self.outcomes_seen = outcomes.len();
    }

    fn check_manifests(&mut self, world: &World) {
        for group in world.nodes.iter().filter_map(|node| node.driver.group(LOG)) {
            let (manifest, offsets) = (group.view().manifest(), group.view().offsets());
            assert!(offsets.end <= self.end(), "readers see what is not committed");
            // A blank replica has none yet.
            let version @ 1.. = manifest.version else { continue };
            let (first, _) =
                self.manifests.entry(version).or_insert((manifest.clone(), offsets.start));
            assert!(*first == manifest, "manifest {version} differs between replicas");
            let earlier = self.manifests.range(..version).next_back();
            let earlier_start = earlier.map_or(0, |(_, (_, start))| *start);
            assert!(earlier_start <= offsets.start, "the first offset went back");
        }
    }

    pub(crate) fn assert_holds(&self, offset: u64, message: u64) {
        let first = self.log.get(offset as usize).map(|&(message, _)| message);
        assert_eq!(Some(message), first, "offset {offset} has two messages");
    }

    /// A replica that lags may name an object that is gone, and must then fail. No other may.
    pub(crate) fn read_somewhere(&mut self, world: &mut World) {
        self.watch(world);
        let (n, pick) = (world.rng.usize(..world.nodes.len()), world.rng.u64(..));
        let Some(group) = world.nodes[n].driver.group(LOG) else { return };
        let (view, offsets) = (group.view(), group.view().offsets());
        let offset = match group.machine().needed() {
            Some(needed) => needed.select(pick % needed.len().max(1)),
            None => pick.checked_rem(offsets.end - offsets.start).map(|n| offsets.start + n),
        };
        let Some(offset) = offset else { return };
        let is_newest = self.manifests.range(view.manifest().version + 1..).next().is_none();
        world.store_faults.lock().is_watched = true;
        match world.runtime.block_on(world.nodes[n].host.tier.record_at(view, offset)) {
            Ok(Some(record)) if !record.payload.body(0).unwrap().is_empty() => {
                self.assert_holds(offset, record.payload.body(0).unwrap().get_u64());
            }
            other => assert!(
                !is_newest || offsets.end < self.end(),
                "node {n} cannot read offset {offset}: {:?}",
                other.err()
            ),
        }
        world.store_faults.lock().is_watched = false;
    }

    pub(crate) fn check_objects(&mut self, world: &World) {
        let check = async {
            let listed: Vec<ObjectMeta> = world.objects.list(None).try_collect().await?;
            for ObjectMeta { location, e_tag, .. } in listed {
                let known = self.objects.get(&location);
                if known.is_none_or(|(tag, _)| *tag != e_tag) {
                    let sum = crc32fast::hash(&world.objects.get(&location).await?.bytes().await?);
                    assert!(known.is_none_or(|(_, first)| *first == sum), "{location} changed");
                    self.objects.insert(location, (e_tag, sum));
                }
            }
            object_store::Result::<()>::Ok(())
        };
        world.runtime.block_on(check).unwrap();
    }

    pub(crate) fn restore(&mut self, world: &World) -> Range<u64> {
        self.restore_from(world, Arc::new(world.objects.fork()))
    }

    /// The store alone gives a beginning of the log, and never a shorter one than it did.
    pub(crate) fn restore_from(&mut self, world: &World, copy: Arc<InMemory>) -> Range<u64> {
        self.watch(world);
        world.assert_sound(copy.clone());
        let restored = world.restored(copy);
        restored.read(0).into_iter().for_each(|(at, message)| self.assert_holds(at, message));
        let end = restored.group(0).view().offsets().end;
        assert!((self.restorable_end..=self.end()).contains(&end), "the store ends at {end}");
        self.restorable_end = end;
        if let Some(last) = end.checked_sub(1) {
            let state = restored.group(0).machine().snapshot().get_u64();
            assert_eq!(state, self.log[last as usize].1, "a restore has another state");
        }
        restored.group(0).view().offsets()
    }
}
