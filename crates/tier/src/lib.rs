//! Where committed records live once written: in memory, on local disk or in an object store.
//!
//! A sealed segment is uploaded as it is and becomes a fragment. The [`Manifest`] says which
//! fragments exist, a [`LogView`] what is committed and local, and [`Tier`] reads from either.

mod archive;
mod error;
mod local_cache;
mod manifest;
mod reader;
mod retention;
mod store;
mod view;

use std::sync::Arc;

pub use archive::Archive;
pub use error::Error;
pub use manifest::{Edit, Manifest};
pub use reader::Cursor;
pub use retention::Retention;
pub use store::Store;
pub use view::LogView;

use local_cache::LocalCache;

/// What the logs of a node share: the store, and the budgets for disk and memory.
pub struct Tier {
    store: Option<Store>,
    local: LocalCache,
    caches: reader::Caches,
    recent: Arc<view::RecentBudget>,
}

impl Tier {
    /// `local_cache` is the disk space kept for segments that the store already holds.
    pub fn new(store: Option<Store>, local_cache: u64) -> Self {
        let (caches, recent) = Default::default();
        Self { store, local: LocalCache::new(local_cache), caches, recent }
    }

    pub fn store(&self) -> Option<&Store> {
        self.store.as_ref()
    }
}
