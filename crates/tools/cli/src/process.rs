//! The process's threads and signals.

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::Outcome;

pub fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    runtime("command", 0)?.block_on(command)
}

pub fn runtime(name: &str, niceness: i32) -> Result<Runtime, String> {
    let mut builder = Builder::new_multi_thread();
    // Only on Linux does a priority belong to a thread, and not to the whole process.
    if cfg!(target_os = "linux") && niceness != 0 {
        builder.on_thread_start(move || _ = rustix::process::setpriority_process(None, niceness));
    }
    let built = builder.thread_name(name).max_blocking_threads(64).enable_all().build();
    built.map_err(|error| format!("cannot start threads: {error}"))
}

/// Starts watching for SIGTERM and SIGINT at once. The future completes on the first.
pub fn signalled() -> Result<impl Future<Output = ()>, String> {
    let mut terminate = watch(SignalKind::terminate())?;
    let mut interrupt = watch(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
}

pub fn watch(kind: SignalKind) -> Result<Signal, String> {
    signal(kind).map_err(|error| format!("cannot watch for signals: {error}"))
}
