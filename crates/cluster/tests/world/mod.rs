//! Real drivers joined in memory. The network, the disks, the clock and the order of slow work
//! all follow from one seed.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use fairtail_cluster::{
    Done, Driver, Durability, Error, Group, Host, Input, Job, Leader, Machine, Output, PeerMessage,
    Pending,
};
use fairtail_log::{Damage, LogId, MemoryDisk, Millis, PayloadBuilder, Record};
use fairtail_tier::{Archive, Retention, Store, Tier};
use object_store::memory::InMemory;
use parking_lot::Mutex;

pub(crate) const LOG: LogId = LogId(1);

/// The offset that each message was acknowledged at, or why it was not.
pub(crate) type Outcomes = Arc<Mutex<Vec<(u64, Result<u64, Error>)>>>;

/// Its state is a hash of every message, in order.
pub(crate) struct Tape {
    hash: u64,
    pub restores: u32,
    pending: Pending<u64>,
    outcomes: Outcomes,
}

impl Machine for Tape {
    type Request = (u64, Outcomes);

    fn restore(&mut self, mut state: Bytes) -> Result<(), Damage> {
        self.hash = state.get_u64();
        self.restores += 1;
        Ok(())
    }

    fn snapshot(&self) -> Bytes {
        self.hash.to_be_bytes().to_vec().into()
    }

    fn apply(&mut self, record: &Record, _: Millis) -> Result<(), Damage> {
        self.hash = self.hash.wrapping_mul(31).wrapping_add(record.payload.checksum.into());
        if let Some(message) = self.pending.pop(record.index) {
            self.outcomes.lock().push((message, Ok(record.first_offset)));
        }
        Ok(())
    }

    fn step_down(&mut self, cause: &Error) {
        self.outcomes.lock().extend(self.pending.take_all().map(|m| (m, Err(cause.clone()))));
    }

    fn request(&mut self, (message, _): Self::Request, leader: &mut Leader<'_>) {
        let mut payload = PayloadBuilder::default();
        payload.push_body(&message.to_be_bytes().repeat(40));
        self.pending.push(leader.propose(&[], payload.finish()), message);
    }

    fn refuse((message, outcomes): Self::Request, cause: Error) {
        outcomes.lock().push((message, Err(cause)));
    }

    fn retention(&self) -> Retention {
        Retention::default()
    }

    fn segment_bytes(&self) -> u64 {
        4000
    }
}

enum Slow {
    Message(PeerMessage),
    Job(Box<Job>),
    Archive(Archive),
}

pub(crate) struct Node {
    pub driver: Driver<Tape>,
    pub disk: Arc<MemoryDisk>,
    host: Arc<Host>,
    /// What the driver has put out, and when each will happen.
    slow: Vec<(Millis, Slow)>,
}

pub(crate) struct World {
    pub rng: fastrand::Rng,
    pub now: Millis,
    pub nodes: Vec<Node>,
    pub cut_off: BTreeSet<usize>,
    pub outcomes: Outcomes,
    store: Arc<InMemory>,
    sent: u64,
    runtime: tokio::runtime::Runtime,
}

impl World {
    pub(crate) fn new(seed: u64, replicas: u64, durability: Durability) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let (nodes, cut_off, outcomes, store) = Default::default();
        let rng = fastrand::Rng::with_seed(seed);
        let mut world = Self { rng, now: 1000, nodes, cut_off, outcomes, store, sent: 0, runtime };
        let voters: Vec<_> = (1..=replicas).collect();
        for &id in &voters {
            let disk = Arc::new(MemoryDisk::default());
            let host = world.host(id, &disk, durability);
            host.create_log(LOG, &voters, vec![0; 8].into()).unwrap();
            let node = world.boot(host, disk);
            world.nodes.push(node);
        }
        world
    }

    /// With no local cache, so all that can be evicted is.
    fn host(&self, node: u64, disk: &Arc<MemoryDisk>, durability: Durability) -> Arc<Host> {
        let tier = Arc::new(Tier::new(Some(Store::new(self.store.clone())), 0));
        let (disk, logs_dir) = (disk.clone(), "/logs".into());
        Arc::new(Host { node, disk, logs_dir, tier, durability, upload_interval: 1000 })
    }

    fn boot(&mut self, host: Arc<Host>, disk: Arc<MemoryDisk>) -> Node {
        let outcomes = self.outcomes.clone();
        let tape = Tape { hash: 0, restores: 0, pending: Pending::default(), outcomes };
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

    /// Returns how many things the drivers put out.
    pub(crate) fn run_for(&mut self, time: Millis) -> usize {
        let (until, mut outputs) = (self.now + time, 0);
        while self.now < until {
            self.now += 5;
            for n in 0..self.nodes.len() {
                let due = self.nodes[n].slow.extract_if(.., |(at, _)| *at <= self.now);
                for (_, slow) in due.collect::<Vec<_>>() {
                    self.happen(n, slow);
                }
                let Node { driver, slow, .. } = &mut self.nodes[n];
                for output in driver.advance(self.now) {
                    outputs += 1;
                    slow.push(match output {
                        Output::Send(_, message) => {
                            (self.now + self.rng.u64(..12), Slow::Message(message))
                        }
                        Output::Run(_, job) => (self.now + self.rng.u64(..25), Slow::Job(job)),
                        Output::Archive(round) => {
                            (self.now + self.rng.u64(..100), Slow::Archive(round))
                        }
                    });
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
                let edit = self.runtime.block_on(self.nodes[n].host.tier.archive(&round));
                (n, Input::Done(LOG, Done::archived(round.term, edit)))
            }
        };
        self.nodes[to].driver.handle(input, self.now);
    }

    /// Every message that a node serves, by offset, from whichever tier has it.
    pub(crate) fn read(&self, n: usize) -> Vec<u64> {
        let (view, tier) = (self.group(n).view(), &self.nodes[n].host.tier);
        let read = |offset| {
            let record = self.runtime.block_on(tier.record_at(view, offset)).unwrap().unwrap();
            record.payload.body(0).unwrap().get_u64()
        };
        view.offsets().map(read).collect()
    }

    pub(crate) fn acknowledged(&self) -> usize {
        self.outcomes.lock().iter().filter(|(_, outcome)| outcome.is_ok()).count()
    }

    /// How many outcomes the log contradicts: acknowledged and not there, or refused and there.
    pub(crate) fn contradictions(&self, log: &[u64]) -> usize {
        let contradicts = |(message, outcome): &&(u64, Result<u64, Error>)| match outcome {
            Ok(offset) => log.get(*offset as usize) != Some(message),
            Err(Error::NotLeader { .. }) => log.contains(message),
            Err(_) => false,
        };
        self.outcomes.lock().iter().filter(contradicts).count()
    }

    /// Heals everything, then checks that the replicas agree with each other and with the clients.
    pub(crate) fn settle_and_check(&mut self) -> Vec<u64> {
        self.cut_off.clear();
        self.run_for(8000);
        let log = self.read(0);
        assert_eq!(self.contradictions(&log), 0);
        assert_eq!(log.iter().collect::<BTreeSet<_>>().len(), log.len(), "a message is repeated");
        for n in 1..self.nodes.len() {
            assert_eq!(self.read(n), log);
            assert_eq!(self.group(n).machine().snapshot(), self.group(0).machine().snapshot());
            assert!(self.group(n).view().manifest() == self.group(0).view().manifest());
        }
        log
    }
}
