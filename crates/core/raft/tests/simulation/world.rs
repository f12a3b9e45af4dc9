use std::collections::BTreeSet;
use std::hash::DefaultHasher;
use std::sync::Arc;

use fairtail_log::{LogId, Millis};
use fairtail_machine::RequestId;
use fairtail_raft::{
    Assignment, Driver, DriverLimits, Durability, Group, Input, PeerMessage, Peers, Presence,
    StopStatus,
};
use fairtail_replica::{DiskTask, Host, ReplicaFiles};
use fairtail_storage::journal::Entry;
use fairtail_tier::{
    ArchiveOutcome, ArchiveRound, Claim, FaultyStore, LogView, StagedTails, Store, Tier,
};
use object_store::memory::InMemory;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::disk::{FrailDisk, without_disk};
use crate::store_faults::StoreFaults;
use crate::test_machine::{Journal, Outcomes, READ, Shape, TestMachine};

pub(crate) const LOG: LogId = LogId(1);

pub(crate) enum Slow {
    Message(PeerMessage),
    Assignment(Assignment),
    Job(DiskTask),
    /// A job whose records are written, and which waits for the journal.
    Commit(DiskTask, Box<Entry>),
    Archive(Box<ArchiveRound>),
    /// A round of archiving that has begun, in this term.
    Round(u64, AbortOnDropHandle<ArchiveOutcome>),
}

pub(crate) struct Node {
    pub driver: Driver<TestMachine>,
    pub disk: Arc<FrailDisk>,
    pub host: Arc<Host>,
    pub presence: Presence,
    /// How far its clock is ahead of the world's.
    pub skew: Millis,
    pub is_paused: bool,
    /// Set when its replica has stopped, to whether a full disk was the cause.
    pub stopped: Option<bool>,
    pub stop_status: StopStatus,
    /// The files and the view of the replica that it opened last.
    pub files: Option<ReplicaFiles>,
    view: Option<Arc<LogView>>,
    /// What its driver has been told.
    pub peers: Peers,
    /// What the driver has put out, and when each will happen.
    pub slow: Vec<(Millis, Slow)>,
}

pub(crate) struct World {
    pub rng: fastrand::Rng,
    pub now: Millis,
    pub nodes: Vec<Node>,
    pub cut_off: BTreeSet<usize>,
    /// From one node to another.
    pub blocked: BTreeSet<(usize, usize)>,
    pub percent_lost: u8,
    pub percent_repeated: u8,
    /// A late message takes seconds, so that many others pass it.
    pub percent_late: u8,
    /// A node that starts has a clock that is ahead by up to this.
    pub greatest_skew: Millis,
    /// These three are for nodes that start from now on.
    pub limits: DriverLimits,
    pub upload_interval: Millis,
    pub local_cache: u64,
    /// Whether a commit to the journal is sometimes followed by a checkpoint.
    pub makes_checkpoints: bool,
    /// This node's disk work does not end.
    pub hung: Option<usize>,
    /// Stands in for the catalogue.
    pub assignment: Assignment,
    /// This node is still to host a replica, but has lost its files.
    pub wiped: Option<usize>,
    pub outcomes: Outcomes,
    pub journal: Journal,
    /// Of every message, job and request to the store, and when it happened.
    pub trace: DefaultHasher,
    pub objects: Arc<InMemory>,
    pub store_faults: Arc<Mutex<StoreFaults>>,
    pub runtime: tokio::runtime::Runtime,
    pub shape: Shape,
    /// The last message that a client sent.
    pub sent: u64,
    claim: Claim,
}

impl World {
    fn without_nodes(seed: u64, shape: Shape, objects: Arc<InMemory>, generation: u32) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let mut rng = fastrand::Rng::with_seed(seed);
        let store_faults = StoreFaults::new(rng.fork());
        let claim = Claim { cluster: rng.u64(..), generation };
        runtime.block_on(Store::new(objects.clone()).claim(claim)).unwrap();
        let (store_faults, sent) =
            (Arc::new(Mutex::new(store_faults)), u64::from(generation) << 32);
        Self {
            rng,
            now: 1000,
            nodes: Vec::new(),
            cut_off: BTreeSet::new(),
            blocked: BTreeSet::new(),
            assignment: Assignment::default(),
            percent_lost: 2,
            percent_repeated: 0,
            percent_late: 0,
            greatest_skew: 0,
            wiped: None,
            journal: Journal::default(),
            trace: DefaultHasher::new(),
            limits: DriverLimits::default(),
            upload_interval: 1000,
            local_cache: 0,
            makes_checkpoints: true,
            hung: None,
            outcomes: Outcomes::default(),
            objects,
            store_faults,
            runtime,
            claim,
            shape,
            sent,
        }
    }

    pub(crate) fn new(seed: u64, replicas: u64, durability: Durability, shape: Shape) -> Self {
        let mut world = Self::without_nodes(seed, shape, Arc::default(), 0);
        let voters: Vec<_> = (1..=replicas).collect();
        world.assignment =
            Assignment { voters: voters.clone(), hosted: voters.clone(), ..Assignment::default() };
        for id in voters {
            let n = world.add_node(durability);
            world.nodes[n]
                .host
                .create_replica(LOG, id, &world.assignment.voters, TestMachine::FIRST_STATE)
                .unwrap();
            world.open(n);
        }
        world.connect_all();
        world
    }

    pub(crate) fn add_node(&mut self, durability: Durability) -> usize {
        let (n, disk) = (self.nodes.len(), Arc::new(FrailDisk::default()));
        let node = self.boot(self.host(n as u64 + 1, &disk, durability, 0), disk);
        self.nodes.push(node);
        n
    }

    /// The next generation, on one new disk, from what `objects` hold.
    pub(crate) fn restored(&self, objects: Arc<InMemory>) -> Self {
        let mut world =
            Self::without_nodes(self.now, self.shape, objects, self.claim.generation + 1);
        world.now = self.now;
        world.add_node(Durability::Fsync);
        let Node { host, disk, .. } = &world.nodes[0];
        world
            .runtime
            .block_on(host.restore_log(
                LOG,
                TestMachine::FIRST_STATE,
                world.claim.generation,
                &StagedTails::default(),
            ))
            .unwrap();
        disk.memory.lose_power(&mut world.rng);
        world.assignment = Assignment { voters: vec![1], hosted: vec![1], ..Assignment::default() };
        world.open(0);
        world
    }

    fn host(
        &self,
        node: u64,
        disk: &Arc<FrailDisk>,
        durability: Durability,
        power_cuts: u64,
    ) -> Arc<Host> {
        let (store_faults, objects) = (self.store_faults.clone(), self.objects.clone());
        let judge = move |operation, key: &_| store_faults.lock().judge(operation, key, &objects);
        let store = Store::new(Arc::new(FaultyStore::new(self.objects.clone(), judge)));
        store.write_as(self.claim);
        let journal = disk.open_journal(self.now);
        let (disk, logs_dir, tier) =
            (disk.clone(), "/logs".into(), Tier::new(Some(store), self.local_cache).into());
        Arc::new(Host {
            node,
            disk,
            logs_dir,
            journal,
            tier,
            durability,
            upload_interval: self.upload_interval,
            shares_uploads: false,
            power_cuts,
        })
    }

    fn boot(&mut self, host: Arc<Host>, disk: Arc<FrailDisk>) -> Node {
        let (driver, presence) =
            (Driver::new(self.rng.u64(..), self.limits, Box::new(())), Presence::Serving);
        let skew = if self.greatest_skew > 0 { self.rng.u64(..self.greatest_skew) } else { 0 };
        Node {
            driver,
            disk,
            host,
            presence,
            skew,
            is_paused: false,
            stopped: None,
            stop_status: StopStatus::default(),
            files: None,
            view: None,
            peers: Peers::default(),
            slow: Vec::new(),
        }
    }

    pub(crate) fn clock(&self, n: usize) -> Millis {
        self.now + self.nodes[n].skew
    }

    pub(crate) fn give(&mut self, n: usize, input: Input<TestMachine>) {
        let now = self.clock(n);
        without_disk(|| self.nodes[n].driver.handle(input, now));
    }

    pub(crate) fn open(&mut self, n: usize) {
        if let Some(old) = self.nodes[n].view.take() {
            old.close();
            self.nodes[n].host.tier.forget(&old);
        }
        let test_machine = TestMachine::new(self.shape, self.journal.clone());
        let (group, files) = self.nodes[n].host.open(LOG, test_machine, self.clock(n)).unwrap();
        self.nodes[n].files = Some(files);
        self.nodes[n].view = Some(group.view().clone());
        self.give(n, Input::Add(LOG, Ok(Box::new(group))));
        self.give(n, Input::Assign(LOG, Box::new(self.assignment.clone())));
    }

    /// Ends a node's process, perhaps with its power, and starts it again.
    pub(crate) fn crash(&mut self, n: usize, loses_power: bool) {
        let Node { disk, host, .. } = &self.nodes[n];
        let power_cuts =
            host.power_cuts + u64::from(loses_power && host.durability == Durability::Os);
        disk.mend();
        if loses_power {
            disk.memory.lose_power(&mut self.rng);
        }
        let (disk, host) = (disk.clone(), self.host(host.node, disk, host.durability, power_cuts));
        self.nodes[n] = self.boot(host, disk);
        self.reconnect(n);
        if self.hosts().contains(&n) && self.wiped != Some(n) {
            self.open(n);
        }
    }

    pub(crate) fn group(&self, n: usize) -> &Group<TestMachine> {
        self.nodes[n].driver.group(LOG).expect("the log is running")
    }

    pub(crate) fn leader(&self) -> Option<usize> {
        let serves = |n: usize| self.nodes[n].driver.group(LOG).is_some_and(Group::is_ready_leader);
        (0..self.nodes.len()).find(|&n| !self.cut_off.contains(&n) && serves(n))
    }

    /// An idle log has no leader until it is asked for something.
    pub(crate) fn elect(&mut self) -> usize {
        for _ in 0..100 {
            let n = self.rng.usize(..self.nodes.len());
            self.look(n);
            self.run_for(200);
            if let Some(leader) = self.leader() {
                return leader;
            }
        }
        panic!("a majority elects no leader");
    }

    pub(crate) fn look(&mut self, n: usize) {
        let end = self
            .outcomes
            .lock()
            .iter()
            .rev()
            .filter(|(m, _)| *m < READ)
            .find_map(|(_, o)| o.clone().ok());
        let read = READ + end.map_or(0, |offset| offset + 1);
        self.give(n, Input::Request(LOG, RequestId(read), read));
    }

    pub(crate) fn send(&mut self, n: usize) {
        self.sent += 1;
        let request = Input::Request(LOG, RequestId(self.sent), self.sent);
        self.give(n, request);
    }

    pub(crate) fn write(&mut self, node: usize, messages: usize) {
        for _ in 0..messages {
            self.send(node);
            self.run_for(10);
        }
        self.run_for(500);
    }

    /// Writes, among crashes, partitions and pauses.
    pub(crate) fn chaos(&mut self, loses_power: bool) {
        self.chaos_for(600, loses_power);
    }

    pub(crate) fn chaos_for(&mut self, steps: usize, loses_power: bool) {
        let replicas = self.nodes.len();
        for _ in 0..steps {
            let n = self.rng.usize(..replicas);
            match self.rng.u8(..100) {
                0..=1 => self.crash(n, loses_power),
                2 => (0..replicas).for_each(|n| self.crash(n, loses_power)),
                3 if replicas > 1 => self.cut_off = [n].into(),
                4 => (self.cut_off, self.blocked) = Default::default(),
                20 if replicas > 1 => self.blocked = [(n, self.rng.usize(..replicas))].into(),
                21..=30 if replicas > 1 => self.look(n),
                5..=9 => drop(self.run_for(1500)),
                10..=19 => self.send(n),
                _ => self.send(self.leader().unwrap_or(n)),
            }
            let time = self.rng.u64(..20);
            self.run_for(time);
        }
    }
}
