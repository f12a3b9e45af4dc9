//! Runs drivers on threads, their disk work on other threads, and their archiving on Tokio.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fairtail_histogram::Histogram;
use fairtail_log::LogId;
use fairtail_tier::{LogView, Tier};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use crate::inbox::Inbox;
use fairtail_clock::Clock;
use fairtail_raft::{
    Done, Driver, DriverStats, Error, Group, Host, Input, Intent, LogStats, Machine, NodeId,
    Output, PeerMessage, Peers, ReplicaId, Reply, StopStatus,
};
use fairtail_rpc::{Inlet, Network};

/// How many logs sync at once. File systems merge concurrent syncs into one journal commit.
const SYNC_THREADS: usize = 8;
const MAINTENANCE_THREADS: usize = 2;
/// The bytes of unanswered requests that one driver holds. Further senders wait.
const REQUEST_BUDGET: usize = 128 << 20;
const MIN_REQUEST_BYTES: usize = 512;

type Task = Box<dyn FnOnce() + Send>;

/// What the node must act on. A log tells of each once, until it is opened or placed again.
pub enum Notice {
    Stopped { log: LogId, is_shortage: bool },
    Settled { log: LogId, placement: u64 },
}

/// What any thread may see of a running replica.
#[derive(Clone)]
pub struct Replica {
    pub id: ReplicaId,
    pub view: Arc<LogView>,
    /// The node that it takes to lead.
    pub leader: watch::Receiver<Option<NodeId>>,
}

/// The node's one scheduler of disk work. Snapshots and eviction have their own threads, so
/// that they never hold up a sync that a client waits for.
#[derive(Clone)]
pub struct Workers {
    syncs: Arc<Inbox<Task>>,
    maintenance: Arc<Inbox<Task>>,
    sync_times: Arc<Mutex<Histogram>>,
    runtime: tokio::runtime::Handle,
    network: Arc<Network>,
    notices: mpsc::UnboundedSender<Notice>,
}

impl Workers {
    pub fn start(
        runtime: tokio::runtime::Handle,
        network: Arc<Network>,
        notices: mpsc::UnboundedSender<Notice>,
    ) -> Self {
        let start = |name, threads| {
            let inbox = Arc::new(Inbox::<Task>::default());
            for _ in 0..threads {
                let inbox = inbox.clone();
                spawn(name, move || {
                    loop {
                        inbox.take_one()();
                    }
                });
            }
            inbox
        };
        Self {
            syncs: start("sync", SYNC_THREADS),
            maintenance: start("maintenance", MAINTENANCE_THREADS),
            sync_times: Arc::default(),
            runtime,
            network,
            notices,
        }
    }
}

/// A thread that the node cannot do without: if it panics, the process ends.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) {
    let guarded = move || {
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err() {
            std::process::abort();
        }
    };
    std::thread::Builder::new().name(name.into()).spawn(guarded).expect("a thread can start");
}

/// The drivers of one kind of log.
pub struct Pool<M: Machine> {
    host: Arc<Host>,
    clock: Clock,
    drivers: Vec<Handle<M>>,
    sync_times: Arc<Mutex<Histogram>>,
    notices: mpsc::UnboundedSender<Notice>,
}

struct Handle<M: Machine> {
    inbox: Arc<Inbox<Input<M>>>,
    budget: Arc<Semaphore>,
}

impl<M: Machine> Pool<M> {
    /// Starts one driver for each seed. `number` names this kind of log to other nodes.
    pub fn start(
        name: &str,
        number: u8,
        host: Arc<Host>,
        clock: Clock,
        workers: &Workers,
        seeds: &[u64],
    ) -> Arc<Self> {
        let start = |&seed| {
            let inbox = Arc::new(Inbox::default());
            let (own, tier, workers) = (inbox.clone(), host.tier.clone(), workers.clone());
            let clock = clock.clone();
            spawn(name, move || drive(Driver::new(seed), number, &clock, &own, &tier, &workers));
            Handle { inbox, budget: Arc::new(Semaphore::new(REQUEST_BUDGET)) }
        };
        let pool = Arc::new(Self {
            drivers: seeds.iter().map(start).collect(),
            clock,
            host,
            sync_times: workers.sync_times.clone(),
            notices: workers.notices.clone(),
        });
        workers.network.attach(number, pool.clone());
        pool
    }

    fn driver(&self, log: LogId) -> &Handle<M> {
        &self.drivers[log.0 as usize % self.drivers.len()]
    }

    /// Recovers a log and hands it to its driver. This blocks. If it fails, requests to the
    /// log are refused with the cause, and the node gets a [`Notice`].
    pub fn open(&self, log: LogId, machine: M) -> Result<Replica, Error> {
        let group = Group::open(self.host.clone(), log, machine, self.clock.now());
        let is_shortage = group.as_ref().err().map(fairtail_storage::Error::is_shortage);
        let group = group.map_err(|error| Error::Stopped(error.to_string().into()));
        let replica = group.as_ref().map_err(Error::clone).map(|group| Replica {
            id: group.replica(),
            view: group.view().clone(),
            leader: group.watch_leader(),
        });
        self.driver(log).inbox.push(Input::Add(log, group.map(Box::new)));
        if let Some(is_shortage) = is_shortage {
            let _ = self.notices.send(Notice::Stopped { log, is_shortage });
        }
        replica
    }

    pub fn intend(&self, log: LogId, intent: Intent) {
        self.driver(log).inbox.push(Input::Intend(log, Box::new(intent)));
    }

    /// Waits until the log's driver has room for a request of this size.
    pub async fn admit(&self, log: LogId, bytes: usize) -> OwnedSemaphorePermit {
        let bytes = bytes.clamp(MIN_REQUEST_BYTES, REQUEST_BUDGET) as u32;
        let permit = self.driver(log).budget.clone().acquire_many_owned(bytes).await;
        permit.expect("the semaphore is never closed")
    }

    /// Sends a request that carries a permit from [`Self::admit`], or follows from one that did.
    pub fn submit(&self, log: LogId, request: M::Request) {
        self.driver(log).inbox.push(Input::Request(log, request));
    }

    /// Sends a request of about `bytes` and waits for its answer.
    pub async fn ask<T>(
        &self,
        log: LogId,
        bytes: usize,
        request: impl FnOnce(Reply<T>) -> M::Request,
    ) -> Result<T, Error> {
        let (reply, answer) = Reply::new(Some(self.admit(log, bytes).await));
        self.submit(log, request(reply));
        answer.await
    }

    /// The result ends when the driver has let the log go and nothing is using its files.
    pub fn remove(&self, log: LogId) -> oneshot::Receiver<()> {
        let (on_removed, removed) = oneshot::channel();
        self.driver(log).inbox.push(Input::Remove(log, on_removed));
        removed
    }

    /// Has each driver `look` at its logs. That holds up their requests, so it must be quick.
    pub async fn stats<T: Send + 'static>(
        &self,
        look: impl Fn(LogStats<'_, M>) -> T + Clone + Send + 'static,
    ) -> DriverStats<T> {
        let parts = self.drivers.iter().map(|driver| {
            let (on_done, done) = oneshot::channel();
            let look = look.clone();
            let visit = move |driver: &mut Driver<M>| _ = on_done.send(driver.stats(look));
            driver.inbox.push(Input::Visit(Box::new(visit)));
            done
        });
        let mut stats = DriverStats::default();
        for part in parts.collect::<Vec<_>>() {
            stats.add(part.await.unwrap_or_default());
        }
        stats
    }

    /// Of the syncs that clients wait for, in all the pools that share this one's workers.
    pub fn sync_times(&self) -> Histogram {
        self.sync_times.lock().clone()
    }

    /// Has every tail uploaded and synced. Each driver reports how that stands.
    pub fn stop(&self) -> Vec<watch::Receiver<StopStatus>> {
        let stop = |driver: &Handle<M>| {
            let (report, status) = watch::channel(StopStatus::default());
            driver.inbox.push(Input::Stop(report));
            status
        };
        self.drivers.iter().map(stop).collect()
    }

    /// Has a stop go on to its last syncs, whatever is not uploaded yet.
    pub fn abandon_uploads(&self) {
        self.drivers.iter().for_each(|driver| driver.inbox.push(Input::AbandonUploads));
    }
}

impl<M: Machine> Inlet for Pool<M> {
    fn deliver(&self, log: LogId, message: PeerMessage) {
        self.driver(log).inbox.push(Input::Peer(log, message));
    }

    fn peers_changed(&self, peers: &Arc<Peers>) {
        self.drivers.iter().for_each(|driver| driver.inbox.push(Input::Peers(peers.clone())));
    }
}

fn drive<M: Machine>(
    mut driver: Driver<M>,
    number: u8,
    clock: &Clock,
    inbox: &Arc<Inbox<Input<M>>>,
    tier: &Arc<Tier>,
    workers: &Workers,
) {
    let mut inputs = VecDeque::new();
    loop {
        let until = |at: u64| Duration::from_millis(at.saturating_sub(clock.now()));
        inbox.take_all(&mut inputs, driver.deadline().map(until));
        let now = clock.now();
        for input in inputs.drain(..) {
            driver.handle(input, now);
        }
        for output in driver.advance(now) {
            match output {
                Output::Run(log, job) => {
                    let inbox = inbox.clone();
                    let lane = if job.is_urgent() { &workers.syncs } else { &workers.maintenance };
                    let times = job.is_urgent().then(|| workers.sync_times.clone());
                    lane.push(Box::new(move || {
                        let began = Instant::now();
                        let done = job.run();
                        if let Some(times) = times {
                            times.lock().record(began.elapsed());
                        }
                        inbox.push(Input::Done(log, done));
                    }));
                }
                Output::Archive(round) => {
                    let (inbox, tier) = (inbox.clone(), tier.clone());
                    workers.runtime.spawn(async move {
                        let (log, term) = (round.view.id(), round.term);
                        inbox.push(Input::Done(
                            log,
                            Done::archived(term, tier.archive(*round).await),
                        ));
                    });
                }
                Output::Send(log, message) => workers.network.send(number, log, message),
                Output::Stopped { log, is_shortage } => {
                    let _ = workers.notices.send(Notice::Stopped { log, is_shortage });
                }
                Output::Settled(log, placement) => {
                    let _ = workers.notices.send(Notice::Settled { log, placement });
                }
            }
        }
    }
}
