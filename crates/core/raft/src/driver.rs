//! Owns many groups, and moves forward those that have input or a deadline.

use std::collections::BTreeSet;
use std::sync::Arc;

use fairtail_histogram::Histogram;
use fairtail_log::{LogId, Millis};
use fairtail_machine::{Effect, RequestId};
use fairtail_tier::Archive;
use foldhash::HashMap;
use tokio::sync::{oneshot, watch};

use crate::group::Incoming;
use crate::leader::FindQueue;
use crate::shutdown::Shutdown;
use crate::{
    Done, DriverStats, Error, Group, Intent, Job, LogStats, Machine, PeerMessage, Peers, StopStatus,
};

type LogEffect<M> = (LogId, Effect<<M as Machine>::Response, <M as Machine>::Task>);
type Visit<M> = Box<dyn FnOnce(&mut Driver<M>) + Send>;

pub enum Input<M: Machine> {
    /// Takes on a group, or the reason that it could not be opened.
    Add(LogId, Result<Box<Group<M>>, Error>),
    /// Its reply comes out of [`Driver::drain_effects`].
    Request(LogId, RequestId, M::Request),
    /// The caller of a request has gone. The request is still answered.
    Cancel(LogId, RequestId),
    /// The outcome of a machine's task.
    Event(LogId, M::Event),
    Peer(LogId, PeerMessage),
    Intend(LogId, Box<Intent>),
    /// Every change must come, in order: a node that was gone for a moment may have restarted.
    Peers(Arc<Peers>),
    Done(LogId, Done),
    /// Lets a group go, and answers once nothing is using its files.
    Remove(LogId, oneshot::Sender<()>),
    /// Uploads and syncs every tail, and reports how that stands.
    Stop(watch::Sender<StopStatus>),
    /// Has a stop wait for no more uploads.
    AbandonUploads,
    /// Runs on the driver's thread, between two other inputs.
    Visit(Visit<M>),
}

/// Work for the driver's surroundings. `Run` and `Archive` come back as an [`Input::Done`].
pub enum Output {
    Send(LogId, PeerMessage),
    Run(LogId, Box<Job>),
    Archive(Box<Archive>),
    /// The replica has stopped. If only for lack of space or descriptors, it can be opened and added again.
    Stopped {
        log: LogId,
        is_shortage: bool,
    },
    /// The log's members are those of this version of its [`Intent`].
    Settled(LogId, u64),
}

/// What a group may use while it is moved forward.
pub(crate) struct Turn {
    pub now: Millis,
    pub rng: fastrand::Rng,
    pub peers: Arc<Peers>,
    pub outputs: Vec<Output>,
    pub commits: Histogram,
    pub find_queue: FindQueue,
}

struct Slot<M: Machine> {
    group: Result<Box<Group<M>>, Error>,
    /// A group that has just been closed, until its last effects are taken.
    closed: Option<Box<Group<M>>>,
    jobs: usize,
    is_touched: bool,
    timer: Option<Millis>,
    on_removed: Vec<oneshot::Sender<()>>,
    /// Told once no job is left.
    last_word: Option<Output>,
}

pub struct Driver<M: Machine> {
    slots: HashMap<LogId, Slot<M>>,
    touched: Vec<LogId>,
    timers: BTreeSet<(Millis, LogId)>,
    turn: Turn,
    effects: Vec<LogEffect<M>>,
    shutdown: Option<Shutdown>,
}

impl<M: Machine> Slot<M> {
    /// Any error from the disk stops the log: after a failed sync, the page cache may show
    /// what the disk does not hold.
    fn run(
        &mut self,
        turn: &mut Turn,
        action: impl FnOnce(&mut Group<M>, &mut Turn) -> Result<(), fairtail_storage::Error>,
    ) {
        if let Ok(group) = &mut self.group
            && let Err(error) = action(group, turn)
        {
            tracing::error!(log = %group.id(), %error, "the log has stopped");
            let (log, is_shortage) = (group.id(), error.is_shortage());
            self.last_word = Some(Output::Stopped { log, is_shortage });
            let cause = Arc::<str>::from(error.to_string());
            group.close(&Error::Failed(cause.clone()), turn);
            self.closed = std::mem::replace(&mut self.group, Err(Error::Stopped(cause))).ok();
        }
    }
}

impl<M: Machine> Driver<M> {
    pub fn new(seed: u64, find_queue: FindQueue) -> Self {
        let turn = Turn {
            now: 0,
            rng: fastrand::Rng::with_seed(seed),
            peers: Arc::default(),
            outputs: Vec::new(),
            commits: Histogram::default(),
            find_queue,
        };
        Self {
            slots: HashMap::default(),
            touched: Vec::new(),
            timers: BTreeSet::new(),
            turn,
            effects: Vec::new(),
            shutdown: None,
        }
    }

    pub fn group(&self, log: LogId) -> Option<&Group<M>> {
        self.slots.get(&log)?.group.as_deref().ok()
    }

    /// Takes one input. What follows from it is done by [`Self::advance`], for many at once.
    pub fn handle(&mut self, input: Input<M>, now: Millis) {
        self.turn.now = now;
        match input {
            Input::Add(log, group) => {
                let slot = Slot {
                    group,
                    closed: None,
                    jobs: 0,
                    is_touched: false,
                    timer: None,
                    on_removed: Vec::new(),
                    last_word: None,
                };
                if let Some(Slot { closed: Some(mut old), .. }) = self.slots.insert(log, slot) {
                    self.effects.extend(old.drain_effects().map(|effect| (log, effect)));
                }
                self.touch(log);
                if self.shutdown.is_some() {
                    self.begin_last_upload(log);
                }
            }
            Input::Request(log, id, request) => {
                let cause = match self.touch(log) {
                    Some((Slot { group: Ok(group), .. }, turn)) => {
                        return group.request(Incoming::Request(id, request), turn);
                    }
                    Some((Slot { group: Err(cause), .. }, _)) => cause.clone(),
                    None => Error::NotLeader { leader: None },
                };
                self.effects.push((log, Effect::Reply(id, Err(cause.into()))));
            }
            Input::Cancel(log, id) => {
                if let Some((Slot { group: Ok(group), .. }, _)) = self.touch(log) {
                    group.cancel(id, now);
                }
            }
            Input::Event(log, event) => {
                if let Some((Slot { group: Ok(group), .. }, turn)) = self.touch(log) {
                    group.request(Incoming::Event(event), turn);
                }
            }
            Input::Peer(log, message) => match self.touch(log) {
                Some((slot @ Slot { group: Ok(_), .. }, turn)) => {
                    slot.run(turn, |group, turn| group.step(message, turn))
                }
                _ => self.turn.outputs.extend(message.bounce().map(|m| Output::Send(log, m))),
            },
            Input::Intend(log, intent) => {
                if let Some((Slot { group: Ok(group), .. }, _)) = self.touch(log) {
                    group.intend(*intent);
                }
            }
            Input::Peers(peers) => {
                let before = std::mem::replace(&mut self.turn.peers, peers);
                for log in self.slots.keys().copied().collect::<BTreeSet<_>>() {
                    if let Some((Slot { group: Ok(group), .. }, turn)) = self.touch(log) {
                        group.peers_changed(&before, turn);
                    }
                }
            }
            Input::Done(log, done) => {
                if let Some(shutdown) = &mut self.shutdown {
                    shutdown.note_job_done(log);
                }
                if let Some((slot, turn)) = self.touch(log) {
                    slot.jobs -= 1;
                    slot.run(turn, |group, turn| group.finish((*done.0)?, turn));
                }
            }
            Input::Remove(log, on_removed) => {
                if let Some((slot, turn)) = self.touch(log) {
                    if let Ok(group) = &mut slot.group {
                        group.close(&Error::Interrupted, turn);
                    }
                    let removed = Err(Error::NotLeader { leader: None });
                    if let Ok(group) = std::mem::replace(&mut slot.group, removed) {
                        slot.closed = Some(group);
                    }
                    slot.on_removed.push(on_removed);
                }
            }
            Input::Stop(report) => {
                let logs: BTreeSet<LogId> = self.slots.keys().copied().collect();
                for &log in &logs {
                    if let Some((Slot { group: Ok(group), .. }, _)) = self.touch(log) {
                        group.begin_stop(now);
                    }
                }
                self.shutdown = Some(Shutdown::new(logs, report));
            }
            Input::AbandonUploads => self.close_all(),
            Input::Visit(visit) => visit(self),
        }
    }

    /// The logs come in no order.
    pub fn stats<T>(&mut self, look: impl Fn(LogStats<'_, M>) -> T) -> DriverStats<T> {
        let mut stats =
            DriverStats { commits: self.turn.commits.clone(), ..DriverStats::default() };
        for group in self.slots.values_mut().filter_map(|slot| slot.group.as_mut().ok()) {
            stats.led += u64::from(group.is_serving());
            stats.logs.extend(group.log_stats(&self.turn).map(&look));
        }
        stats
    }

    fn touch(&mut self, log: LogId) -> Option<(&mut Slot<M>, &mut Turn)> {
        let slot = self.slots.get_mut(&log)?;
        if !std::mem::replace(&mut slot.is_touched, true) {
            self.touched.push(log);
        }
        Some((slot, &mut self.turn))
    }

    /// Writes, applies and answers all that it can, and returns the work that is left to others.
    pub fn advance(&mut self, now: Millis) -> impl Iterator<Item = Output> {
        self.turn.now = now;
        while let Some(&(at, log)) = self.timers.first()
            && at <= now
        {
            self.timers.pop_first();
            if let Some((slot, _)) = self.touch(log) {
                slot.timer = None;
            }
        }
        loop {
            for n in 0..self.touched.len() {
                self.advance_log(self.touched[n]);
            }
            self.touched.clear();
            self.advance_shutdown();
            if self.touched.is_empty() {
                return self.turn.outputs.drain(..);
            }
        }
    }

    /// The machines' replies and tasks, since the last call.
    pub fn drain_effects(&mut self) -> impl Iterator<Item = LogEffect<M>> {
        self.effects.drain(..)
    }

    fn advance_shutdown(&mut self) {
        while let Some(log) = self.shutdown.as_mut().and_then(Shutdown::next_upload) {
            self.begin_last_upload(log);
        }
        if self.shutdown.as_ref().is_some_and(Shutdown::is_drained) {
            self.close_all();
        }
        if let Some(shutdown) = &mut self.shutdown {
            shutdown.publish();
        }
    }

    fn begin_last_upload(&mut self, log: LogId) {
        if let Some((Slot { group: Ok(group), .. }, turn)) = self.touch(log) {
            group.begin_last_upload(turn.now);
        }
    }

    fn close_all(&mut self) {
        let Some(mut shutdown) = self.shutdown.take_if(|shutdown| !shutdown.has_closed) else {
            return;
        };
        let logs: BTreeSet<LogId> = self.slots.keys().copied().collect();
        for &log in &logs {
            let (slot, turn) = self.touch(log).expect("it has a slot");
            match slot.group.as_mut().map(|group| group.close_for_stop(turn)) {
                Ok(true) => shutdown.status.unstored.push(log),
                Err(Error::Stopped(_)) => shutdown.status.failed.push(log),
                _ => {}
            }
        }
        shutdown.close(logs);
        self.shutdown = Some(shutdown);
    }

    fn advance_log(&mut self, log: LogId) {
        let Some(slot) = self.slots.get_mut(&log) else { return };
        let turn = &mut self.turn;
        slot.is_touched = false;
        let before = turn.outputs.len();
        let shutdown = self.shutdown.as_mut().filter(|shutdown| !shutdown.is_queued(log));
        let progress = |slot: &Slot<M>| slot.group.as_ref().map_or(0, |g| g.upload_progress());
        let progress_before =
            shutdown.as_ref().filter(|shutdown| shutdown.is_active(log)).map(|_| progress(slot));
        slot.run(turn, Group::advance);
        let jobs_started = |turn: &Turn| {
            turn.outputs[before..]
                .iter()
                .filter(|o| matches!(o, Output::Run(..) | Output::Archive(_)))
                .count()
        };
        if let Some(shutdown) = shutdown {
            shutdown.status.progress +=
                u64::from(progress_before.is_some_and(|before| before < progress(slot)));
            let has_jobs = slot.jobs + jobs_started(turn) > 0;
            let is_finished = match &mut slot.group {
                Ok(group) if shutdown.has_closed => group.sync_for_stop(turn),
                Ok(group) => group.is_ready_to_close(has_jobs, turn),
                Err(_) => true,
            };
            shutdown.set_finished(log, is_finished);
        }
        slot.jobs += jobs_started(turn);
        if let Some(group) = slot.group.as_mut().ok().or(slot.closed.as_mut()) {
            self.effects.extend(group.drain_effects().map(|effect| (log, effect)));
        }
        self.effects.extend(slot.closed.take().map(|group| (log, Effect::Drop(group))));

        // A timer that fires early only costs a turn, so it is moved only to be earlier.
        let deadline = slot.group.as_ref().ok().and_then(|group| group.deadline());
        if let Some(at) = deadline.filter(|&at| slot.timer.is_none_or(|armed| at < armed)) {
            if let Some(armed) = slot.timer.replace(at) {
                self.timers.remove(&(armed, log));
            }
            self.timers.insert((at, log));
        }
        if slot.jobs > 0 {
            return;
        }
        if !slot.on_removed.is_empty() {
            if let Some(armed) = slot.timer {
                self.timers.remove(&(armed, log));
            }
            for on_removed in std::mem::take(&mut slot.on_removed) {
                let _ = on_removed.send(());
            }
            self.slots.remove(&log);
            if let Some(shutdown) = &mut self.shutdown {
                shutdown.forget(log);
            }
        } else {
            turn.outputs.extend(slot.last_word.take());
        }
    }

    /// When to call [`Self::advance`] if no input comes. Idle logs set no deadline.
    pub fn deadline(&self) -> Option<Millis> {
        self.timers.first().map(|&(at, _)| at)
    }
}
