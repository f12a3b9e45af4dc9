//! Where committed records live once written: in memory, on local disk or in an object store.
//!
//! A sealed segment is uploaded as it is and becomes a fragment. The [`Manifest`] says which
//! fragments exist, a [`LogView`] what is committed and local, and [`Tier`] reads from either.

mod archive;
mod back_end;
mod claim;
mod compaction;
mod cursor;
mod error;
#[cfg(feature = "simulation")]
mod faulty_store;
mod fetch;
mod filtered_read;
mod local_cache;
mod local_compaction;
mod manifest;
mod name;
mod proto;
mod reader;
mod repair;
mod requests;
mod restore;
mod retention;
mod snapshot;
mod store;
mod sweep;
#[cfg(test)]
mod tests;
mod verify;
mod view;
mod warm;

use std::sync::Arc;

pub use archive::{Archive, Archived, Rules};
pub use claim::Claim;
pub use cursor::Cursor;
pub use error::Error;
#[cfg(feature = "simulation")]
pub use faulty_store::{Fault, FaultyStore, Operation};
pub use manifest::{Edit, Manifest};
pub use repair::Neighbours;
pub use requests::RequestCount;
pub use retention::Retention;
pub use roaring::RoaringTreemap as Offsets;
pub use snapshot::{Checkpoint, LocalMetadata, Members, Saved, Snapshot};
pub use store::Store;
pub use store::takeover::CLAIM_POLL_INTERVAL;
pub use verify::Inventory;
pub use view::{Footprint, LogView};
pub use warm::{Residence, WARM_PIECE_BYTES};

use local_cache::LocalCache;

/// What the logs of a node share: the store, and the budgets for disk and memory.
pub struct Tier {
    store: Option<Store>,
    local: LocalCache,
    caches: reader::Caches,
    disk_reads: reader::DiskReads,
    recent: Arc<view::RecentBudget>,
    fetches: fetch::Fetches,
    read_ahead: cursor::ReadAheadBudget,
    warm: warm::Warm,
    slots: archive::Slots,
    repairs: repair::Repairs,
}

impl Tier {
    /// `local_cache` is the disk space kept for segments that the store already holds.
    pub fn new(store: Option<Store>, local_cache: u64) -> Self {
        Self {
            store,
            local: LocalCache::new(local_cache),
            caches: reader::Caches::default(),
            disk_reads: reader::DiskReads::default(),
            recent: Arc::default(),
            fetches: fetch::Fetches::default(),
            read_ahead: cursor::ReadAheadBudget::default(),
            warm: warm::Warm::default(),
            slots: archive::Slots::default(),
            repairs: repair::Repairs::default(),
        }
    }

    pub fn store(&self) -> Option<&Store> {
        self.store.as_ref()
    }
}

/// Runs disk work away from the runtime's threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // Another thread would end its work at a moment that no seed decides.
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
