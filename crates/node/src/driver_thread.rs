//! The loop around one driver: it feeds the driver its inbox, and carries out its outputs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fairtail_clock::Clock;
use fairtail_log::LogId;
use fairtail_machine::{Effect, Failure, Machine, NodeId, Reply, RequestId};
use fairtail_raft::{Completion, Driver, Group, Input, Output, PeerMessage, StopStatus};
use fairtail_replica::ReplicaFiles;
use fairtail_tier::Tier;
use foldhash::HashMap;
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};

use crate::event_loop::{EventLoop, Task};
use crate::inbox::Inbox;
use crate::scheduler::MemoryPermit;
use crate::workers::{Notice, Workers};

/// Carries out a machine's task. It runs on a driver's thread, and must not wait.
pub(crate) type StartTask<M> = Arc<dyn Fn(LogId, <M as Machine>::Task) + Send + Sync>;
pub(crate) type ReplyResult<M> = Result<Reply<<M as Machine>::Response>, Failure>;

/// An input for the driver, with whatever its outputs will need.
pub(crate) enum Mail<M: Machine> {
    Input(Input<M>),
    Request {
        log: LogId,
        id: RequestId,
        request: M::Request,
        caller: Caller<M>,
    },
    /// Counts against the driver's budget for other nodes until it is opened.
    Peer(LogId, PeerMessage, OwnedSemaphorePermit),
    Add(Box<Group<M>>, OpenReplica),
    Remove(LogId, oneshot::Sender<()>),
    Stop(watch::Sender<StopStatus>),
}

impl<M: Machine> From<Input<M>> for Mail<M> {
    fn from(input: Input<M>) -> Self {
        Self::Input(input)
    }
}

/// Where a reply goes. Until then its request counts against the driver's budget.
pub(crate) struct Caller<M: Machine> {
    pub reply: oneshot::Sender<ReplyResult<M>>,
    pub _permit: Option<MemoryPermit>,
}

pub(crate) struct OpenReplica {
    pub files: ReplicaFiles,
    pub leader: watch::Sender<Option<NodeId>>,
}

pub(crate) struct DriverThread<M: Machine> {
    /// Names this kind of log to other nodes.
    kind: u8,
    inbox: Arc<Inbox<Mail<M>>>,
    tier: Arc<Tier>,
    workers: Workers,
    start_task: StartTask<M>,
    callers: HashMap<RequestId, Caller<M>>,
    replicas: HashMap<LogId, OpenReplica>,
    on_removed: HashMap<LogId, Vec<oneshot::Sender<()>>>,
    stop_status: Option<watch::Sender<StopStatus>>,
}

impl<M: Machine> DriverThread<M> {
    pub(crate) fn new(
        kind: u8,
        inbox: Arc<Inbox<Mail<M>>>,
        tier: Arc<Tier>,
        workers: Workers,
        start_task: StartTask<M>,
    ) -> Self {
        Self {
            kind,
            inbox,
            tier,
            workers,
            start_task,
            callers: HashMap::default(),
            replicas: HashMap::default(),
            on_removed: HashMap::default(),
            stop_status: None,
        }
    }

    fn open_mail(&mut self, mail: Mail<M>) -> Input<M> {
        match mail {
            Mail::Input(input) => input,
            Mail::Request { log, id, request, caller } => {
                self.callers.insert(id, caller);
                Input::Request(log, id, request)
            }
            Mail::Peer(log, message, _permit) => Input::Peer(log, message),
            Mail::Add(group, replica) => {
                self.replicas.insert(group.id(), replica);
                Input::Add(group.id(), Ok(group))
            }
            Mail::Remove(log, on_removed) => {
                self.on_removed.entry(log).or_default().push(on_removed);
                Input::Remove(log)
            }
            Mail::Stop(status) => {
                self.stop_status = Some(status);
                Input::Stop
            }
        }
    }

    fn carry_out(&mut self, output: Output, quick_writes: &mut VecDeque<Task>) {
        match output {
            Output::Send(log, message) => self.workers.network.send(self.kind, log, message),
            Output::Run(log, job) => {
                let inbox = self.inbox.clone();
                self.workers.run(&self.replicas[&log].files, job, quick_writes, move |result| {
                    inbox.push(Input::Done(log, result));
                });
            }
            Output::Archive(round) => {
                let inbox = self.inbox.clone();
                let tier = self.tier.clone();
                self.workers.runtime.spawn(async move {
                    let log = round.view.id();
                    let term = round.term;
                    let outcome = Box::new(tier.archive(*round).await);
                    let result = Ok(Completion::Archived { term, outcome });
                    inbox.push(Input::Done(log, result));
                });
            }
            Output::ShareTail(tail) => {
                let leader = self.replicas[&tail.view.id()].leader.subscribe();
                self.workers.tails.add(tail, leader);
            }
            Output::Drop(value) => self.workers.drop_later(value),
            Output::LeaderChanged(log, leader) => {
                self.replicas[&log].leader.send_replace(leader);
            }
            Output::MoveCompleted(log, placement) => {
                let _ = self.workers.notices.send(Notice::MoveCompleted { log, placement });
            }
            Output::Stopped { log, is_shortage } => {
                self.close_replica(log);
                let _ = self.workers.notices.send(Notice::Stopped { log, is_shortage });
            }
            Output::Removed(log) => {
                self.close_replica(log);
                for on_removed in self.on_removed.remove(&log).into_iter().flatten() {
                    let _ = on_removed.send(());
                }
            }
            Output::StopStatus(status) => {
                if let Some(sender) = &self.stop_status {
                    sender.send_replace(*status);
                }
            }
        }
    }

    fn carry_out_effect(&mut self, log: LogId, effect: Effect<M::Response, M::Task>) {
        match effect {
            Effect::Reply(id, reply) => {
                let caller = self.callers.remove(&id).expect("a request is answered once");
                let _ = caller.reply.send(reply);
            }
            Effect::Task(task) => (self.start_task)(log, task),
            Effect::Drop(value) => self.workers.drop_later(value),
        }
    }

    fn close_replica(&mut self, log: LogId) {
        if let Some(replica) = self.replicas.remove(&log) {
            self.workers.drop_later(replica.files);
        }
    }
}

/// A driver on its thread.
pub(crate) struct DriverLoop<M: Machine> {
    pub driver: Driver<M>,
    pub thread: DriverThread<M>,
    pub clock: Clock,
}

impl<M: Machine> EventLoop for DriverLoop<M> {
    type Mail = Mail<M>;

    fn time_limit(&self) -> Option<Duration> {
        let until = |at: u64| Duration::from_millis(at.saturating_sub(self.clock.now()));
        self.driver.deadline().map(until)
    }

    fn step(&mut self, arrived: &mut VecDeque<Mail<M>>, quick_writes: &mut VecDeque<Task>) {
        let Self { driver, thread, clock } = self;
        let now = clock.now();
        for mail in arrived.drain(..) {
            driver.handle(thread.open_mail(mail), now);
        }
        for output in driver.advance(now) {
            thread.carry_out(output, quick_writes);
        }
        for (log, effect) in driver.drain_effects() {
            thread.carry_out_effect(log, effect);
        }
    }
}
