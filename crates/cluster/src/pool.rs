//! Runs drivers on threads, their disk work on other threads, and their archiving on Tokio.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fairtail_log::LogId;
use fairtail_tier::{LogView, Tier};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::inbox::Inbox;
use crate::{Clock, Done, Driver, Error, Group, Host, Input, Machine, Output, Reply};

/// How many logs sync at once. File systems merge concurrent syncs into one journal commit.
const SYNC_THREADS: usize = 8;
const CHORE_THREADS: usize = 2;
/// The bytes of unanswered requests that one driver holds. Further senders wait.
const REQUEST_BUDGET: usize = 128 << 20;
const LEAST_REQUEST_BYTES: usize = 512;

type Task = Box<dyn FnOnce() + Send>;

/// The node's one scheduler of disk work. Snapshots and eviction have their own threads, so
/// that they never hold up a sync that a client waits for.
#[derive(Clone)]
pub struct Workers {
    syncs: Arc<Inbox<Task>>,
    chores: Arc<Inbox<Task>>,
    runtime: tokio::runtime::Handle,
    clock: Clock,
    out_of_space: mpsc::UnboundedSender<LogId>,
}

impl Workers {
    /// `out_of_space` hears of each log that a full disk stops, once until it is opened again.
    pub fn start(
        runtime: tokio::runtime::Handle,
        clock: Clock,
        out_of_space: mpsc::UnboundedSender<LogId>,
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
            chores: start("chore", CHORE_THREADS),
            runtime,
            clock,
            out_of_space,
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
}

struct Handle<M: Machine> {
    inbox: Arc<Inbox<Input<M>>>,
    budget: Arc<Semaphore>,
}

impl<M: Machine> Pool<M> {
    /// Starts one driver for each seed.
    pub fn start(name: &str, host: Arc<Host>, workers: &Workers, seeds: &[u64]) -> Self {
        let start = |&seed| {
            let inbox = Arc::new(Inbox::default());
            let (own, tier, workers) = (inbox.clone(), host.tier.clone(), workers.clone());
            spawn(name, move || drive(Driver::new(seed), &own, &tier, &workers));
            Handle { inbox, budget: Arc::new(Semaphore::new(REQUEST_BUDGET)) }
        };
        Self { drivers: seeds.iter().map(start).collect(), clock: workers.clock, host }
    }

    fn driver(&self, log: LogId) -> &Handle<M> {
        &self.drivers[log.0 as usize % self.drivers.len()]
    }

    /// Recovers a log and hands it to its driver. This blocks. If it fails, requests to the
    /// log are refused with the cause.
    pub fn open(&self, log: LogId, machine: M) -> Result<Arc<LogView>, Error> {
        let group = Group::open(self.host.clone(), log, machine, self.clock.now())
            .map_err(|error| Error::Stopped(error.to_string().into()));
        let view = group.as_ref().map(|group| group.view().clone()).map_err(Error::clone);
        self.driver(log).inbox.push(Input::Add(log, group.map(Box::new)));
        view
    }

    /// Waits until the log's driver has room for a request of this size.
    pub async fn admit(&self, log: LogId, bytes: usize) -> OwnedSemaphorePermit {
        let bytes = bytes.clamp(LEAST_REQUEST_BYTES, REQUEST_BUDGET) as u32;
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

    /// Returns when every tail is synced, and uploaded unless the store refused it.
    pub async fn stop(&self) {
        let stops = self.drivers.iter().map(|driver| {
            let (on_stopped, stopped) = oneshot::channel();
            driver.inbox.push(Input::Stop(on_stopped));
            stopped
        });
        for stopped in stops.collect::<Vec<_>>() {
            let _ = stopped.await;
        }
    }
}

fn drive<M: Machine>(
    mut driver: Driver<M>,
    inbox: &Arc<Inbox<Input<M>>>,
    tier: &Arc<Tier>,
    workers: &Workers,
) {
    let mut inputs = VecDeque::new();
    loop {
        let until = |at: u64| Duration::from_millis(at.saturating_sub(workers.clock.now()));
        inbox.take_all(&mut inputs, driver.deadline().map(until));
        let now = workers.clock.now();
        for input in inputs.drain(..) {
            driver.handle(input, now);
        }
        for output in driver.advance(now) {
            let inbox = inbox.clone();
            match output {
                Output::Run(log, job) => {
                    let lane = if job.is_urgent() { &workers.syncs } else { &workers.chores };
                    lane.push(Box::new(move || inbox.push(Input::Done(log, job.run()))));
                }
                Output::Archive(round) => {
                    let tier = tier.clone();
                    workers.runtime.spawn(async move {
                        let (log, term) = (round.view.id(), round.term);
                        inbox.push(Input::Done(
                            log,
                            Done::archived(term, tier.archive(*round).await),
                        ));
                    });
                }
                Output::OutOfSpace(log) => drop(workers.out_of_space.send(log)),
                Output::Send(log, message) => {
                    tracing::debug!(%log, to = message.to(), "no connection to the peer");
                }
            }
        }
    }
}
