//! The one Tokio runtime of a run. Its clock is paused, and jumps to the next timer whenever no
//! task can go on.
//!
//! Seeding `select!` and `watch`, and watching tasks, need `--cfg tokio_unstable`, which
//! `.cargo/config.toml` sets.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use tokio::runtime::{Builder, LocalOptions, RngSeed};
use tokio::task::{Id, JoinHandle};

use crate::time::{EPOCH, Millis, now};

/// Tasks that are polled this often while no time passes are taken to spin.
const MAX_POLLS_AT_ONE_TIME: u64 = 1_000_000;

pub(crate) static IS_TRACING: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("FAIRTAIL_TRACE").is_some());

/// When tasks were polled. Two runs that differ at all are almost sure to differ in this.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Schedule {
    pub polls: u64,
    pub ended: Millis,
    digest: u64,
    polls_at_end: u64,
}

thread_local! {
    static SCHEDULE: RefCell<Schedule> = RefCell::default();
    /// The server that each task belongs to. Only a trace needs it.
    static OWNERS: RefCell<HashMap<Id, Rc<str>>> = RefCell::default();
}

/// Runs `main`, and then drops every task. A panic in any task ends the run with its message.
pub(crate) fn block_on<T>(
    seed: u64,
    main: impl Future<Output = T>,
) -> (Result<T, String>, Schedule) {
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()))
        .unhandled_panic(tokio::runtime::UnhandledPanic::ShutdownRuntime)
        .on_before_task_poll(|_| SCHEDULE.with_borrow_mut(Schedule::count_poll))
        .on_task_spawn(|task| inherit_owner(task.id()))
        .build_local(LocalOptions::default())
        .expect("the runtime needs nothing of the system");
    let main = async {
        fairtail_clock::simulate_system_time(EPOCH);
        main.await
    };
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime.block_on(main)));
    drop(runtime);
    let describe = |panic: Box<dyn std::any::Any + Send>| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic").to_owned()
    };
    (outcome.map_err(describe), SCHEDULE.take())
}

impl Schedule {
    fn count_poll(&mut self) {
        let now = now();
        self.polls += 1;
        self.polls_at_end = if now == self.ended { self.polls_at_end + 1 } else { 1 };
        self.ended = now;
        self.digest = (self.digest.rotate_left(5) ^ now).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        assert!(self.polls_at_end < MAX_POLLS_AT_ONE_TIME, "a task spins, and never waits");
    }
}

/// Spawns a task that a trace shows under `owner`, with all the tasks that it spawns.
pub(crate) fn spawn_as<T: 'static>(
    owner: &str,
    task: impl Future<Output = T> + 'static,
) -> JoinHandle<T> {
    let handle = tokio::task::spawn_local(task);
    set_owner(handle.id(), || owner.into());
    handle
}

pub(crate) fn task_owner() -> Rc<str> {
    let task = tokio::task::try_id();
    OWNERS.with_borrow(|owners| owners.get(&task?).cloned()).unwrap_or_default()
}

fn inherit_owner(task: Id) {
    set_owner(task, task_owner);
}

fn set_owner(task: Id, owner: impl FnOnce() -> Rc<str>) {
    if *IS_TRACING {
        let owner = owner();
        OWNERS.with_borrow_mut(|owners| owners.insert(task, owner));
    }
}
