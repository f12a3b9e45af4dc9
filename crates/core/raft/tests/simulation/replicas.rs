use fairtail_machine::ReplicaError as Error;
use fairtail_raft::Durability;
use fairtail_tier::Cursor;

use crate::test_machine::{READ, Shape};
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
        world.run_for(3000);
        assert!(world.restored(world.objects.fork().into()).read(0).len() <= 30, "it was uploaded");

        let new = world.elect();
        assert_ne!(new, old);
        world.write(new, 100);
        assert_eq!(world.settle_and_check().len(), 130);
        assert!(world.group(old).machine().restores > 1, "it caught up without a snapshot");

        world.crash(old, true);
        assert_eq!(world.settle_and_check().len(), 130);
    }
}

#[test]
fn a_reader_and_writers_that_wait_at_a_replica_outlast_a_snapshot() {
    let mut world = World::new(1, 3, Durability::Fsync, Shape::default());
    world.percent_lost = 0;
    let old = world.elect();
    world.write(old, 30);
    let (tier, view) = (world.nodes[old].host.tier.clone(), world.group(old).view().clone());
    let (mut cursor, mut read) = (Cursor::new(tier, view, 0), Vec::new());
    let mut read_on = |world: &World, count: usize| {
        for _ in 0..count {
            world.runtime.block_on(cursor.fill(1)).unwrap();
            read.push(cursor.take(1)[0].first_offset);
        }
    };
    read_on(&world, 27);
    (0..5).for_each(|_| world.send(old));
    (world.cut_off, world.nodes[old].is_paused) = ([old].into(), true);
    let new = world.elect();
    world.write(new, 100);
    (world.cut_off, world.nodes[old].is_paused) = Default::default();

    assert_eq!(world.settle_and_check().len(), 130);
    assert!(world.group(old).machine().restores > 1, "it caught up without a snapshot");
    read_on(&world, 103);
    assert_eq!(read, (0..130).collect::<Vec<_>>());
    let outcomes = world.outcomes.lock();
    assert_eq!(outcomes.iter().filter(|(m, o)| (31..=35).contains(m) && o.is_err()).count(), 5);
}

#[test]
fn the_smaller_half_confirms_nothing_even_if_it_hears_or_is_heard() {
    for (hears, is_heard) in [(false, false), (true, false), (false, true)] {
        let mut world = World::new(1, 5, Durability::Fsync, Shape::default());
        world.percent_lost = 0;
        let old = world.elect();
        world.write(old, 10);
        let nodes: Vec<_> = (0..5).map(|n| (old + n) % 5).collect();
        let (few, many) = nodes.split_at(2);
        for (&a, &b) in few.iter().flat_map(|a| many.iter().map(move |b| (a, b))) {
            world.blocked.extend((!is_heard).then_some((a, b)));
            world.blocked.extend((!hears).then_some((b, a)));
        }
        let before = world.outcomes.lock().len();
        for &n in few.iter().cycle().take(20) {
            world.send(n);
            world.look(n);
            world.run_for(200);
        }
        world.run_for(4000);
        let refused = world.outcomes.lock()[before..].iter().filter(|(_, o)| o.is_err()).count();
        assert_eq!(refused, 40);
        let new = world.elect();
        assert!(many.contains(&new));
        world.write(new, 10);
        assert_eq!(world.acknowledged(), 20);
        world.settle_and_check();
    }
}

#[test]
fn a_follower_that_is_stopped_or_slow_delays_no_commit() {
    for is_paused in [true, false] {
        let mut world = World::new(1, 3, Durability::Fsync, Shape::default());
        world.percent_lost = 0;
        let leader = world.elect();
        world.write(leader, 1);
        world.hung = Some((leader + 1) % 3);
        world.nodes[(leader + 1) % 3].is_paused = is_paused;
        for sent in 2..100 {
            world.send(leader);
            // There and back, a sync that is under way and its own, each as slow as can be.
            world.run_for(100);
            assert_eq!(world.acknowledged(), sent);
        }
    }
}

#[test]
fn a_read_at_the_leader_sees_all_that_a_follower_has_shown() {
    let mut world = World::new(1, 3, Durability::Fsync, Shape::default());
    world.percent_lost = 0;
    let leader = world.elect();
    world.write(leader, 1);
    // The followers make a quorum while the leader's own sync hangs.
    world.hung = Some(leader);
    world.write(leader, 1);
    assert_eq!(world.read((leader + 1) % 3).len(), 2);
    world.outcomes.lock().clear();
    world.look(leader);
    world.run_for(500);
    world.hung = None;
    world.run_for(500);
    assert!(world.outcomes.lock().contains(&(READ, Ok(2))), "{:?}", world.outcomes.lock());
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
    // These are too large for the journal.
    let shape = Shape { message_bytes: 200_000, segment_bytes: 1 << 30, ..Shape::default() };
    let mut world = World::new(1, 1, Durability::Fsync, shape);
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
    assert!(!world.group(0).is_ready_leader(), "it held an election with nothing to do");
    assert_eq!(world.read(0).len(), 25);
}
