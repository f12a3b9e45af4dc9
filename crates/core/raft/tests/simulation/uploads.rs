//! Uploads that fail, end out of order, or outlast their leader.

use std::collections::BTreeSet;

use fairtail_machine::Retention;
use fairtail_raft::Durability;
use fairtail_tier::Operation;

use crate::test_machine::Shape;
use crate::witness::Witness;
use crate::world::{LOG, World};

fn local_segments(world: &World, n: usize) -> usize {
    world.nodes[n].host.dir(LOG).segments().unwrap().len()
}

#[test]
fn a_fragment_that_fails_or_hangs_holds_back_the_manifest_and_eviction_until_it_lands() {
    for hangs in [false, true] {
        let mut world = World::new(1, 1, Durability::Fsync, Shape::default());
        world.write(0, 30);
        world.settle();
        let (before, stored) = (world.keys(), world.group(0).view().manifest().end_index());
        if hangs {
            // The first two requests of a round check the claim.
            world.store_faults.lock().requests_before_stall = Some(2);
        } else {
            let first = world.nodes[0].host.dir(LOG).segments().unwrap()[0];
            world.store_faults.lock().forbidden = Some(format!("/{first:020}-"));
        }
        (0..50).for_each(|_| world.send(0));
        world.run_for(10_000);
        assert!(world.keys().difference(&before).count() >= 2, "no later fragment passed it");
        assert_eq!(world.group(0).view().manifest().end_index(), stored);
        assert!(local_segments(&world, 0) >= 5);
        assert_eq!((world.acknowledged(), world.read(0).len()), (80, 80));
        assert_eq!(world.restored(world.objects.fork().into()).read(0).len(), 30);

        world.settle_and_check();
        assert!(local_segments(&world, 0) <= 1, "the disk is over its budget");
        assert_eq!(world.restored(world.objects.fork().into()).read(0).len(), 80);
    }
}

/// The old leader may be about to put a fragment or a snapshot, or to delete. By the time it
/// does, the new one has replaced and collected all that it knew of, and its clock is a day ahead.
#[test]
fn a_leader_that_is_deposed_during_any_request_harms_nothing_when_it_goes_on() {
    let retention = Retention { max_bytes: Some(20_000), max_age: None };
    let mut stalled = BTreeSet::new();
    for request in 0..24 {
        let mut world =
            World::new(1, 3, Durability::Fsync, Shape { retention, ..Shape::default() });
        let mut witness = Witness::default();
        let first = world.elect();
        world.write(first, 60);
        // A leader that follows another also looks for orphans.
        world.crash(first, false);
        world.store_faults.lock().requests_before_stall = Some(request);
        let old = world.elect();
        world.write(old, 60);
        let (operation, key) = world.store_faults.lock().stalled.take().unwrap();
        stalled.insert((operation, key.extension().unwrap_or_default().to_owned()));

        (world.cut_off, world.nodes[old].is_paused) = ([old].into(), true);
        let new = world.elect();
        world.write(new, 100);
        witness.check_objects(&world);
        witness.restore(&world);
        let (kept, manifest) = (local_segments(&world, old), world.group(old).view().manifest());
        (world.nodes[old].skew, world.nodes[old].is_paused) = (86_400_000, false);
        world.store_faults.lock().clear();
        world.run_for(2000);
        assert!(world.group(old).view().manifest() == manifest, "it took its edit for committed");
        assert_eq!(local_segments(&world, old), kept);
        witness.check_objects(&world);
        witness.restore(&world);
        let log = world.settle_and_check();
        assert_eq!(world.restored(world.objects.fork().into()).read(0), log);
    }
    for operation in [Operation::Put, Operation::Delete] {
        for kind in ["fragment", "snapshot"] {
            assert!(stalled.contains(&(operation, kind.into())), "only {stalled:?} stalled");
        }
    }
}
