use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Buf;
use fairtail_cluster::{
    Done, Driver, Durability, Error, Group, Host, Input, Intent, Job, Machine, Output, PeerMessage,
    Peers, Presence,
};
use fairtail_log::{LogId, MemoryDisk, Millis};
use fairtail_tier::{Archive, Claim, FaultyStore, Store, Tier};
use object_store::memory::InMemory;
use parking_lot::Mutex;

use crate::tape::{Outcomes, READ, Shape, Tape};
use crate::weather::Weather;

pub(crate) const LOG: LogId = LogId(1);

pub(crate) enum Slow {
    Message(PeerMessage),
    Intent(Intent),
    Job(Box<Job>),
    Archive(Box<Archive>),
}

pub(crate) struct Node {
    pub driver: Driver<Tape>,
    pub disk: Arc<MemoryDisk>,
    pub host: Arc<Host>,
    pub presence: Presence,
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
    /// For nodes that start from now on.
    pub upload_interval: Millis,
    /// This node's disk work does not end.
    pub hung: Option<usize>,
    /// It stands for the catalogue.
    pub intent: Intent,
    pub outcomes: Outcomes,
    pub objects: Arc<InMemory>,
    pub weather: Arc<Mutex<Weather>>,
    pub runtime: tokio::runtime::Runtime,
    claim: Claim,
    shape: Shape,
    sent: u64,
}

impl World {
    fn without_nodes(seed: u64, shape: Shape, objects: Arc<InMemory>, generation: u32) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let mut rng = fastrand::Rng::with_seed(seed);
        let (percent_failing, percent_crashing, requests_before_death, requests, copies) =
            Default::default();
        let weather = Weather {
            rng: rng.fork(),
            percent_failing,
            percent_crashing,
            requests_before_death,
            requests,
            copies,
        };
        let claim = Claim { cluster: rng.u64(..), generation };
        runtime.block_on(Store::new(objects.clone()).claim(claim)).unwrap();
        let (nodes, cut_off, blocked, intent, outcomes) = Default::default();
        let (weather, sent) = (Arc::new(Mutex::new(weather)), u64::from(generation) << 32);
        Self {
            rng,
            now: 1000,
            nodes,
            cut_off,
            blocked,
            intent,
            percent_lost: 2,
            upload_interval: 1000,
            hung: None,
            outcomes,
            objects,
            weather,
            runtime,
            claim,
            shape,
            sent,
        }
    }

    pub(crate) fn new(seed: u64, replicas: u64, durability: Durability, shape: Shape) -> Self {
        let mut world = Self::without_nodes(seed, shape, Arc::default(), 0);
        let voters: Vec<_> = (1..=replicas).collect();
        world.intent =
            Intent { voters: voters.clone(), hosted: voters.clone(), ..Intent::default() };
        for id in voters {
            let n = world.add_node(durability);
            world.nodes[n]
                .host
                .create_replica(LOG, id, &world.intent.voters, Tape::FIRST_STATE)
                .unwrap();
            world.open(n);
        }
        world.connect_all();
        world
    }

    pub(crate) fn add_node(&mut self, durability: Durability) -> usize {
        let (n, disk) = (self.nodes.len(), Arc::new(MemoryDisk::default()));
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
            .block_on(host.restore_log(LOG, Tape::FIRST_STATE, world.claim.generation))
            .unwrap();
        disk.lose_power(&mut world.rng);
        world.intent = Intent { voters: vec![1], hosted: vec![1], ..Intent::default() };
        world.open(0);
        world
    }

    /// With no local cache, so all that can be evicted is.
    fn host(
        &self,
        node: u64,
        disk: &Arc<MemoryDisk>,
        durability: Durability,
        power_cuts: u64,
    ) -> Arc<Host> {
        let (weather, objects) = (self.weather.clone(), self.objects.clone());
        let judge = move |operation, _: &_| weather.lock().judge(operation, &objects);
        let store = Store::new(Arc::new(FaultyStore::new(self.objects.clone(), judge)));
        store.write_as(self.claim);
        let (disk, logs_dir, tier) =
            (disk.clone(), "/logs".into(), Tier::new(Some(store), 0).into());
        Arc::new(Host {
            node,
            disk,
            logs_dir,
            tier,
            durability,
            upload_interval: self.upload_interval,
            power_cuts,
        })
    }

    fn boot(&mut self, host: Arc<Host>, disk: Arc<MemoryDisk>) -> Node {
        let (driver, presence) = (Driver::new(self.rng.u64(..)), Presence::Serving);
        Node { driver, disk, host, presence, peers: Peers::default(), slow: Vec::new() }
    }

    pub(crate) fn open(&mut self, n: usize) {
        let (Node { driver, host, .. }, tape) =
            (&mut self.nodes[n], Tape::new(self.shape, self.outcomes.clone()));
        let group = Group::open(host.clone(), LOG, tape, self.now).unwrap();
        driver.handle(Input::Add(LOG, Ok(Box::new(group))), self.now);
        driver.handle(Input::Intend(LOG, Box::new(self.intent.clone())), self.now);
    }

    /// Ends a node's process, perhaps with its power, and starts it again.
    pub(crate) fn crash(&mut self, n: usize, loses_power: bool) {
        let Node { disk, host, .. } = &self.nodes[n];
        let power_cuts =
            host.power_cuts + u64::from(loses_power && host.durability == Durability::Os);
        let (disk, host) = (disk.clone(), self.host(host.node, disk, host.durability, power_cuts));
        if loses_power {
            disk.lose_power(&mut self.rng);
        }
        self.nodes[n] = self.boot(host, disk);
        self.reconnect(n);
        if self.hosts().contains(&n) {
            self.open(n);
        }
    }

    pub(crate) fn group(&self, n: usize) -> &Group<Tape> {
        self.nodes[n].driver.group(LOG).expect("the log is running")
    }

    pub(crate) fn leader(&self) -> Option<usize> {
        let serves = |n: usize| self.nodes[n].driver.group(LOG).is_some_and(Group::is_serving);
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
        let request = (READ + end.map_or(0, |offset| offset + 1), self.outcomes.clone());
        self.nodes[n].driver.handle(Input::Request(LOG, request), self.now);
    }

    pub(crate) fn send(&mut self, n: usize) {
        self.sent += 1;
        let request = Input::Request(LOG, (self.sent, self.outcomes.clone()));
        self.nodes[n].driver.handle(request, self.now);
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

    /// Returns how many things the drivers put out.
    pub(crate) fn run_for(&mut self, time: Millis) -> usize {
        let (until, mut outputs) = (self.now + time, 0);
        while self.now < until {
            self.now += 5;
            for n in 0..self.nodes.len() {
                self.notice_peers(n);
                while let Some(due) = self.nodes[n].slow.iter().position(|(at, _)| *at <= self.now)
                {
                    let (_, slow) = self.nodes[n].slow.remove(due);
                    self.happen(n, slow);
                }
                let Node { driver, slow, .. } = &mut self.nodes[n];
                let mut settled = None;
                for output in driver.advance(self.now) {
                    let (longest, work) = match output {
                        Output::Send(_, message) => (12, Slow::Message(message)),
                        Output::Run(_, job) => (25, Slow::Job(job)),
                        Output::Archive(round) => (100, Slow::Archive(round)),
                        Output::Settled(_, version) => {
                            settled = Some(version);
                            continue;
                        }
                        Output::Stopped { .. } => continue,
                    };
                    slow.push((self.now + self.rng.u64(..longest), work));
                    outputs += 1;
                }
                settled.into_iter().for_each(|version| self.settled(version));
            }
        }
        outputs
    }

    fn happen(&mut self, n: usize, slow: Slow) {
        let (to, input) = match slow {
            Slow::Message(message) => {
                let to = (message.node() as usize).wrapping_sub(1);
                if !self.passes(n, to) || self.rng.u8(..100) < self.percent_lost {
                    return;
                }
                let (log, message) = PeerMessage::decode(message.encode(LOG)).unwrap();
                (to, Input::Peer(log, message))
            }
            Slow::Intent(intent) => (n, Input::Intend(LOG, Box::new(intent))),
            Slow::Job(job) if self.hung == Some(n) => {
                return self.nodes[n].slow.push((self.now + 100, Slow::Job(job)));
            }
            Slow::Job(job) => (n, Input::Done(LOG, job.run())),
            Slow::Archive(round) => {
                let dies = self.rng.u8(..100) < self.weather.lock().percent_crashing;
                self.weather.lock().requests_before_death = dies.then(|| self.rng.usize(..20));
                let (term, tier) = (round.term, self.nodes[n].host.tier.clone());
                let outcome = self.runtime.block_on(tier.archive(*round));
                if self.weather.lock().requests_before_death.take().is_some() {
                    return self.crash(n, true);
                }
                (n, Input::Done(LOG, Done::archived(term, outcome)))
            }
        };
        self.nodes[to].driver.handle(input, self.now);
    }

    /// Every message that a node must serve, by offset, from whichever tier has it.
    pub(crate) fn read(&self, n: usize) -> BTreeMap<u64, u64> {
        let (view, tier) = (self.group(n).view(), &self.nodes[n].host.tier);
        let read = |offset| {
            let record = self.runtime.block_on(tier.record_at(view, offset)).unwrap().unwrap();
            (offset, record.payload.body(0).unwrap().get_u64())
        };
        match self.group(n).machine().needed() {
            Some(needed) => needed.iter().map(read).collect(),
            None => view.offsets().map(read).collect(),
        }
    }

    pub(crate) fn acknowledged(&self) -> usize {
        self.outcomes
            .lock()
            .iter()
            .filter(|(message, outcome)| *message < READ && outcome.is_ok())
            .count()
    }

    /// How many outcomes a log that ends at `end` contradicts: acknowledged and past its end or
    /// replaced, or refused and there. A read that missed an acknowledged write counts too.
    pub(crate) fn contradictions(&self, log: &BTreeMap<u64, u64>, end: u64) -> usize {
        let contradicts = |(message, outcome): &&(u64, Result<u64, Error>)| match outcome {
            Ok(seen) if *message >= READ => *seen < message - READ,
            Ok(offset) => *offset >= end || log.get(offset).is_some_and(|found| found != message),
            Err(Error::NotLeader { .. }) => log.values().any(|found| found == message),
            Err(_) => false,
        };
        self.outcomes.lock().iter().filter(contradicts).count()
    }

    /// Heals everything, then checks that the replicas agree with each other and with the clients.
    pub(crate) fn settle_and_check(&mut self) -> BTreeMap<u64, u64> {
        (self.cut_off, self.blocked, self.percent_lost) = Default::default();
        // Outside this test, a heartbeat is lost only with its connection.
        (0..self.nodes.len()).for_each(|n| self.reconnect(n));
        self.weather.lock().percent_failing = 0;
        self.weather.lock().percent_crashing = 0;
        self.run_for(15_000);
        let hosts = self.hosts();
        let first = self.group(hosts[0]);
        let (log, offsets) = (self.read(hosts[0]), first.view().offsets());
        assert_eq!(self.contradictions(&log, offsets.end), 0);
        assert_eq!(log.values().collect::<BTreeSet<_>>().len(), log.len(), "a message is repeated");
        if self.shape.retention.max_bytes.is_none() && !self.shape.is_queue {
            assert_eq!(offsets.start, 0);
        }
        for &n in &hosts[1..] {
            assert_eq!(self.read(n), log);
            assert_eq!(self.group(n).machine().snapshot(), first.machine().snapshot());
            assert!(self.group(n).view().manifest() == first.view().manifest());
            assert_eq!(self.group(n).members(), first.members());
        }
        log
    }
}
