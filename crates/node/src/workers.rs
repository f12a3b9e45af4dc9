//! The threads that do the drivers' disk work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use fairtail_histogram::Histogram;
use fairtail_log::LogId;
use fairtail_raft::{Job, JobResult, Priority};
use fairtail_replica::{DiskTask, ReplicaFiles};
use fairtail_rpc::Network;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::event_loop::Task;
use crate::inbox::Inbox;
use crate::threads::Threads;

/// How many logs append at once. File systems merge concurrent fsyncs into one journal commit.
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
        notices: mpsc::UnboundedSender<Notice>,
    ) -> Self {
        let start = |name, count| {
            let inbox = Arc::new(Inbox::<Task>::default());
            for _ in 0..count {
                threads.start_worker(name, inbox.clone());
            }
            inbox
        };
        Self {
            appends: start("sync", APPEND_THREADS),
            fetches: start("fetch", FETCH_THREADS),
            maintenance: start("maintenance", MAINTENANCE_THREADS),
            threads,
            sync_times: Arc::default(),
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
        let sync_times = job.is_commit_sync().then(|| self.sync_times.clone());
        let task = files.submit(job);
        match (has_buffered_write, sync_times) {
            (true, None) => quick_writes.push_back(Box::new(move || on_done(task.run()))),
            (true, Some(times)) => {
                let inbox = inbox.clone();
                quick_writes.push_back(Box::new(move || {
                    task.write();
                    inbox.push::<Task>(Box::new(move || on_done(run_timed(task, &times))));
                }));
            }
            (false, None) => inbox.push::<Task>(Box::new(move || on_done(task.run()))),
            (false, Some(times)) => {
                inbox.push::<Task>(Box::new(move || on_done(run_timed(task, &times))));
            }
        }
    }

    pub(crate) fn drop_later(&self, value: impl Send + 'static) {
        self.maintenance.push::<Task>(Box::new(move || drop(value)));
    }
}

fn run_timed(task: DiskTask, times: &Mutex<Histogram>) -> JobResult {
    let began = Instant::now();
    let result = task.run();
    times.lock().record(began.elapsed());
    result
}
