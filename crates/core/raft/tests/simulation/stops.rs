use fairtail_raft::{Durability, Input, Presence};

use crate::test_machine::Shape;
use crate::world::{LOG, World};

fn stop(world: &mut World, n: usize) {
    world.nodes[n].presence = Presence::Stopping;
    world.connect_all();
    world.give(n, Input::Stop);
}

#[test]
fn nodes_that_stop_in_any_order_under_load_leave_every_acknowledged_write_in_the_store() {
    for seed in 0..crate::seeds(100) {
        println!("seed {seed}");
        let mut world = World::new(seed, 3, Durability::Fsync, Shape::default());
        world.percent_lost = 0;
        world.elect();
        let spread = world.rng.choice([1, 20, 400]).unwrap();
        let stop_at = [(); 3].map(|()| 20 + world.rng.usize(..spread));
        for step in 0..2000 {
            for (n, &at) in stop_at.iter().enumerate() {
                if at == step {
                    stop(&mut world, n);
                }
                if world.nodes[n].stop_status.is_done {
                    world.cut_off.insert(n);
                }
            }
            if world.cut_off.len() == 3 {
                break;
            }
            world.send(world.leader().unwrap_or(step % 3));
            world.run_for(10);
        }
        assert_eq!(world.cut_off.len(), 3, "a stop did not end");
        for node in &world.nodes {
            assert_eq!(node.stop_status.unstored, []);
        }
        let restored = world.restored(world.objects.clone()).read(0).len();
        assert!(world.acknowledged() > 10 && restored >= world.acknowledged());
    }
}

#[test]
fn a_node_that_has_lost_its_quorum_names_the_log_that_it_cannot_upload() {
    let mut world = World::new(1, 3, Durability::Fsync, Shape::default());
    let leader = world.elect();
    world.write(leader, 1);
    world.cut_off.insert(leader);
    stop(&mut world, leader);
    world.run_for(500);
    assert!(world.nodes[leader].stop_status.is_done);
    assert_eq!(world.nodes[leader].stop_status.unstored, [LOG]);
}

#[test]
fn a_leader_takes_requests_again_as_soon_as_its_stopped_quorum_is_starting() {
    let mut world = World::new(1, 2, Durability::Fsync, Shape::default());
    world.percent_lost = 0;
    let leader = world.elect();
    world.write(leader, 1);
    stop(&mut world, 1 - leader);
    world.run_for(2000);
    assert!(world.nodes[1 - leader].stop_status.is_done);
    // Cut off meanwhile, so that the leader never sees it serving.
    world.cut_off.insert(1 - leader);
    world.crash(1 - leader, false);
    world.nodes[1 - leader].presence = Presence::Starting;
    world.cut_off.clear();
    world.connect_all();
    world.run_for(100);
    world.write(leader, 1);
    assert_eq!(world.acknowledged(), 2);
}

#[test]
fn the_outcome_of_a_task_outlasts_a_time_in_which_the_leader_refuses_requests() {
    let mut world = World::new(1, 2, Durability::Fsync, Shape::default());
    world.percent_lost = 0;
    let leader = world.elect();
    world.write(leader, 1);
    // Its stop cannot end, so the leader goes on refusing.
    world.hung = Some(1 - leader);
    stop(&mut world, 1 - leader);
    world.run_for(300);
    world.give(leader, Input::Event(LOG, ()));
    world.run_for(300);
    assert_eq!(world.group(leader).machine().events, 0);
    world.hung = None;
    world.nodes[1 - leader].presence = Presence::Starting;
    world.connect_all();
    world.run_for(100);
    assert_eq!(world.group(leader).machine().events, 1);
}

#[test]
fn a_replica_that_lags_does_not_report_what_the_others_have_uploaded_as_missing() {
    let mut world = World::new(1, 3, Durability::Fsync, Shape::default());
    world.percent_lost = 0;
    let leader = world.elect();
    world.write(leader, 1);
    world.run_for(300);
    let slow = (leader + 1) % 3;
    world.hung = Some(slow);
    (0..3).for_each(|n| stop(&mut world, n));
    for _ in 0..200 {
        world.run_for(10);
        world.cut_off.extend((0..3).filter(|&n| n != leader && world.nodes[n].stop_status.is_done));
    }
    world.hung = None;
    world.run_for(2000);
    assert!(world.nodes.iter().all(|node| node.stop_status.is_done));
    assert!(world.nodes.iter().all(|node| node.stop_status.unstored.is_empty()));
}

#[test]
fn a_replica_that_opens_after_its_drivers_stop_makes_no_quorum() {
    let mut world = World::new(1, 3, Durability::Fsync, Shape::default());
    world.percent_lost = 0;
    let leader = world.elect();
    world.write(leader, 1);
    let (late, other) = ((leader + 1) % 3, (leader + 2) % 3);
    stop(&mut world, late);
    world.run_for(2000);
    assert!(world.nodes[late].stop_status.is_done);
    world.open(late);
    world.cut_off.insert(other);
    world.connect_all();
    // Its node may exit at any moment, and would leave a write that it confirmed out of the store.
    for _ in 0..200 {
        world.send(leader);
        world.run_for(10);
    }
    assert_eq!(world.acknowledged(), 1);
}
