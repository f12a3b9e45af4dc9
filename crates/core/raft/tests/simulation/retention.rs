//! Retention drops what is due and no more, and never takes that back.

use std::sync::Arc;

use fairtail_machine::Retention;
use fairtail_raft::Durability;

use crate::test_machine::Shape;
use crate::witness::Witness;
use crate::world::World;

fn limited(max_bytes: u64) -> Shape {
    Shape { retention: Retention { max_bytes: Some(max_bytes), max_age: None }, ..Shape::default() }
}

#[test]
fn a_new_leader_counts_once_what_is_both_local_and_stored() {
    let mut world = World::new(1, 3, Durability::Fsync, limited(100_000));
    world.local_cache = u64::MAX;
    (0..3).for_each(|n| world.crash(n, false));
    let old = world.elect();
    world.write(old, 140);
    world.settle();
    world.cut_off.insert(old);
    let new = world.elect();
    let held = world.group(new).view().footprint();
    for bytes in [held.local_bytes, held.stored_bytes] {
        assert!((55_000..80_000).contains(&bytes), "a tier holds {bytes}");
    }
    world.write(new, 1);
    assert_eq!(world.settle_and_check().len(), 141);
}

#[test]
fn retention_that_is_shorter_than_an_outage_keeps_its_due_and_uploads_resume() {
    let mut world = World::new(1, 1, Durability::Fsync, limited(20_000));
    world.write(0, 20);
    world.store_faults.lock().percent_failing = 100;
    world.write(0, 300);
    world.run_for(60_000);
    assert_eq!(world.acknowledged(), 320);
    // The limit less a segment holds this many.
    let offsets = world.group(0).view().offsets();
    assert!(offsets.end - offsets.start >= 30);
    let log = world.settle_and_check();
    assert!((30..60).contains(&log.len()), "{} are kept", log.len());
    assert_eq!(world.restored(world.objects.fork().into()).read(0), log);
    world.assert_no_orphan();
}

#[test]
fn the_oldest_offset_can_be_read_at_every_moment_of_retention_and_after_any_crash() {
    let mut world = World::new(1, 1, Durability::Fsync, limited(10_000));
    world.store_faults.lock().percent_crashing = 20;
    let mut start = 0;
    for _ in 0..1000 {
        world.send(0);
        world.run_for(20);
        let (view, tier) = (world.group(0).view(), &world.nodes[0].host.tier);
        assert!(view.offsets().start >= start, "the first offset went back");
        start = view.offsets().start;
        let oldest = world.runtime.block_on(tier.record_at(view, start)).unwrap();
        assert!(oldest.is_some() || view.offsets().is_empty());
        // The read may have come from a cache.
        if world.now.is_multiple_of(200) {
            world.assert_sound(world.objects.clone());
        }
    }
    assert!(start > 500);
}

#[test]
fn a_manifest_that_grows_a_level_keeps_its_start_and_restores_after_every_put() {
    let mut world =
        World::new(1, 1, Durability::Fsync, Shape { segment_bytes: 1, ..limited(3000) });
    let mut witness = Witness::default();
    world.write(0, 20);
    world.settle();
    let start = world.group(0).view().offsets().start;
    assert!(start > 0);
    world.shape.retention = Retention::default();
    world.crash(0, true);

    // Each message is a fragment, and the first node is made when the root has 1,088.
    for _ in 0..107 {
        (0..10).for_each(|_| world.send(0));
        world.run_for(150);
    }
    world.settle();
    let has_node = |world: &World| world.keys().iter().any(|k| k.extension() == Some("level1"));
    assert!(!has_node(&world));
    world.store_faults.lock().copies = Some(Vec::new());
    while !has_node(&world) {
        world.store_faults.lock().copies.as_mut().unwrap().clear();
        world.write(0, 1);
    }
    world.write(0, 1);
    world.crash(0, true);
    world.settle();
    assert_eq!(world.group(0).view().offsets().start, start);
    let copies = world.store_faults.lock().copies.take().unwrap();
    assert!(copies.len() >= 3);
    for copy in copies.into_iter().map(Arc::new) {
        assert_eq!(witness.restore_from(&world, copy).start, start);
    }
}
