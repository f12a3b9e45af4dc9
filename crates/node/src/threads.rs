//! Starts the node's own threads, each of which serves an [`Inbox`]. In a simulation they are tasks.

use std::sync::Arc;
#[cfg(feature = "simulation")]
use std::{collections::VecDeque, time::Duration};

use crate::event_loop::{EventLoop, SharedLoop, Task};
use crate::inbox::Inbox;
use crate::platform::Platform;
#[cfg(feature = "simulation")]
use crate::simulation::{Scheduler, ThreadKind};

#[derive(Clone)]
pub(crate) struct Threads {
    pub cores: usize,
    #[cfg(feature = "simulation")]
    scheduler: Option<Arc<dyn Scheduler>>,
}

impl Threads {
    pub(crate) fn of(platform: &dyn Platform) -> Self {
        Self {
            cores: platform.cores(),
            #[cfg(feature = "simulation")]
            scheduler: platform.scheduler(),
        }
    }

    /// Starts a thread that runs one task at a time. Several may share an inbox.
    pub(crate) fn start_worker(&self, name: &str, inbox: Arc<Inbox<Task>>) {
        #[cfg(feature = "simulation")]
        if let Some(scheduler) = self.scheduler.clone() {
            tokio::spawn(async move {
                loop {
                    inbox.has_item().await;
                    let task = inbox.take_one();
                    scheduler.turn(ThreadKind::Disk).await;
                    task();
                }
            });
            return;
        }
        spawn(name, move || {
            loop {
                inbox.take_one()();
            }
        });
    }

    /// `disk_threads` take the loop's writes while its own thread cannot.
    pub(crate) fn start_event_loop<L: EventLoop>(
        &self,
        name: &str,
        inbox: Arc<Inbox<L::Mail>>,
        disk_threads: Arc<Inbox<Task>>,
        event_loop: L,
    ) {
        #[cfg(feature = "simulation")]
        if let Some(scheduler) = self.scheduler.clone() {
            tokio::spawn(async move {
                let mut event_loop = event_loop;
                let mut arrived = VecDeque::new();
                let mut writes = VecDeque::new();
                loop {
                    match event_loop.time_limit() {
                        Some(limit) => _ = tokio::time::timeout(limit, inbox.has_item()).await,
                        None => inbox.has_item().await,
                    }
                    scheduler.turn(ThreadKind::Driver).await;
                    inbox.take_all(&mut arrived, Some(Duration::ZERO));
                    event_loop.step(&mut arrived, &mut writes);
                    writes.drain(..).for_each(|write| disk_threads.push::<Task>(write));
                    tokio::task::consume_budget().await;
                }
            });
            return;
        }
        let shared = Arc::new(SharedLoop::new(event_loop, inbox, disk_threads));
        let standby = shared.clone();
        let standby = spawn("standby", move || standby.run_standby());
        spawn(name, move || shared.run_primary(&standby));
    }
}

/// A thread that the node cannot do without: if it panics, the process ends.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::thread::Thread {
    let guarded = move || {
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err() {
            std::process::abort();
        }
    };
    let started = std::thread::Builder::new().name(name.into()).spawn(guarded);
    started.expect("a thread can start").thread().clone()
}
