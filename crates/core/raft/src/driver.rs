//! Owns many groups, and gives a turn to each one that has input or a deadline.
//!
//! No turn blocks. Work that concerns every log is spread over turns, except in a clean stop,
//! when no client is served.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use fairtail_log::{LogId, Millis};
use fairtail_machine::{CatalogueView, Effect, Machine, ReplicaError, RequestId};
use foldhash::HashMap;

use crate::assignment::Assignment;
use crate::config::DriverLimits;
use crate::context::{Context, MemoryUse};
use crate::group::Group;
use crate::job::{DiskError, JobResult};
use crate::log_scan::LogScan;
use crate::message::PeerMessage;
use crate::output::Output;
use crate::peers::{PeerHistory, Peers};
use crate::shutdown::Shutdown;
use crate::state::requests::LeaderInput;
use crate::stats::StatsVisitor;

type LogEffect<M> = (LogId, Effect<<M as Machine>::Response, <M as Machine>::Task>);

pub enum Input<M: Machine> {
    /// Takes on a group, or the reason that it could not be opened.
    Add(LogId, Result<Box<Group<M>>, ReplicaError>),
    /// The reply comes out of [`Driver::drain_effects`].
    Request(LogId, RequestId, M::Request),
    /// The caller of a request has gone. The request is still answered.
    Cancel(LogId, RequestId),
    /// The outcome of a machine's task.
    Event(LogId, M::Event),
    Peer(LogId, PeerMessage),
    Assign(LogId, Box<Assignment>),
    /// Every change must come, in order: a node that was gone for a moment may have restarted.
    Peers(Arc<Peers>),
    /// Has a log seal its open segment, and so upload it as a fragment of its own.
    Seal(LogId),
    /// Whether the node refuses new messages for lack of space.
    DiskLow(bool),
    /// The result of an [`Output::Run`] or an [`Output::Archive`].
    Done(LogId, JobResult),
    /// Lets a group go. [`Output::Removed`] follows.
    Remove(LogId),
    /// Uploads and syncs every log's tail. [`Output::StopStatus`] reports the progress.
    Stop,
    /// Has a stop wait for no more uploads.
    AbandonUploads,
    Stats(Box<dyn StatsVisitor<M>>),
}

pub struct Driver<M: Machine> {
    groups: HashMap<LogId, ScheduledGroup<M>>,
    /// The keys of `groups`, in order.
    logs: BTreeSet<LogId>,
    /// The logs that get a turn in the next [`Self::advance`].
    runnable: Vec<LogId>,
    timers: BTreeSet<(Millis, LogId)>,
    context: Context,
    effects: Vec<LogEffect<M>>,
    peer_history: PeerHistory,
    /// Wakes every log after a change of peers, or of the disk's state.
    peer_scan: Option<LogScan>,
    /// The version of the peers at the start of the latest such scan.
    scanned_peers: u64,
    stats_scans: VecDeque<StatsScan<M>>,
    shutdown: Option<Shutdown>,
}

/// A group, and what its driver tracks for it.
struct ScheduledGroup<M: Machine> {
    /// Once the group is gone, what requests are refused with.
    group: Result<Box<Group<M>>, ReplicaError>,
    /// A group that has just been closed, until its last effects are taken.
    closed: Option<Box<Group<M>>>,
    running_jobs: usize,
    is_runnable: bool,
    timer: Option<Millis>,
    /// The version of the peers that the group has acted on.
    seen_peers: u64,
    /// Its part of [`Context::memory`].
    memory: MemoryUse,
    /// A failure that is reported once no job is running.
    unreported_failure: Option<DiskError>,
    is_removed: bool,
}

struct StatsScan<M> {
    visitor: Box<dyn StatsVisitor<M>>,
    position: LogScan,
    led: u64,
}

impl<M: Machine> ScheduledGroup<M> {
    /// Calls the group, if it is running, and stops it if the call fails.
    fn call(
        &mut self,
        context: &mut Context,
        action: impl FnOnce(&mut Group<M>, &mut Context) -> Result<(), DiskError>,
    ) {
        let Ok(group) = &mut self.group else { return };
        let outcome = action(group, context);
        self.running_jobs += std::mem::take(&mut context.jobs_started);
        if let Err(error) = outcome {
            tracing::error!(log = %group.id(), %error, "the log has stopped");
            let message = error.message.clone();
            self.close(
                &ReplicaError::Failed(message.clone()),
                ReplicaError::Stopped(message),
                context,
            );
            self.unreported_failure = Some(error);
        }
    }

    /// Fails the requests that are under way with `cause`, and later ones with `refusal`.
    fn close(&mut self, cause: &ReplicaError, refusal: ReplicaError, context: &mut Context) {
        if let Ok(mut group) = std::mem::replace(&mut self.group, Err(refusal)) {
            group.close(cause, context);
            self.closed = Some(group);
        }
    }

    fn take_effects(&mut self, log: LogId, effects: &mut Vec<LogEffect<M>>, context: &mut Context) {
        if let Some(group) = self.group.as_mut().ok().or(self.closed.as_mut()) {
            effects.extend(group.drain_effects().map(|effect| (log, effect)));
        }
        context.outputs.extend(self.closed.take().map(|group| Output::Drop(group)));
    }

    fn upload_progress(&self) -> u64 {
        self.group.as_ref().map_or(0, |group| group.upload_progress())
    }
}

impl<M: Machine> Driver<M> {
    pub fn new(seed: u64, limits: DriverLimits, catalogue: Box<dyn CatalogueView>) -> Self {
        Self {
            groups: HashMap::default(),
            logs: BTreeSet::new(),
            runnable: Vec::new(),
            timers: BTreeSet::new(),
            context: Context::new(seed, limits, catalogue),
            effects: Vec::new(),
            peer_history: PeerHistory::default(),
            peer_scan: None,
            scanned_peers: 0,
            stats_scans: VecDeque::new(),
            shutdown: None,
        }
    }

    pub fn group(&self, log: LogId) -> Option<&Group<M>> {
        self.groups.get(&log)?.group.as_deref().ok()
    }

    /// The bytes of records that wait for the disk, in all logs.
    pub fn unwritten_bytes(&self) -> u64 {
        self.context.memory.unwritten
    }

    /// Takes one input. What follows from it is done by [`Self::advance`], for many at once.
    pub fn handle(&mut self, input: Input<M>, now: Millis) {
        self.context.now = now;
        match input {
            Input::Add(log, group) => self.add(log, group),
            Input::Request(log, id, request) => self.request(log, id, request),
            Input::Cancel(log, id) => {
                if let Some((group, _)) = self.wake_group(log) {
                    group.cancel(id, now);
                }
            }
            Input::Event(log, event) => {
                if let Some((group, context)) = self.wake_group(log) {
                    group.request(LeaderInput::Event(event), context);
                }
            }
            Input::Peer(log, message) => match self.wake(log) {
                Some((scheduled, context)) if scheduled.group.is_ok() => {
                    scheduled.call(context, |group, context| group.step(message, context));
                }
                _ => {
                    let answer = message.absent_reply().map(|absent| Output::Send(log, absent));
                    self.context.outputs.extend(answer);
                }
            },
            Input::Assign(log, assignment) => {
                if let Some((group, _)) = self.wake_group(log) {
                    group.assign(*assignment);
                }
            }
            Input::Peers(peers) => {
                self.peer_history.record(&self.context.peers, &peers);
                self.context.peers = peers;
            }
            Input::Seal(log) => {
                if let Some((group, _)) = self.wake_group(log) {
                    group.seal_soon();
                }
            }
            Input::DiskLow(is_low) => {
                self.context.is_disk_low = is_low;
                self.peer_scan = Some(LogScan::default());
            }
            Input::Done(log, result) => {
                let Some((scheduled, context)) = self.wake(log) else { return };
                scheduled.running_jobs -= 1;
                if scheduled.group.is_ok() {
                    scheduled.call(context, |group, context| group.complete(result?, context));
                } else {
                    context.drop_later(result);
                }
            }
            Input::Remove(log) => match self.wake(log) {
                Some((scheduled, context)) => {
                    let refusal = ReplicaError::NotLeader { leader: None };
                    scheduled.close(&ReplicaError::Interrupted, refusal, context);
                    scheduled.is_removed = true;
                }
                None => self.context.outputs.push(Output::Removed(log)),
            },
            Input::Stop => {
                for log in self.logs.clone() {
                    if let Some((group, _)) = self.wake_group(log) {
                        group.begin_stop(now);
                    }
                }
                self.shutdown = Some(Shutdown::new(self.logs.clone()));
            }
            Input::AbandonUploads => self.close_all(),
            Input::Stats(visitor) => {
                self.stats_scans.push_back(StatsScan {
                    visitor,
                    position: LogScan::default(),
                    led: 0,
                });
            }
        }
    }

    fn request(&mut self, log: LogId, id: RequestId, request: M::Request) {
        let refusal = match self.wake(log) {
            Some((scheduled, context)) => match &mut scheduled.group {
                Ok(group) => return group.request(LeaderInput::Request(id, request), context),
                Err(refusal) => refusal.clone(),
            },
            None => ReplicaError::NotLeader { leader: None },
        };
        self.effects.push((log, Effect::Reply(id, Err(refusal.into()))));
    }

    fn add(&mut self, log: LogId, group: Result<Box<Group<M>>, ReplicaError>) {
        let scheduled = ScheduledGroup {
            group,
            closed: None,
            running_jobs: 0,
            is_runnable: false,
            timer: None,
            seen_peers: self.peer_history.version(),
            memory: MemoryUse::default(),
            unreported_failure: None,
            is_removed: false,
        };
        self.forget(log);
        self.groups.insert(log, scheduled);
        self.logs.insert(log);
        self.wake(log);
        match self.shutdown.as_ref().map(|shutdown| shutdown.has_closed) {
            None => {}
            Some(false) => self.begin_last_upload(log),
            // The node no longer waits for this driver, so no quorum may count on the replica.
            Some(true) => {
                if let Some((group, context)) = self.wake_group(log) {
                    group.close_for_stop(context);
                }
            }
        }
    }

    fn forget(&mut self, log: LogId) {
        let Some(mut scheduled) = self.groups.remove(&log) else { return };
        scheduled.take_effects(log, &mut self.effects, &mut self.context);
        self.logs.remove(&log);
        if let Some(armed) = scheduled.timer {
            self.timers.remove(&(armed, log));
        }
        self.context.memory.replace_part(scheduled.memory, MemoryUse::default());
        self.context.elections.release(log);
        self.context.elections.stop_waiting(log);
    }

    /// Schedules a turn for a log. Its group first learns of any change of peers, so that it sees
    /// inputs in their order even if the scan has not reached it.
    fn wake(&mut self, log: LogId) -> Option<(&mut ScheduledGroup<M>, &mut Context)> {
        let scheduled = self.groups.get_mut(&log)?;
        if !std::mem::replace(&mut scheduled.is_runnable, true) {
            self.runnable.push(log);
        }
        let version = self.peer_history.version();
        let seen = std::mem::replace(&mut scheduled.seen_peers, version);
        if seen != version
            && let Ok(group) = &mut scheduled.group
        {
            group.peers_changed(&self.peer_history.since(seen), &self.context);
        }
        Some((scheduled, &mut self.context))
    }

    fn wake_group(&mut self, log: LogId) -> Option<(&mut Group<M>, &mut Context)> {
        let (scheduled, context) = self.wake(log)?;
        Some((scheduled.group.as_deref_mut().ok()?, context))
    }

    /// Runs one turn, and returns the work that is left to the node.
    pub fn advance(&mut self, now: Millis) -> impl Iterator<Item = Output> {
        self.context.now = now;
        self.fire_timers();
        self.scan_peers();
        while let Some(log) = self.context.elections.grant_next() {
            self.wake(log);
        }
        loop {
            for n in 0..self.runnable.len() {
                self.advance_log(self.runnable[n]);
            }
            self.runnable.clear();
            self.advance_shutdown();
            if self.runnable.is_empty() {
                break;
            }
        }
        self.scan_stats();
        self.context.outputs.drain(..)
    }

    /// The machines' replies and tasks, since the last call.
    pub fn drain_effects(&mut self) -> impl Iterator<Item = LogEffect<M>> {
        self.effects.drain(..)
    }

    /// When to call [`Self::advance`] if no input comes. Idle logs set no deadline.
    pub fn deadline(&self) -> Option<Millis> {
        let has_work_left = self.peer_scan.is_some()
            || self.scanned_peers != self.peer_history.version()
            || !self.stats_scans.is_empty()
            || !self.runnable.is_empty()
            || self.context.elections.can_grant();
        if has_work_left { Some(0) } else { self.timers.first().map(|&(at, _)| at) }
    }

    fn fire_timers(&mut self) {
        for _ in 0..self.context.limits.logs_per_turn {
            let due = self.timers.first().filter(|&&(at, _)| at <= self.context.now);
            let Some(&(_, log)) = due else { return };
            self.timers.pop_first();
            if let Some((scheduled, _)) = self.wake(log) {
                scheduled.timer = None;
            }
        }
    }

    /// A scan runs to its end before the next starts, so that a flapping peer starves no log.
    fn scan_peers(&mut self) {
        let version = self.peer_history.version();
        if self.peer_scan.is_none() && self.scanned_peers != version {
            self.peer_scan = Some(LogScan::default());
            self.scanned_peers = version;
        }
        let Some(position) = &mut self.peer_scan else { return };
        let count = self.context.limits.logs_per_turn;
        let logs = position.next_logs(&self.logs, count);
        if logs.len() < count {
            self.peer_scan = None;
        }
        for log in logs {
            self.wake(log);
        }
    }

    fn scan_stats(&mut self) {
        let Some(mut scan) = self.stats_scans.pop_front() else { return };
        let count = self.context.limits.logs_per_turn;
        let logs = scan.position.next_logs(&self.logs, count);
        for log in &logs {
            let Some(ScheduledGroup { group: Ok(group), .. }) = self.groups.get_mut(log) else {
                continue;
            };
            scan.led += u64::from(group.is_ready_leader());
            if let Some(stats) = group.log_stats(&self.context) {
                scan.visitor.visit(stats);
            }
            // A machine may have begun to compute its next stats.
            if group.deadline().is_some_and(|at| at <= self.context.now) {
                self.wake(*log);
            }
        }
        if logs.len() < count {
            scan.visitor.finish(scan.led, self.context.commits.clone());
        } else {
            self.stats_scans.push_front(scan);
        }
    }

    fn advance_log(&mut self, log: LogId) {
        let Some(scheduled) = self.groups.get_mut(&log) else { return };
        let context = &mut self.context;
        scheduled.is_runnable = false;
        match self.shutdown.as_mut().filter(|shutdown| !shutdown.is_queued(log)) {
            None => scheduled.call(context, Group::advance),
            Some(shutdown) => advance_stopping_log(log, scheduled, shutdown, context),
        }
        scheduled.take_effects(log, &mut self.effects, context);

        let group = scheduled.group.as_deref().ok();
        if !group.is_some_and(Group::holds_election_permit) {
            context.elections.release(log);
        }
        let memory = group.map(Group::memory_use).unwrap_or_default();
        context.memory.replace_part(std::mem::replace(&mut scheduled.memory, memory), memory);

        // A timer that fires early only costs a turn, so it is only ever moved to an earlier time.
        // An overdue timer is set to now, which puts it behind the other overdue ones.
        let deadline = group.and_then(Group::deadline).map(|at| at.max(context.now));
        if let Some(at) = deadline.filter(|&at| scheduled.timer.is_none_or(|armed| at < armed)) {
            if let Some(armed) = scheduled.timer.replace(at) {
                self.timers.remove(&(armed, log));
            }
            self.timers.insert((at, log));
        }

        if scheduled.running_jobs > 0 {
            return;
        }
        if scheduled.is_removed {
            context.outputs.push(Output::Removed(log));
            self.forget(log);
            if let Some(shutdown) = &mut self.shutdown {
                shutdown.forget(log);
            }
        } else if let Some(DiskError { is_shortage, .. }) = scheduled.unreported_failure.take() {
            context.outputs.push(Output::Stopped { log, is_shortage });
        }
    }

    fn advance_shutdown(&mut self) {
        while let Some(log) = self.next_upload() {
            self.begin_last_upload(log);
        }
        if self.shutdown.as_ref().is_some_and(Shutdown::is_drained) {
            self.close_all();
        }
        if let Some(status) = self.shutdown.as_mut().and_then(Shutdown::changed_status) {
            self.context.outputs.push(Output::StopStatus(Box::new(status)));
        }
    }

    fn next_upload(&mut self) -> Option<LogId> {
        let Self { groups, context, shutdown, .. } = self;
        shutdown.as_mut()?.next_upload(|log| {
            let group = groups.get(&log).and_then(|scheduled| scheduled.group.as_ref().ok());
            group.is_some_and(|group| group.has_staying_quorum(&context.peers))
        })
    }

    fn begin_last_upload(&mut self, log: LogId) {
        if let Some((group, context)) = self.wake_group(log) {
            group.begin_last_upload(context.now);
        }
    }

    fn close_all(&mut self) {
        let Some(mut shutdown) = self.shutdown.take_if(|shutdown| !shutdown.has_closed) else {
            return;
        };
        for log in self.logs.clone() {
            let (scheduled, context) = self.wake(log).expect("every listed log has an entry");
            match scheduled.group.as_mut().map(|group| group.close_for_stop(context)) {
                Ok(true) => shutdown.status.unstored.push(log),
                Err(ReplicaError::Stopped(_)) => shutdown.status.failed.push(log),
                _ => {}
            }
        }
        shutdown.close(self.logs.clone());
        self.shutdown = Some(shutdown);
    }
}

/// Gives a log its turn, and tells the shutdown how far the log has come.
fn advance_stopping_log<M: Machine>(
    log: LogId,
    scheduled: &mut ScheduledGroup<M>,
    shutdown: &mut Shutdown,
    context: &mut Context,
) {
    let progress_before = scheduled.upload_progress();
    scheduled.call(context, Group::advance);
    if shutdown.is_active(log) && progress_before < scheduled.upload_progress() {
        shutdown.status.progress += 1;
    }
    let has_jobs = scheduled.running_jobs > 0;
    let mut is_finished = true;
    scheduled.call(context, |group, context| {
        is_finished = if shutdown.has_closed {
            group.sync_for_stop(context)
        } else {
            group.is_ready_to_close(has_jobs, context)
        };
        Ok(())
    });
    shutdown.set_finished(log, is_finished);
}
