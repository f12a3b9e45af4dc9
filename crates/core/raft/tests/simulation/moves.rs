//! Replicas that move between nodes, with the world in the catalogue's place.

use fairtail_raft::{Durability, Input, node_of};

use crate::test_machine::{Shape, TestMachine};
use crate::witness::Witness;
use crate::world::{LOG, Slow, World};

impl World {
    pub(crate) fn hosts(&self) -> Vec<usize> {
        self.assignment.hosted.iter().map(|&id| node_of(id) as usize - 1).collect()
    }

    /// Each node hears of it at another moment.
    fn announce(&mut self) {
        for n in self.hosts() {
            let slow = &mut self.nodes[n].slow;
            let earlier = slow
                .iter()
                .filter(|(_, s)| matches!(s, Slow::Assignment(_)))
                .map(|(at, _)| *at)
                .max();
            let at = (self.now + self.rng.u64(..600)).max(earlier.unwrap_or(0));
            slow.push((at, Slow::Assignment(self.assignment.clone())));
        }
    }

    pub(crate) fn place(&mut self, nodes: &[usize]) {
        let assignment = &mut self.assignment;
        (assignment.version, assignment.is_moving) = (assignment.version + 1, true);
        assignment.leader = Some(nodes[0] as u64 + 1);
        assignment.voters.retain(|&id| nodes.contains(&(node_of(id) as usize - 1)));
        let added: Vec<_> = nodes.iter().copied().filter(|n| !self.hosts().contains(n)).collect();
        for &n in &added {
            let id = self.assignment.version << 32 | (n as u64 + 1);
            self.assignment.voters.push(id);
            self.assignment.hosted.push(id);
            self.nodes[n].disk.mend();
            self.nodes[n].host.create_replica(LOG, id, &[], TestMachine::FIRST_STATE).unwrap();
        }
        // No replica may be told a part of the placement.
        added.into_iter().for_each(|n| self.open(n));
        self.announce();
    }

    /// The replicas that have left lose their files at once.
    pub(crate) fn settled(&mut self, version: u64) {
        if version == self.assignment.version {
            let before = self.hosts();
            (self.assignment.hosted, self.assignment.is_moving) =
                (self.assignment.voters.clone(), false);
            self.wiped = None;
            for n in before {
                if !self.hosts().contains(&n) {
                    self.crash(n, false);
                    self.nodes[n].host.dir(LOG).remove().unwrap();
                }
            }
            self.announce();
        }
    }

    /// A node loses its disk, and the log is to go on without that replica.
    pub(crate) fn wipe(&mut self, n: usize) {
        (self.wiped, self.nodes[n].disk) = (Some(n), Default::default());
        self.crash(n, false);
        let others: Vec<_> = self.hosts().into_iter().filter(|&other| other != n).collect();
        self.place(&others);
    }

    /// Any nodes but those whose replica is still leaving.
    pub(crate) fn place_anywhere(&mut self) {
        let leaving =
            self.assignment.hosted.iter().filter(|id| !self.assignment.voters.contains(id));
        let leaving: Vec<_> = leaving.map(|&id| node_of(id) as usize - 1).collect();
        let mut nodes: Vec<_> = (0..self.nodes.len()).filter(|n| !leaving.contains(n)).collect();
        self.rng.shuffle(&mut nodes);
        nodes.truncate(self.rng.usize(1..=5));
        self.place(&nodes);
    }
}

fn five_nodes(seed: u64, durability: Durability) -> World {
    let mut world = World::new(seed, 3, durability, Shape::default());
    world.add_node(durability);
    world.add_node(durability);
    world.connect_all();
    world
}

#[test]
fn replicas_move_among_crashes_and_partitions_and_lose_nothing() {
    let (mut acknowledged, mut moves) = (0, 0);
    for seed in 0..crate::seeds(40) {
        println!("seed {seed}");
        let is_synced = seed % 2 == 0;
        let mut world =
            five_nodes(seed, if is_synced { Durability::Fsync } else { Durability::Os });
        for _ in 0..12 {
            world.place_anywhere();
            let steps = world.rng.usize(..120);
            world.chaos_for(steps, is_synced);
        }
        world.settle_and_check();
        assert!(!world.assignment.is_moving, "the move never ended");
        let mut voters = world.group(world.hosts()[0]).members().voters.clone();
        voters.sort_unstable();
        world.assignment.voters.sort_unstable();
        assert_eq!(voters, world.assignment.voters);
        acknowledged += world.acknowledged();
        moves += world.group(world.hosts()[0]).members().version;
    }
    assert!(acknowledged > 2000 && moves > 1000, "only {acknowledged} writes and {moves} changes");
}

#[test]
fn a_leader_that_dies_at_any_step_of_a_move_loses_nothing() {
    // Two learners come, each becomes a voter, two voters go, and the move is settled.
    for (step, bystander) in (0..6).flat_map(|step| (0..5).map(move |n| (step, n))) {
        let mut world = five_nodes(step, Durability::Fsync);
        let mut witness = Witness::default();
        let mut leader = world.elect();
        world.write(leader, 20);
        world.place(&[3, 4, (leader + 1) % 3]);
        while world.group(leader).members().version < step {
            assert!(world.now < 60_000, "the move never came to step {step}");
            world.send(leader);
            world.run_for(5);
            leader = world.leader().unwrap_or(leader);
        }
        // Its next change is proposed, and has reached some of the others.
        world.run_for(5 * bystander as u64);
        world.cut_off = [leader, bystander].into();
        world.crash(leader, true);
        for n in (0..5).cycle().take(30) {
            world.send(n);
            world.run_for(100);
        }
        world.settle_and_check();
        witness.watch(&world);
        assert!(!world.assignment.is_moving, "the move never ended");
    }
}

#[test]
fn a_new_replica_takes_the_tail_and_serves_all_history() {
    let mut world = five_nodes(1, Durability::Fsync);
    let leader = world.elect();
    world.write(leader, 500);
    world.place(&[3, 0, 1, 2]);
    world.run_for(2500);
    assert_eq!(world.leader(), Some(3));
    assert!(world.group(3).view().dir().segments().unwrap().len() <= 2);
    assert_eq!(world.read(3).len(), 500);
}

#[test]
fn a_replica_can_be_added_while_the_store_is_down() {
    let mut world = five_nodes(2, Durability::Fsync);
    world.store_faults.lock().percent_failing = 100;
    let leader = world.elect();
    world.write(leader, 100);
    world.place(&[3, 4]);
    world.run_for(8000);
    assert_eq!((world.hosts(), world.read(4).len()), (vec![3, 4], 100));
}

#[test]
fn a_restore_forgets_the_members_that_the_store_names() {
    let mut world = five_nodes(3, Durability::Fsync);
    let leader = world.elect();
    world.place(&[leader, 3, 4]);
    world.write(leader, 30);
    world.settle_and_check();
    let mut restored = world.restored(world.objects.clone());
    restored.write(0, 1);
    assert_eq!(restored.read(0).len(), 31);
}

#[test]
fn a_stop_hands_over_with_no_write_in_doubt_and_leaves_the_tail_in_the_store() {
    for seed in 0..crate::seeds(100) {
        println!("seed {seed}");
        let mut world = World::new(seed, 3, Durability::Os, Shape::default());
        world.percent_lost = 0;
        let old = world.elect();
        for n in 0..100 {
            if n == 50 {
                world.nodes[old].presence = fairtail_raft::Presence::Stopping;
                world.connect_all();
            }
            world.send(world.leader().unwrap_or(old));
            world.run_for(5);
        }
        world.run_for(100);
        assert_ne!(world.leader().unwrap(), old);
        let is_sure = |outcome: &Result<_, _>| {
            !matches!(outcome, Err(fairtail_machine::ReplicaError::Interrupted))
        };
        assert!(world.outcomes.lock().iter().all(|(_, outcome)| is_sure(outcome)));

        world.give(old, Input::Stop);
        while !world.nodes[old].stop_status.is_done {
            world.run_for(5);
        }
        assert_eq!(world.restored(world.objects.clone()).read(0).len(), world.acknowledged());
    }
}
