use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Buf;
use fairtail_cluster::{
    Done, Driver, Durability, Error, Group, Host, Input, Job, Machine, Output, PeerMessage,
};
use fairtail_log::{LogId, MemoryDisk, Millis};
use fairtail_tier::{Archive, Claim, Fault, FaultyStore, Operation, Store, Tier};
use object_store::memory::InMemory;
use parking_lot::Mutex;

use crate::tape::{Outcomes, Shape, Tape};

pub(crate) const LOG: LogId = LogId(1);

enum Slow {
    Message(PeerMessage),
    Job(Box<Job>),
    Archive(Box<Archive>),
}

pub(crate) struct Node {
    pub driver: Driver<Tape>,
    pub disk: Arc<MemoryDisk>,
    host: Arc<Host>,
    /// What the driver has put out, and when each will happen.
    slow: Vec<(Millis, Slow)>,
}

/// How the store treats requests, and what it has seen.
pub(crate) struct Weather {
    rng: fastrand::Rng,
    pub percent_failing: u8,
    /// The percentage of rounds in the middle of which the node dies.
    pub percent_crashing: u8,
    requests_before_death: Option<usize>,
    pub requests: BTreeMap<Operation, u64>,
    /// If set, gets a copy of the store from before each change.
    pub copies: Option<Vec<InMemory>>,
}

impl Weather {
    fn judge(&mut self, operation: Operation, objects: &InMemory) -> Option<Fault> {
        *self.requests.entry(operation).or_default() += 1;
        if let (Some(copies), Operation::Put | Operation::Delete) = (&mut self.copies, operation) {
            copies.push(objects.fork());
        }
        match &mut self.requests_before_death {
            Some(0) => return Some(Fault::Refuse),
            Some(left) => *left -= 1,
            None => {}
        }
        let fault = if self.rng.bool() { Fault::Refuse } else { Fault::LoseReply };
        (self.rng.u8(..100) < self.percent_failing).then_some(fault)
    }
}

pub(crate) struct World {
    pub rng: fastrand::Rng,
    pub now: Millis,
    pub nodes: Vec<Node>,
    pub cut_off: BTreeSet<usize>,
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
        let (nodes, cut_off, outcomes) = Default::default();
        let (weather, sent) = (Arc::new(Mutex::new(weather)), u64::from(generation) << 32);
        Self {
            rng,
            now: 1000,
            nodes,
            cut_off,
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
        for &id in &voters {
            let disk = Arc::new(MemoryDisk::default());
            let host = world.host(id, &disk, durability);
            host.create_log(LOG, &voters, Tape::FIRST_STATE).unwrap();
            let node = world.boot(host, disk);
            world.nodes.push(node);
        }
        world
    }

    /// The next generation, on one new disk, from what `objects` hold.
    pub(crate) fn restored(&self, objects: Arc<InMemory>) -> Self {
        let mut world =
            Self::without_nodes(self.now, self.shape, objects, self.claim.generation + 1);
        world.now = self.now;
        let disk = Arc::new(MemoryDisk::default());
        let host = world.host(1, &disk, Durability::Fsync);
        world
            .runtime
            .block_on(host.restore_log(LOG, Tape::FIRST_STATE, world.claim.generation))
            .unwrap();
        disk.lose_power(&mut world.rng);
        let node = world.boot(host, disk);
        world.nodes.push(node);
        world
    }

    /// With no local cache, so all that can be evicted is.
    fn host(&self, node: u64, disk: &Arc<MemoryDisk>, durability: Durability) -> Arc<Host> {
        let (weather, objects) = (self.weather.clone(), self.objects.clone());
        let judge = move |operation, _: &_| weather.lock().judge(operation, &objects);
        let store = Store::new(Arc::new(FaultyStore::new(self.objects.clone(), judge)));
        store.write_as(self.claim);
        let (disk, logs_dir, tier) =
            (disk.clone(), "/logs".into(), Tier::new(Some(store), 0).into());
        Arc::new(Host { node, disk, logs_dir, tier, durability, upload_interval: 1000 })
    }

    fn boot(&mut self, host: Arc<Host>, disk: Arc<MemoryDisk>) -> Node {
        let tape = Tape::new(self.shape, self.outcomes.clone());
        let group = Group::open(host.clone(), LOG, tape, self.now).unwrap();
        let mut driver = Driver::new(self.rng.u64(..));
        driver.handle(Input::Add(LOG, Ok(Box::new(group))), self.now);
        Node { driver, disk, host, slow: Vec::new() }
    }

    /// Ends a node's process, perhaps with its power, and starts it again.
    pub(crate) fn crash(&mut self, n: usize, loses_power: bool) {
        let Node { disk, host, .. } = &self.nodes[n];
        let (disk, host) = (disk.clone(), self.host(host.node, disk, host.durability));
        if loses_power {
            disk.lose_power(&mut self.rng);
        }
        self.nodes[n] = self.boot(host, disk);
    }

    pub(crate) fn group(&self, n: usize) -> &Group<Tape> {
        self.nodes[n].driver.group(LOG).expect("the log is running")
    }

    pub(crate) fn leader(&self) -> Option<usize> {
        (0..self.nodes.len()).find(|n| !self.cut_off.contains(n) && self.group(*n).is_serving())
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
        let replicas = self.nodes.len();
        for _ in 0..600 {
            let n = self.rng.usize(..replicas);
            match self.rng.u8(..100) {
                0..=1 => self.crash(n, loses_power),
                2 => (0..replicas).for_each(|n| self.crash(n, loses_power)),
                3 if replicas > 1 => self.cut_off = [n].into(),
                4 => self.cut_off.clear(),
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
                while let Some(due) = self.nodes[n].slow.iter().position(|(at, _)| *at <= self.now)
                {
                    let (_, slow) = self.nodes[n].slow.remove(due);
                    self.happen(n, slow);
                }
                let Node { driver, slow, .. } = &mut self.nodes[n];
                for output in driver.advance(self.now) {
                    let (longest, work) = match output {
                        Output::Send(_, message) => (12, Slow::Message(message)),
                        Output::Run(_, job) => (25, Slow::Job(job)),
                        Output::Archive(round) => (100, Slow::Archive(round)),
                        Output::OutOfSpace(_) => unreachable!("this disk has no end"),
                    };
                    slow.push((self.now + self.rng.u64(..longest), work));
                    outputs += 1;
                }
            }
        }
        outputs
    }

    fn happen(&mut self, n: usize, slow: Slow) {
        let (to, input) = match slow {
            Slow::Message(message) => {
                let to = message.to() as usize - 1;
                if self.cut_off.contains(&n) || self.cut_off.contains(&to) || self.rng.u8(..50) == 0
                {
                    return;
                }
                (to, Input::Peer(LOG, message))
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
        self.outcomes.lock().iter().filter(|(_, outcome)| outcome.is_ok()).count()
    }

    /// How many outcomes a log that ends at `end` contradicts: acknowledged and past its end or
    /// replaced, or refused and there.
    pub(crate) fn contradictions(&self, log: &BTreeMap<u64, u64>, end: u64) -> usize {
        let contradicts = |(message, outcome): &&(u64, Result<u64, Error>)| match outcome {
            Ok(offset) => *offset >= end || log.get(offset).is_some_and(|found| found != message),
            Err(Error::NotLeader { .. }) => log.values().any(|found| found == message),
            Err(_) => false,
        };
        self.outcomes.lock().iter().filter(contradicts).count()
    }

    /// Heals everything, then checks that the replicas agree with each other and with the clients.
    pub(crate) fn settle_and_check(&mut self) -> BTreeMap<u64, u64> {
        self.cut_off.clear();
        self.weather.lock().percent_failing = 0;
        self.weather.lock().percent_crashing = 0;
        self.run_for(15_000);
        let (log, offsets) = (self.read(0), self.group(0).view().offsets());
        assert_eq!(self.contradictions(&log, offsets.end), 0);
        assert_eq!(log.values().collect::<BTreeSet<_>>().len(), log.len(), "a message is repeated");
        if self.shape.retention.max_bytes.is_none() && !self.shape.is_queue {
            assert_eq!(offsets.start, 0);
        }
        for n in 1..self.nodes.len() {
            assert_eq!(self.read(n), log);
            assert_eq!(self.group(n).machine().snapshot(), self.group(0).machine().snapshot());
            assert!(self.group(n).view().manifest() == self.group(0).view().manifest());
        }
        log
    }
}
