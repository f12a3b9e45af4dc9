use fairtail_cluster::{Durability, Error};

use crate::tape::Shape;
use crate::world::{LOG, World};

#[test]
fn three_replicas_agree_after_a_change_of_leader_and_a_snapshot() {
    for seed in 0..10 {
        let mut world = World::new(seed, 3, Durability::Fsync, Shape::default());
        let old = world.elect();
        world.write(old, 30);
        assert_eq!(world.acknowledged(), 30);

        world.cut_off.insert(old);
        world.write(old, 25);
        assert_eq!(world.acknowledged(), 30, "a minority acknowledged");
        assert_eq!(world.read(old).len(), 30, "a reader saw what is not committed");

        let new = world.elect();
        assert_ne!(new, old);
        world.write(new, 100);
        assert_eq!(world.settle_and_check().len(), 130);
        assert!(world.group(old).machine().restores > 1, "it caught up without a snapshot");

        world.crash(old, true);
        assert_eq!(world.settle_and_check().len(), 130);
    }
}

fn chaos(seed: u64, replicas: u64, durability: Durability, loses_power: bool) -> World {
    let mut world = World::new(seed, replicas, durability, Shape::default());
    world.chaos(loses_power);
    world
}

#[test]
fn crashes_and_partitions_lose_nothing_acknowledged() {
    let modes = [(Durability::Fsync, true), (Durability::Os, false)];
    for (replicas, (durability, loses_power)) in
        [1, 3].into_iter().flat_map(|n| modes.map(|m| (n, m)))
    {
        let mut acknowledged = 0;
        for seed in 0..crate::seeds(25) {
            println!("seed {seed}, {replicas} replicas, {durability:?}");
            let mut world = chaos(seed, replicas, durability, loses_power);
            world.settle_and_check();
            acknowledged += world.acknowledged();
        }
        assert!(acknowledged > 2000, "only {acknowledged} writes were tested");
    }
}

/// This is also the proof that the check above can fail.
#[test]
fn without_fsync_a_power_cut_loses_writes_but_the_log_opens() {
    let lost = (0..10).map(|seed| {
        let mut world = chaos(seed, 1, Durability::Os, true);
        world.run_for(5000);
        world.contradictions(&world.read(0), world.group(0).view().offsets().end)
    });
    assert!(lost.sum::<usize>() > 0);
}

#[test]
fn a_failed_sync_stops_the_log_and_acknowledges_nothing() {
    let mut world = World::new(1, 1, Durability::Fsync, Shape::default());
    world.write(0, 1);
    world.nodes[0].disk.fail_next_sync();
    world.write(0, 3);
    assert!(world.nodes[0].driver.group(LOG).is_none());
    let outcomes = world.outcomes.lock();
    assert_eq!(outcomes.len(), 4);
    assert!(
        outcomes[1..]
            .iter()
            .all(|(_, outcome)| matches!(outcome, Err(Error::Failed(_) | Error::Stopped(_))))
    );
}

#[test]
fn an_idle_log_sets_no_timer_and_does_no_work_even_after_a_restart() {
    let mut world = World::new(1, 1, Durability::Fsync, Shape::default());
    world.write(0, 25);
    world.run_for(5000);
    assert_eq!(world.nodes[0].driver.deadline(), None);
    assert_eq!(world.run_for(60_000), 0);
    assert!(!world.group(0).view().has_unstored());

    world.crash(0, true);
    world.run_for(100);
    assert_eq!(world.nodes[0].driver.deadline(), None);
    assert!(!world.group(0).is_serving(), "it held an election with nothing to do");
    assert_eq!(world.read(0).len(), 25);
}
