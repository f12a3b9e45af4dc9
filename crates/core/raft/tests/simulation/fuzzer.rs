//! Every kind of fault at once. A seed draws the cluster, which faults it meets, and when.

use std::hash::{Hash, Hasher};
use std::panic::catch_unwind;

use fairtail_log::Millis;
use fairtail_machine::Retention;
use fairtail_raft::{DriverLimits, Durability, Input, Presence};

use crate::archiving::shapes;
use crate::test_machine::Shape;
use crate::witness::Witness;
use crate::world::{LOG, World};

const STEPS: usize = 400;

#[derive(Debug, Clone, Copy)]
enum Trouble {
    Crash,
    CrashAll,
    /// Between two changes to its disk.
    CrashMidway,
    PowerCut,
    CleanStop,
    Pause,
    Isolate,
    Halve,
    BlockOneWay,
    ClockJump,
    FailedSync,
    FullDisk,
    HungDisk,
    Wipe,
    Move,
    StoreOutage,
}

const TROUBLES: [Trouble; 16] = {
    use Trouble::*;
    [
        Crash,
        CrashAll,
        CrashMidway,
        PowerCut,
        CleanStop,
        Pause,
        Isolate,
        Halve,
        BlockOneWay,
        ClockJump,
        FailedSync,
        FullDisk,
        HungDisk,
        Wipe,
        Move,
        StoreOutage,
    ]
};

struct Fuzzer {
    world: World,
    witness: Witness,
    /// Only some, so that each gets the chance to be frequent.
    troubles: Vec<Trouble>,
    percent_troubled: u8,
    percent_failing: u8,
    is_synced: bool,
    replicas: usize,
    diary: Vec<String>,
}

impl Drop for Fuzzer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}\n{}", self.diary.join("\n"), self.world.describe());
        }
    }
}

impl Fuzzer {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let replicas = rng.choice([1, 3, 3, 3, 5]).unwrap();
        let durability = rng.choice([Durability::Fsync, Durability::Os]).unwrap();
        let aging = Retention { max_age: Some(4000), max_bytes: None };
        let aging = Shape { retention: aging, ..Shape::default() };
        let queue = Shape { is_queue: true, ..Shape::default() };
        let shape = rng.choice([&shapes()[..], &[aging, queue]].concat()).unwrap();
        let mut world = World::new(rng.u64(..), replicas as u64, durability, shape);
        (0..rng.usize(..3)).for_each(|_| _ = world.add_node(durability));
        world.connect_all();
        world.greatest_skew = rng.choice([0, 1000, 3_600_000]).unwrap();
        world.upload_interval = rng.choice([200, 1000]).unwrap();
        world.local_cache = rng.choice([0, 0, 200_000]).unwrap();
        world.limits = draw_limits(&mut rng);
        (0..world.nodes.len()).for_each(|n| world.crash(n, false));

        let mut percent = || rng.choice([0, 0, 2, 10]).unwrap();
        (world.percent_lost, world.percent_repeated) = (percent(), percent());
        world.percent_late = percent();
        let percent_failing = percent();
        let mut store_faults = world.store_faults.lock();
        (store_faults.percent_slow, store_faults.percent_crashing) = (2 * percent(), percent());
        store_faults.percent_failing = percent_failing;
        drop(store_faults);
        let troubles: Vec<_> = TROUBLES.into_iter().filter(|_| rng.bool()).collect();
        let (percent_troubled, is_synced) = (rng.u8(2..12), durability == Durability::Fsync);
        let witness = Witness::default();
        let diary = vec![format!("{replicas} replicas, {durability:?}, {shape:?}")];
        Self {
            world,
            witness,
            troubles,
            percent_troubled,
            percent_failing,
            is_synced,
            replicas,
            diary,
        }
    }

    /// Returns a digest of all that happened.
    fn run(mut self) -> u64 {
        for _ in 0..STEPS {
            self.step();
        }
        self.check_recovery();
        let world = &mut self.world;
        format!("{:?}", world.outcomes.lock()).hash(&mut world.trace);
        world.store_faults.lock().trace.finish().hash(&mut world.trace);
        world.trace.finish()
    }

    fn step(&mut self) {
        let world = &mut self.world;
        let anyone = world.rng.usize(..world.nodes.len());
        let leader = world.leader().unwrap_or(anyone);
        if world.rng.u8(..100) < self.percent_troubled {
            let victim = if world.rng.bool() { leader } else { anyone };
            if let Some(&trouble) = world.rng.choice(&self.troubles) {
                self.cause(trouble, victim);
            }
        } else {
            match world.rng.u8(..100) {
                0..=3 => self.heal(),
                4..=7 => self.run_for(1000),
                8 => _ = self.witness.restore(world),
                9..=18 => self.witness.read_somewhere(world),
                19..=29 => world.look(anyone),
                30..=39 => world.send(anyone),
                40..=44 => (0..8).for_each(|_| world.send(leader)),
                _ => world.send(leader),
            }
        }
        let time = self.world.rng.u64(..25);
        self.run_for(time);
    }

    fn run_for(&mut self, time: Millis) {
        let until = self.world.now + time;
        while self.world.now < until {
            let requests = self.world.store_faults.lock().trace.finish();
            self.world.run_for((until - self.world.now).min(50));
            self.witness.watch(&self.world);
            if requests != self.world.store_faults.lock().trace.finish() {
                self.witness.check_objects(&self.world);
            }
            for n in 0..self.world.nodes.len() {
                if self.world.nodes[n].disk.is_dead() {
                    self.crash(n);
                }
            }
        }
    }

    /// Under `fsync`, any crash may be a power cut.
    fn crash(&mut self, n: usize) {
        let loses_power = self.is_synced && self.world.rng.bool();
        self.world.crash(n, loses_power);
    }

    /// Whether the others are a majority without this node's replica, for all that it knew.
    fn can_spare(&self, n: usize) -> bool {
        let hosts = self.world.hosts();
        !self.world.assignment.is_moving && hosts.len() >= 3 && hosts.contains(&n)
    }

    fn cause(&mut self, trouble: Trouble, n: usize) {
        self.diary.push(format!("{}: {trouble:?} at node {n}", self.world.now));
        let can_spare = self.can_spare(n);
        let world = &mut self.world;
        let nodes = world.nodes.len();
        let (other, amount) = (world.rng.usize(..nodes), world.rng.usize(..3000));
        match trouble {
            Trouble::Crash => self.crash(n),
            Trouble::CrashAll => (0..nodes).for_each(|n| self.crash(n)),
            Trouble::CrashMidway => world.nodes[n].disk.die_after(amount % 30),
            Trouble::PowerCut if self.is_synced => world.crash(n, true),
            Trouble::PowerCut if can_spare => self.cut_power_without_fsync(n),
            Trouble::CleanStop => {
                world.nodes[n].presence = Presence::Stopping;
                world.connect_all();
                self.run_for(amount as u64 % 300);
                self.world.give(n, Input::Stop);
                self.run_for(amount as u64 / 2);
                self.crash(n);
            }
            Trouble::Pause => world.nodes[n].is_paused = true,
            Trouble::Isolate => world.cut_off = [n].into(),
            Trouble::Halve => {
                let sides: Vec<_> = (0..nodes).map(|_| world.rng.bool()).collect();
                let ways = (0..nodes).flat_map(|from| (0..nodes).map(move |to| (from, to)));
                world.blocked = ways.filter(|&(from, to)| sides[from] != sides[to]).collect();
            }
            Trouble::BlockOneWay => world.blocked.extend([[(n, other), (other, n)][amount % 2]]),
            // A node's clock goes back only at a start.
            Trouble::ClockJump => world.nodes[n].skew += 10 * amount as u64,
            Trouble::FailedSync => world.nodes[n].disk.fail_next_sync(),
            Trouble::FullDisk => {
                world.nodes[n].disk.memory.run_out_of_space_after(amount as u64 % 20)
            }
            Trouble::HungDisk => world.hung = Some(n),
            Trouble::Wipe if can_spare => world.wipe(n),
            Trouble::Move if world.wiped.is_none() => world.place_anywhere(),
            Trouble::StoreOutage => world.store_faults.lock().percent_failing = 100,
            Trouble::PowerCut | Trouble::Wipe | Trouble::Move => {}
        }
    }

    /// Such a power cut loses nothing only if the others can elect a leader in time.
    fn cut_power_without_fsync(&mut self, n: usize) {
        let world = &mut self.world;
        let lossy =
            (world.percent_lost, world.percent_late, world.store_faults.lock().percent_crashing);
        (world.percent_lost, world.percent_late, world.store_faults.lock().percent_crashing) =
            (0, 0, 0);
        self.heal();
        // A replica that has stopped, and not yet said so, would leave no such majority.
        let runs = |&n: &usize| self.world.nodes[n].driver.group(LOG).is_some();
        if self.can_spare(n) && self.world.hosts().iter().all(runs) {
            self.world.crash(n, true);
            self.world.store_faults.lock().clear();
            self.run_for(6000);
        }
        let world = &mut self.world;
        (world.percent_lost, world.percent_late, world.store_faults.lock().percent_crashing) =
            lossy;
    }

    /// Ends the lasting faults, and does for stopped replicas what their nodes would.
    fn heal(&mut self) {
        self.diary.push(format!("{}: healed", self.world.now));
        let world = &mut self.world;
        (world.cut_off, world.blocked, world.hung) = Default::default();
        world.store_faults.lock().percent_failing = self.percent_failing;
        for n in 0..self.world.nodes.len() {
            if self.world.nodes[n].disk.is_dead() {
                self.crash(n);
            }
            let node = &mut self.world.nodes[n];
            node.is_paused = false;
            node.disk.mend();
            match node.stopped.take() {
                Some(true) => self.world.open(n),
                Some(false) if !self.world.nodes[n].disk.has_failed() => {
                    panic!("the replica on node {n} stopped on a sound disk")
                }
                Some(false) if self.can_spare(n) => self.world.wipe(n),
                Some(false) => self.crash(n),
                None => {}
            }
        }
        let world = &mut self.world;
        if !world.assignment.is_moving && world.hosts().len() < self.replicas {
            world.place(&(0..self.replicas).collect::<Vec<_>>());
        }
    }

    fn check_recovery(&mut self) {
        (self.percent_failing, self.replicas) = (0, 0);
        self.world.store_faults.lock().clear();
        // A replica says that it has stopped only once its last job has ended.
        for _ in 0..2 {
            self.heal();
            self.run_for(300);
        }
        self.world.settle();
        assert!(!self.world.assignment.is_moving, "a move never ended");
        self.assert_takes_a_write();

        // What a put left that landed late is found by the next leader.
        self.world.local_cache = 0;
        self.world.hosts().into_iter().for_each(|n| self.crash(n));
        self.assert_takes_a_write();
        let log = self.world.settle_and_check();
        self.witness.watch(&self.world);
        log.iter().for_each(|(&offset, &message)| self.witness.assert_holds(offset, message));
        self.world.assert_no_orphan();
        assert_eq!(self.witness.restore(&self.world).end, self.witness.end());
        for n in self.world.hosts() {
            let segments = self.world.nodes[n].host.dir(LOG).segments().unwrap();
            assert!(segments.len() <= 1, "node {n} keeps {segments:?}");
        }
    }

    fn assert_takes_a_write(&mut self) {
        let before = self.world.acknowledged();
        for _ in 0..20 {
            let leader = self.world.elect();
            self.world.send(leader);
            self.run_for(200);
            if self.world.acknowledged() > before {
                return;
            }
        }
        panic!("no write is acknowledged");
    }
}

/// Each is either the usual one, or low enough for these small logs to reach.
fn draw_limits(rng: &mut fastrand::Rng) -> DriverLimits {
    let usual = DriverLimits::default();
    let mut either = |low, usual| if rng.bool() { low } else { usual };
    DriverLimits {
        unwritten_bytes_per_log: either(1500, usual.unwritten_bytes_per_log),
        early_write_bytes: either(1, usual.early_write_bytes),
        cached_bytes_per_log: either(500, usual.cached_bytes_per_log),
        command_bytes_per_turn: either(1, usual.command_bytes_per_turn),
        ..usual
    }
}

fn survive(seeds: impl Iterator<Item = u64>) {
    let fails = |&seed: &u64| match catch_unwind(|| Fuzzer::new(seed).run()) {
        Ok(digest) => {
            println!("seed {seed}: {digest:016x}");
            false
        }
        Err(_) => {
            let test = "cargo test -p fairtail-raft --test simulation any_mix";
            println!("seed {seed} failed. To replay it: FAIRTAIL_SEED={seed} {test}");
            true
        }
    };
    let failed: Vec<_> = seeds.filter(fails).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

#[test]
fn any_mix_of_faults_breaks_no_invariant() {
    match std::env::var("FAIRTAIL_SEED") {
        Ok(seeds) => survive(seeds.split(',').map(|seed| seed.parse().unwrap())),
        Err(_) => survive(0..crate::seeds(200)),
    }
}

#[test]
fn seeds_that_once_failed_do_not() {
    survive([43, 74, 85, 133, 199, 525, 768, 839, 1175, 1892, 2537, 8387, 8752].into_iter());
}

#[test]
fn a_seed_replays_exactly() {
    let digests = || [0, 1, 2, 3, 4, 5].map(|seed| Fuzzer::new(seed).run());
    let first = digests();
    assert_eq!(digests(), first);
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
}
