//! The threads that do the drivers' disk work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use fairtail_histogram::Histogram;
use fairtail_log::LogId;
use fairtail_raft::{Job, JobResult, Priority};
use fairtail_replica::{DiskTask, Journal, ReplicaFiles};
use fairtail_rpc::Network;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use crate::event_loop::Task;
use crate::inbox::Inbox;
use crate::tails::SharedTails;
use crate::threads::Threads;

/// How many logs can sync their own files at once.
const APPEND_THREADS: usize = 8;
const FETCH_THREADS: usize = 2;
const MAINTENANCE_THREADS: usize = 2;

/// What the node must act on. A log tells of each once, until it is opened or placed again.
pub(crate) enum Notice {
    Stopped { log: LogId, is_shortage: bool },
    MoveCompleted { log: LogId, placement: u64 },
}

/// Shared by all of a node's drivers. Each [`Priority`] has its own threads, so that a snapshot or
/// a lagging follower never holds up an append that a client waits for.
#[derive(Clone)]
pub(crate) struct Workers {
    pub appends: Arc<Inbox<Task>>,
    fetches: Arc<Inbox<Task>>,
    maintenance: Arc<Inbox<Task>>,
    commits: Arc<Commits>,
    /// Notified when the journal is filling up.
    pub checkpoint_due: Arc<Notify>,
    pub tails: Arc<SharedTails>,
    pub threads: Threads,
    pub sync_times: Arc<Mutex<Histogram>>,
    pub runtime: tokio::runtime::Handle,
    pub network: Arc<Network>,
    pub notices: mpsc::UnboundedSender<Notice>,
}

impl Workers {
    pub(crate) fn start(
        threads: Threads,
        runtime: tokio::runtime::Handle,
        network: Arc<Network>,
        journal: Arc<Journal>,
        notices: mpsc::UnboundedSender<Notice>,
    ) -> Self {
        let start = |name, count| {
            let inbox = Arc::new(Inbox::<Task>::default());
            for _ in 0..count {
                threads.start_worker(name, inbox.clone());
            }
            inbox
        };
        let commits = Arc::new(Commits {
            journal,
            journal_thread: start("journal", 1),
            sync_threads: start("sync", APPEND_THREADS),
            sync_times: Arc::default(),
            checkpoint_due: Arc::default(),
            is_journal_failing: false.into(),
        });
        Self {
            appends: commits.sync_threads.clone(),
            fetches: start("fetch", FETCH_THREADS),
            maintenance: start("maintenance", MAINTENANCE_THREADS),
            sync_times: commits.sync_times.clone(),
            checkpoint_due: commits.checkpoint_due.clone(),
            commits,
            tails: Arc::default(),
            threads,
            runtime,
            network,
            notices,
        }
    }

    /// Starts a job. The part that only writes to the page cache goes in `quick_writes`.
    pub(crate) fn run(
        &self,
        files: &ReplicaFiles,
        job: Job,
        quick_writes: &mut VecDeque<Task>,
        on_done: impl FnOnce(JobResult) + Send + 'static,
    ) {
        let inbox = match job.priority() {
            Priority::Append => &self.appends,
            Priority::Fetch => &self.fetches,
            Priority::Maintenance => &self.maintenance,
        };
        let has_buffered_write = job.has_buffered_write();
        let is_commit_sync = job.is_commit_sync();
        let task = files.submit(job);
        match (has_buffered_write, is_commit_sync) {
            (true, false) => quick_writes.push_back(Box::new(move || on_done(task.run()))),
            (true, true) => {
                let commits = self.commits.clone();
                quick_writes.push_back(Box::new(move || commits.write_and_sync(task, on_done)));
            }
            (false, false) => inbox.push::<Task>(Box::new(move || on_done(task.run()))),
            (false, true) => self.commits.sync_alone(task, on_done),
        }
    }

    pub(crate) fn drop_later(&self, value: impl Send + 'static) {
        self.maintenance.push::<Task>(Box::new(move || drop(value)));
    }
}

/// Makes the appends durable that clients wait for.
struct Commits {
    journal: Arc<Journal>,
    journal_thread: Arc<Inbox<Task>>,
    sync_threads: Arc<Inbox<Task>>,
    sync_times: Arc<Mutex<Histogram>>,
    checkpoint_due: Arc<Notify>,
    /// So that a disk that stays full is reported once.
    is_journal_failing: AtomicBool,
}

impl Commits {
    fn write_and_sync(
        self: Arc<Self>,
        task: DiskTask,
        on_done: impl FnOnce(JobResult) + Send + 'static,
    ) {
        let Some(entry) = task.write() else { return self.sync_alone(task, on_done) };
        let commits = self.clone();
        let on_commit = move |is_durable| match is_durable {
            true => on_done(task.finish_journaled()),
            false => commits.sync_alone(task, on_done),
        };
        if self.journal.append(entry, Box::new(on_commit)) {
            self.journal_thread.clone().push::<Task>(Box::new(move || self.commit_journal()));
        }
    }

    fn commit_journal(&self) {
        // The time is recorded first, so that it is the disk's alone and no reply overtakes it.
        let outcome = timed(&self.sync_times, || self.journal.commit()).notify();
        let was_failing = self.is_journal_failing.swap(outcome.is_err(), Relaxed);
        if let Some(error) = outcome.err().filter(|_| !was_failing) {
            tracing::warn!(%error, "the journal has failed, so logs sync their own files");
        }
        if self.journal.files().is_checkpoint_due() {
            self.checkpoint_due.notify_one();
        }
    }

    /// Syncs the log's own files.
    fn sync_alone(&self, task: DiskTask, on_done: impl FnOnce(JobResult) + Send + 'static) {
        let times = self.sync_times.clone();
        self.sync_threads.push::<Task>(Box::new(move || on_done(timed(&times, || task.run()))));
    }
}

fn timed<T>(times: &Mutex<Histogram>, sync: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = sync();
    times.lock().record(began.elapsed());
    result
}
