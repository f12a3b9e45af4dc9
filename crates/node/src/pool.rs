//! Runs drivers on threads, their disk work on other threads, and their archiving on Tokio.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use fairtail_clock::Clock;
use fairtail_histogram::Histogram;
use fairtail_log::LogId;
use fairtail_machine::{Effect, Failure, Machine, NodeId, ReplicaError, Reply, RequestId};
use fairtail_metadata::LogKind;
use fairtail_raft::{
    Done, Driver, DriverStats, Group, Host, Input, Intent, LogStats, Output, PeerMessage, Peers,
    ReplicaId, StopStatus,
};
use fairtail_rpc::{Inlet, Network};
use fairtail_tier::{LogView, Tier};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use crate::catalogue::Catalogue;
use crate::inbox::Inbox;
use crate::random::random_u64;

/// How many logs sync at once. File systems merge concurrent syncs into one journal commit.
const SYNC_THREADS: usize = 8;
const MAINTENANCE_THREADS: usize = 2;
/// The bytes of unanswered requests that one driver holds. Further senders wait.
const REQUEST_BUDGET: usize = 128 << 20;
const MIN_REQUEST_BYTES: usize = 512;

type Task = Box<dyn FnOnce() + Send>;

/// What the node must act on. A log tells of each once, until it is opened or placed again.
pub(crate) enum Notice {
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
pub(crate) struct Workers {
    syncs: Arc<Inbox<Task>>,
    maintenance: Arc<Inbox<Task>>,
    sync_times: Arc<Mutex<Histogram>>,
    runtime: tokio::runtime::Handle,
    network: Arc<Network>,
    notices: mpsc::UnboundedSender<Notice>,
}

impl Workers {
    pub(crate) fn start(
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

/// Which pool of drivers has a log. Nodes name a pool to each other by its number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PoolKind {
    Catalogue = 0,
    Queue = 1,
    Stream = 2,
}

impl From<LogKind> for PoolKind {
    fn from(kind: LogKind) -> Self {
        match kind {
            LogKind::Queue => Self::Queue,
            LogKind::Stream => Self::Stream,
        }
    }
}

pub(crate) struct PoolConfig {
    pub kind: PoolKind,
    pub drivers: usize,
    pub host: Arc<Host>,
    pub clock: Clock,
    pub catalogue: Catalogue,
}

/// Carries out a machine's task. It runs on a driver's thread, and must not wait.
type StartTask<M> = Arc<dyn Fn(LogId, <M as Machine>::Task) + Send + Sync>;
type ReplyResult<M> = Result<Reply<<M as Machine>::Response>, Failure>;

/// The drivers of one kind of log.
pub(crate) struct Pool<M: Machine> {
    host: Arc<Host>,
    clock: Clock,
    drivers: Vec<Handle<M>>,
    start_task: StartTask<M>,
    sync_times: Arc<Mutex<Histogram>>,
    notices: mpsc::UnboundedSender<Notice>,
}

struct Handle<M: Machine> {
    inbox: Arc<Inbox<Message<M>>>,
    budget: Arc<Semaphore>,
    last_request: AtomicU64,
}

/// What a driver's thread is sent.
struct Message<M: Machine> {
    input: Input<M>,
    /// Set with a request.
    caller: Option<(RequestId, Caller<M>)>,
}

impl<M: Machine> From<Input<M>> for Message<M> {
    fn from(input: Input<M>) -> Self {
        Self { input, caller: None }
    }
}

/// Where a reply goes. Until then its request counts against the driver's budget.
struct Caller<M: Machine> {
    reply: oneshot::Sender<ReplyResult<M>>,
    _permit: Option<OwnedSemaphorePermit>,
}

/// The response to a request that has been submitted. Dropping it does not cancel the request.
pub(crate) struct Ticket<M: Machine> {
    id: RequestId,
    reply: oneshot::Receiver<ReplyResult<M>>,
}

impl<M: Machine> Ticket<M> {
    pub(crate) fn id(&self) -> RequestId {
        self.id
    }
}

impl<M: Machine> Future for Ticket<M> {
    type Output = Result<M::Response, Failure>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.reply)
            .poll(context)
            .map(|reply| reply.map_err(|_| ReplicaError::Interrupted)?.map(Reply::into_response))
    }
}

impl<M: Machine> Pool<M> {
    pub(crate) fn start(
        PoolConfig { kind, drivers, host, clock, catalogue }: PoolConfig,
        workers: &Workers,
        start_task: impl Fn(LogId, M::Task) + Send + Sync + 'static,
    ) -> Arc<Self> {
        let start_task: StartTask<M> = Arc::new(start_task);
        let name = match kind {
            PoolKind::Catalogue => "catalogue",
            PoolKind::Queue => "queues",
            PoolKind::Stream => "streams",
        };
        let start_driver = |_| {
            let catalogue = catalogue.clone();
            let find_queue = Box::new(move |name: &str| catalogue.find(LogKind::Queue, name));
            let inbox = Arc::new(Inbox::default());
            let thread = DriverThread {
                driver: Driver::new(random_u64(), find_queue),
                callers: HashMap::default(),
                kind,
                clock: clock.clone(),
                inbox: inbox.clone(),
                tier: host.tier.clone(),
                workers: workers.clone(),
                start_task: start_task.clone(),
            };
            spawn(name, move || thread.run());
            let budget = Arc::new(Semaphore::new(REQUEST_BUDGET));
            Handle { inbox, budget, last_request: AtomicU64::new(0) }
        };
        let pool = Arc::new(Self {
            drivers: (0..drivers).map(start_driver).collect(),
            clock,
            host,
            start_task,
            sync_times: workers.sync_times.clone(),
            notices: workers.notices.clone(),
        });
        workers.network.attach(kind as u8, pool.clone());
        pool
    }

    fn driver(&self, log: LogId) -> &Handle<M> {
        &self.drivers[log.0 as usize % self.drivers.len()]
    }

    /// Recovers a log and hands it to its driver. This blocks. If it fails, requests to the
    /// log are refused with the cause, and the node gets a [`Notice`].
    pub(crate) fn open(&self, log: LogId, machine: M) -> Result<Replica, ReplicaError> {
        let mut group = Group::open(self.host.clone(), log, machine, self.clock.now());
        // The caller may rely on what the replay has published.
        for effect in group.iter_mut().flat_map(Group::drain_effects) {
            if let Effect::Task(task) = effect {
                (self.start_task)(log, task);
            }
        }
        let is_shortage = group.as_ref().err().map(fairtail_storage::Error::is_shortage);
        let group = group.map_err(|error| ReplicaError::Stopped(error.to_string().into()));
        let replica = group.as_ref().map_err(ReplicaError::clone).map(|group| Replica {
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

    pub(crate) fn intend(&self, log: LogId, intent: Intent) {
        self.driver(log).inbox.push(Input::Intend(log, Box::new(intent)));
    }

    /// Waits until the log's driver has room for a request of this size.
    pub(crate) async fn admit(&self, log: LogId, bytes: usize) -> OwnedSemaphorePermit {
        let bytes = bytes.clamp(MIN_REQUEST_BYTES, REQUEST_BUDGET) as u32;
        let permit = self.driver(log).budget.clone().acquire_many_owned(bytes).await;
        permit.expect("the semaphore is never closed")
    }

    /// Queues a request. `permit` is from [`Self::admit`], unless something else bounds the request.
    pub(crate) fn submit(
        &self,
        log: LogId,
        request: M::Request,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Ticket<M> {
        let driver = self.driver(log);
        let id = RequestId(driver.last_request.fetch_add(1, Relaxed));
        let (sender, reply) = oneshot::channel();
        let caller = Some((id, Caller { reply: sender, _permit: permit }));
        driver.inbox.push(Message { input: Input::Request(log, id, request), caller });
        Ticket { id, reply }
    }

    /// Sends a request of about `bytes` and waits for its response.
    pub(crate) async fn ask(
        &self,
        log: LogId,
        bytes: usize,
        request: M::Request,
    ) -> Result<M::Response, Failure> {
        let permit = self.admit(log, bytes).await;
        self.submit(log, request, Some(permit)).await
    }

    /// Has a request that is waiting answered at once.
    pub(crate) fn cancel(&self, log: LogId, id: RequestId) {
        self.driver(log).inbox.push(Input::Cancel(log, id));
    }

    /// Gives a machine the outcome of its task.
    pub(crate) fn notify(&self, log: LogId, event: M::Event) {
        self.driver(log).inbox.push(Input::Event(log, event));
    }

    /// The result ends when the driver has let the log go and nothing is using its files.
    pub(crate) fn remove(&self, log: LogId) -> oneshot::Receiver<()> {
        let (on_removed, removed) = oneshot::channel();
        self.driver(log).inbox.push(Input::Remove(log, on_removed));
        removed
    }

    /// Has each driver `look` at its logs. That holds up their requests, so it must be quick.
    pub(crate) async fn stats<T: Send + 'static>(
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
    pub(crate) fn sync_times(&self) -> Histogram {
        self.sync_times.lock().clone()
    }

    /// Has every tail uploaded and synced. Each driver reports how that stands.
    pub(crate) fn stop(&self) -> Vec<watch::Receiver<StopStatus>> {
        let stop = |driver: &Handle<M>| {
            let (report, status) = watch::channel(StopStatus::default());
            driver.inbox.push(Input::Stop(report));
            status
        };
        self.drivers.iter().map(stop).collect()
    }

    /// Has a stop go on to its last syncs, whatever is not uploaded yet.
    pub(crate) fn abandon_uploads(&self) {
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

/// A driver, and what its thread needs to carry out its outputs and effects.
struct DriverThread<M: Machine> {
    driver: Driver<M>,
    callers: HashMap<RequestId, Caller<M>>,
    kind: PoolKind,
    clock: Clock,
    inbox: Arc<Inbox<Message<M>>>,
    tier: Arc<Tier>,
    workers: Workers,
    start_task: StartTask<M>,
}

impl<M: Machine> DriverThread<M> {
    fn run(mut self) {
        let mut messages = VecDeque::new();
        loop {
            let until = |at: u64| Duration::from_millis(at.saturating_sub(self.clock.now()));
            self.inbox.take_all(&mut messages, self.driver.deadline().map(until));
            let now = self.clock.now();
            for Message { input, caller } in messages.drain(..) {
                self.callers.extend(caller);
                self.driver.handle(input, now);
            }
            self.advance(now);
            self.carry_out_effects();
        }
    }

    fn advance(&mut self, now: u64) {
        let Self { driver, kind, inbox, tier, workers, .. } = self;
        for output in driver.advance(now) {
            match output {
                Output::Run(log, job) => {
                    let inbox = inbox.clone();
                    let lane = if job.is_urgent() { &workers.syncs } else { &workers.maintenance };
                    let times = job.is_urgent().then(|| workers.sync_times.clone());
                    lane.push::<Task>(Box::new(move || {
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
                Output::Send(log, message) => workers.network.send(*kind as u8, log, message),
                Output::Stopped { log, is_shortage } => {
                    let _ = workers.notices.send(Notice::Stopped { log, is_shortage });
                }
                Output::Settled(log, placement) => {
                    let _ = workers.notices.send(Notice::Settled { log, placement });
                }
            }
        }
    }

    fn carry_out_effects(&mut self) {
        for (log, effect) in self.driver.drain_effects() {
            match effect {
                Effect::Reply(id, reply) => {
                    let caller = self.callers.remove(&id).expect("a request is answered once");
                    let _ = caller.reply.send(reply);
                }
                Effect::Task(task) => (self.start_task)(log, task),
                Effect::Drop(garbage) => {
                    self.workers.maintenance.push::<Task>(Box::new(|| drop(garbage)));
                }
            }
        }
    }
}
