//! Shares the threads that serve clients.
//!
//! Tokio runs whatever is ready, first come first served, so one tenant's thousand requests would
//! all run before another's one. So costly work takes a turn here first. A thread lets through one
//! quantum of work, and then no more until it has run all that is ready and looked at its sockets.
//! The backlog thus waits in a fair queue, and not in Tokio's. With no backlog, nothing waits.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use fairtail_log::LogId;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::fair_queue::FairQueue;

/// In nanoseconds.
const QUANTUM: u64 = 250_000;
/// More waiting work than this means that the node is short of CPU.
const DEEP_BACKLOG: u64 = 8 * QUANTUM;

static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static THREAD_NUMBER: usize = THREADS.fetch_add(1, Relaxed);
}

/// Whose work it is. Time is shared among users, a user's among logs, and a log's among tenants.
#[derive(Clone, Copy)]
pub struct Flow<'a> {
    /// None where there are no users.
    pub user: Option<&'a str>,
    pub log: LogId,
    pub tenant: &'a [u8],
}

pub struct CpuScheduler {
    /// One for each thread, so that threads share no lock.
    run_queues: Box<[Arc<Mutex<RunQueue>>]>,
    /// Keyed, since clients choose their tenants' names.
    hasher: RandomState,
}

struct RunQueue {
    /// What is left of the quantum. While it is zero, a task is under way to renew it.
    credit: u64,
    waiting: FairQueue<oneshot::Sender<()>>,
    waiting_cost: u64,
}

impl CpuScheduler {
    pub(crate) fn new(threads: usize) -> Self {
        let empty = || RunQueue { credit: QUANTUM, waiting: FairQueue::default(), waiting_cost: 0 };
        let run_queue = |_| Arc::new(Mutex::new(empty()));
        Self { run_queues: (0..threads).map(run_queue).collect(), hasher: RandomState::new() }
    }

    /// Returns when the caller may do work that is estimated to take `cost`.
    pub async fn take_turn(&self, flow: Flow<'_>, cost: Duration) {
        let cost = cost.as_nanos() as u64;
        let run_queue = &self.run_queues[THREAD_NUMBER.with(|n| n % self.run_queues.len())];
        let turn = {
            let mut locked = run_queue.lock();
            if locked.credit > 0 {
                locked.credit = locked.credit.saturating_sub(cost);
                if locked.credit == 0 {
                    tokio::spawn(grant_turns(run_queue.clone()));
                }
                return;
            }
            let path =
                [self.hasher.hash_one(flow.user), flow.log.0, self.hasher.hash_one(flow.tenant)];
            let (grant, turn) = oneshot::channel();
            locked.waiting.push(&path, cost, grant);
            locked.waiting_cost += cost;
            turn
        };
        let _ = turn.await;
    }
}

/// Runs until there is credit left over.
async fn grant_turns(run_queue: Arc<Mutex<RunQueue>>) {
    for round in 0u64.. {
        // Tokio resumes this only after it has run its other tasks and polled for I/O.
        tokio::task::yield_now().await;
        // A driver that shares this core would otherwise wait for the kernel's next time slice,
        // with the quiet requests that it has been given. Each yield also gives up CPU to other
        // processes, so not every round has one.
        if round % 2 == 0 && run_queue.lock().waiting_cost > DEEP_BACKLOG {
            std::thread::yield_now();
        }
        let mut run_queue = run_queue.lock();
        run_queue.credit = QUANTUM;
        while run_queue.credit > 0 {
            let Some((cost, grant)) = run_queue.waiting.pop() else { return };
            run_queue.waiting_cost -= cost;
            if grant.send(()).is_ok() {
                run_queue.credit = run_queue.credit.saturating_sub(cost);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const COST: Duration = Duration::from_micros(100);

    fn flow(tenant: &str) -> Flow<'_> {
        Flow { user: None, log: LogId(1), tenant: tenant.as_bytes() }
    }

    #[tokio::test]
    async fn a_request_that_comes_after_a_flood_runs_before_most_of_it() {
        let scheduler = Arc::new(CpuScheduler::new(1));
        let order = Arc::new(Mutex::new(Vec::new()));
        let request = |tenant: &'static str| {
            let (scheduler, order) = (scheduler.clone(), order.clone());
            tokio::spawn(async move {
                scheduler.take_turn(flow(tenant), COST).await;
                order.lock().push(tenant);
            })
        };
        let requests: Vec<_> = ["flood"; 1000].into_iter().chain(["quiet"]).map(request).collect();
        for request in requests {
            request.await.unwrap();
        }
        // The runtime starts its tasks in batches, and some turns are granted between those.
        assert!(order.lock().iter().position(|&tenant| tenant == "quiet").unwrap() < 100);
    }

    #[tokio::test]
    async fn with_no_backlog_nothing_waits_and_callers_that_have_gone_hold_up_no_one() {
        let scheduler = CpuScheduler::new(1);
        assert!(scheduler.take_turn(flow("a"), 100 * COST).now_or_never().is_some());
        for _ in 0..1000 {
            assert!(scheduler.take_turn(flow("a"), COST).now_or_never().is_none());
        }
        scheduler.take_turn(flow("a"), COST).await;
        assert!(scheduler.take_turn(flow("a"), COST).now_or_never().is_some());
    }
}
