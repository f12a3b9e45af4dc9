//! The process's threads and signals.

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub(crate) fn runtime(name: &str, niceness: i32) -> Result<Runtime, String> {
    let mut builder = Builder::new_multi_thread();
    // Elsewhere a priority belongs to the whole process.
    if cfg!(target_os = "linux") && niceness != 0 {
        builder.on_thread_start(move || _ = rustix::process::setpriority_process(None, niceness));
    }
    let built = builder.thread_name(name).max_blocking_threads(64).enable_all().build();
    built.map_err(|error| format!("cannot start threads: {error}"))
}

/// Watches from now on for SIGTERM and SIGINT.
pub(crate) fn signalled() -> Result<impl Future<Output = ()>, String> {
    let (mut terminate, mut interrupt) =
        (watch(SignalKind::terminate())?, watch(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
}

pub(crate) fn watch(kind: SignalKind) -> Result<Signal, String> {
    signal(kind).map_err(|error| format!("cannot watch for signals: {error}"))
}
