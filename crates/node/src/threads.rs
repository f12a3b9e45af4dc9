//! Starts the node's own threads, each of which serves an [`Inbox`]. In a simulation they are tasks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::inbox::Inbox;
use crate::platform::Platform;
#[cfg(feature = "simulation")]
use crate::simulation::{Scheduler, ThreadKind};

pub(crate) type Task = Box<dyn FnOnce() + Send>;

/// The body of a thread that takes all its mail at once.
pub(crate) trait EventLoop: Send + 'static {
    type Mail: Send;

    /// How long it may wait for mail. None is for ever.
    fn time_limit(&self) -> Option<Duration>;
    /// Drains `arrived`, which is empty if the time limit has run out.
    fn step(&mut self, arrived: &mut VecDeque<Self::Mail>);
}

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

    pub(crate) fn start_event_loop<L: EventLoop>(
        &self,
        name: &str,
        inbox: Arc<Inbox<L::Mail>>,
        mut event_loop: L,
    ) {
        let mut arrived = VecDeque::new();
        #[cfg(feature = "simulation")]
        if let Some(scheduler) = self.scheduler.clone() {
            tokio::spawn(async move {
                loop {
                    match event_loop.time_limit() {
                        Some(limit) => _ = tokio::time::timeout(limit, inbox.has_item()).await,
                        None => inbox.has_item().await,
                    }
                    scheduler.turn(ThreadKind::Driver).await;
                    inbox.take_all(&mut arrived, Some(Duration::ZERO));
                    event_loop.step(&mut arrived);
                    tokio::task::consume_budget().await;
                }
            });
            return;
        }
        spawn(name, move || {
            loop {
                inbox.take_all(&mut arrived, event_loop.time_limit());
                event_loop.step(&mut arrived);
            }
        });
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
