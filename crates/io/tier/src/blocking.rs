//! The one way from async code to the disk.

/// Runs disk work away from the runtime's threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // A simulation runs it inline, since another thread would finish at a moment that no seed decides.
    #[cfg(feature = "simulation")]
    if tokio::runtime::Handle::current().runtime_flavor()
        == tokio::runtime::RuntimeFlavor::CurrentThread
    {
        return work();
    }
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is stopping, and will drop this task too.
        Err(_) => std::future::pending().await,
    }
}
