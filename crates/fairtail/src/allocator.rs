//! The process's allocator.

/// A node has many threads that free each other's buffers. jemalloc keeps its resident memory level
/// under that load, where mimalloc's rises for as long as the soak runs.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// With transparent huge pages, a node holds up to twice the memory, and is no faster.
pub(crate) fn disable_huge_pages() {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::thread::disable_transparent_huge_pages(true) {
        tracing::warn!(%error, "cannot disable transparent huge pages");
    }
}
