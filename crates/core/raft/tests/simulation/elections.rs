use fairtail_raft::{Durability, Input, PeerMessage};

use crate::test_machine::Shape;
use crate::world::{LOG, Slow, World};

fn written(seed: u64, durability: Durability) -> (World, usize) {
    let mut world =
        World::new(seed, 3, durability, Shape { segment_bytes: 1 << 20, ..Shape::default() });
    world.percent_lost = 0;
    let leader = world.elect();
    world.write(leader, 10);
    (world, leader)
}

#[test]
fn an_idle_log_is_silent_also_when_its_leader_dies_and_then_answers_promptly() {
    let (mut world, old) = written(1, Durability::Fsync);
    world.run_for(5000);
    assert!(world.nodes.iter().all(|node| node.driver.deadline().is_none()));
    world.cut_off.insert(old);
    world.connect_all();
    world.run_for(10);
    assert_eq!(world.run_for(60_000), 0);
    assert_eq!(world.leader(), None);

    world.send((old + 1) % 3);
    world.run_for(300);
    assert_eq!(world.acknowledged(), 11);
}

#[test]
fn a_minority_refuses_in_bounded_time() {
    let (mut world, old) = written(2, Durability::Fsync);
    world.cut_off.insert(old);
    let before = world.outcomes.lock().len();
    world.send(old);
    world.look(old);
    world.run_for(4000);
    let outcomes = world.outcomes.lock();
    assert_eq!(outcomes.len(), before + 2);
    assert!(outcomes[before..].iter().all(|(_, outcome)| outcome.is_err()));
}

/// Writes reach the leader and one follower only. That one then loses power, and the leader is cut off.
fn lose_the_only_other_copy(seed: u64) -> (World, usize) {
    let (mut world, leader) = written(seed, Durability::Os);
    world.store_faults.lock().percent_failing = 100;
    world.cut_off = [(leader + 2) % 3].into();
    (0..20).for_each(|_| world.send(leader));
    world.run_for(200);
    assert_eq!(world.acknowledged(), 30);
    world.cut_off = [leader].into();
    world.crash((leader + 1) % 3, true);
    (world, leader)
}

#[test]
fn after_a_power_cut_a_replica_does_not_help_to_elect_one_that_lacks_writes() {
    for seed in 0..20 {
        let (mut world, leader) = lose_the_only_other_copy(seed);
        for _ in 0..10 {
            world.send((leader + 2) % 3);
            world.run_for(250);
            assert_eq!(world.leader(), None);
        }
        assert_eq!(world.settle_and_check().len(), 30);
    }
}

#[test]
fn it_votes_after_all_if_no_majority_can_form_otherwise() {
    let (mut world, leader) = lose_the_only_other_copy(1);
    assert_ne!(world.elect(), leader);

    let (mut world, _) = written(1, Durability::Os);
    (0..3).for_each(|n| world.crash(n, true));
    let (leader, before) = (world.elect(), world.acknowledged());
    world.write(leader, 1);
    assert_eq!(world.acknowledged(), before + 1);
}

#[test]
fn power_cuts_one_at_a_time_lose_nothing_even_without_fsync() {
    for seed in 0..crate::seeds(30) {
        let (mut world, _) = written(seed, Durability::Os);
        for _ in 0..8 {
            let (leader, victim) = (world.elect(), world.rng.usize(..3));
            for _ in 0..world.rng.usize(..30) {
                world.send(leader);
                world.run_for(5);
            }
            world.crash(victim, true);
            world.run_for(2500);
        }
        world.settle_and_check();
    }
}

/// A member that sends nonsense can stop or spoil a log, but must not end the process.
#[test]
fn a_changed_message_is_refused_or_taken_without_a_panic() {
    let mut taken = 0;
    for seed in 0..crate::seeds(60) {
        println!("seed {seed}");
        let mut world =
            World::new(seed, 3, Durability::Fsync, Shape { message_bytes: 8, ..Shape::default() });
        for _ in 0..1500 {
            let n = world.rng.usize(..3);
            world.send(world.leader().unwrap_or(n));
            world.run_for(5);
            let Some((_, Slow::Message(message))) = world.nodes[n].slow.last() else { continue };
            let (to, mut bytes) =
                ((message.node() as usize + 2) % 3, message.clone().encode(LOG).to_vec());
            let at = world.rng.usize(..bytes.len());
            bytes[at] = if world.rng.bool() {
                world.rng.u8(..)
            } else {
                bytes[at] ^ (1 << world.rng.u8(..3))
            };
            if world.rng.u8(..8) == 0
                && let Ok((log, message)) = PeerMessage::decode(bytes.into())
            {
                world.nodes[to].driver.handle(Input::Peer(log, message), world.now);
                taken += 1;
            }
        }
    }
    assert!(taken > 1000, "only {taken} were taken");
}

#[test]
fn sound_replicas_of_an_idle_log_elect_a_leader_before_one_in_doubt_gives_in() {
    for seed in 0..20 {
        let (mut world, _) = written(seed, Durability::Os);
        world.run_for(3000);
        // With its clock for uploads this slow, nothing but the doubt calls for a leader.
        world.upload_interval = 600_000;
        (0..3).for_each(|n| world.crash(n, false));
        let leader = world.elect();
        world.cut_off = [(leader + 2) % 3].into();
        world.write(leader, 20);
        world.run_for(2000);
        world.cut_off = [(leader + 1) % 3, (leader + 2) % 3].into();
        world.crash((leader + 1) % 3, true);
        world.run_for(50);
        assert_eq!(world.settle_and_check().len(), 30);
    }
}

#[test]
fn a_replica_that_kept_what_an_election_lost_stops_and_does_not_fork() {
    let mut stopped = 0;
    for seed in 0..10 {
        let (mut world, old) = lose_the_only_other_copy(seed);
        let new = world.elect();
        let has_lost_writes = world.read(new).len() < 30;
        world.write(new, 40);
        world.cut_off.clear();
        world.run_for(3000);
        assert_eq!(world.nodes[old].driver.group(LOG).is_none(), has_lost_writes);
        stopped += usize::from(has_lost_writes);
    }
    assert!(stopped > 0);
}

#[test]
fn a_leader_whose_disk_hangs_is_replaced() {
    let (mut world, old) = written(1, Durability::Fsync);
    world.hung = Some(old);
    world.send(old);
    world.run_for(7000);
    let new = world.leader().unwrap();
    assert_ne!(new, old);
    world.write(new, 5);
    assert_eq!(world.acknowledged(), 15);
    world.hung = None;
    world.settle_and_check();
}
