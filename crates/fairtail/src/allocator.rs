//! The process's allocator.

use std::time::Duration;

const COLLECT_INTERVAL: Duration = Duration::from_secs(3);

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// mimalloc returns freed memory to the system only during later calls. Without this, a node that
/// has gone idle would keep all that its last snapshot needed.
pub(crate) fn start_collecting() {
    let collect = || {
        loop {
            std::thread::sleep(COLLECT_INTERVAL);
            mimalloc::collect(false);
        }
    };
    std::thread::Builder::new()
        .name("allocator".into())
        .spawn(collect)
        .expect("a thread can start");
}
