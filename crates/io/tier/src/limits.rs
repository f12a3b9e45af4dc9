//! Bounds on the disk reads and the uploads that a node has under way.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::store::SMALL_PUT_BYTES;

const MAX_DISK_READ_BYTES: u64 = 32 << 20;
const MAX_UPLOAD_MEGABYTES: u64 = 128;
const MAX_LARGE_ROUNDS: usize = 32;
/// A clean stop uploads the small tails of thousands of logs at once.
const MAX_SMALL_ROUNDS: usize = 128;

/// Keeps the disk from running far ahead of the tasks that take what it has read.
pub(crate) struct DiskReadLimit(Semaphore);

impl Default for DiskReadLimit {
    fn default() -> Self {
        Self(Semaphore::new(MAX_DISK_READ_BYTES as usize))
    }
}

impl DiskReadLimit {
    pub(crate) async fn acquire(&self, bytes: u64) -> Option<SemaphorePermit<'_>> {
        self.0.acquire_many(bytes.min(MAX_DISK_READ_BYTES) as u32).await.ok()
    }
}

/// Small work has its own permits, so that it never waits behind a backlog.
pub(crate) struct UploadLimits {
    large_rounds: Semaphore,
    small_rounds: Semaphore,
    /// An upload holds its fragment in memory, and so takes a permit for each megabyte.
    large_uploads: Semaphore,
    small_uploads: Semaphore,
}

impl Default for UploadLimits {
    fn default() -> Self {
        Self {
            large_rounds: Semaphore::new(MAX_LARGE_ROUNDS),
            small_rounds: Semaphore::new(MAX_SMALL_ROUNDS),
            large_uploads: Semaphore::new(MAX_UPLOAD_MEGABYTES as usize),
            small_uploads: Semaphore::new(MAX_SMALL_ROUNDS),
        }
    }
}

impl UploadLimits {
    pub(crate) async fn acquire_round(&self, is_small: bool) -> Option<SemaphorePermit<'_>> {
        let permits = if is_small { &self.small_rounds } else { &self.large_rounds };
        permits.acquire().await.ok()
    }

    pub(crate) async fn acquire_upload(&self, bytes: u64) -> Option<SemaphorePermit<'_>> {
        let permits =
            if bytes <= SMALL_PUT_BYTES { &self.small_uploads } else { &self.large_uploads };
        permits.acquire_many((bytes / 1_000_000).clamp(1, MAX_UPLOAD_MEGABYTES) as u32).await.ok()
    }
}
