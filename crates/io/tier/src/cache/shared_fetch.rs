//! Lets readers of one range of a fragment share one request, and then its records for as long as
//! any of them holds on. The table itself keeps no records in memory.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use fairtail_log::{LogId, Record};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::error::Error;
use crate::name::ObjectName;

type Outcome = OnceCell<Arc<[Record]>>;
type FetchKey = (LogId, ObjectName, Range<u64>);

#[derive(Default)]
pub(crate) struct SharedFetches(Mutex<HashMap<FetchKey, Weak<Outcome>>>);

/// Records that other readers of the same range can get without a request, until this is dropped.
#[derive(Default)]
pub(crate) struct SharedRecords(Arc<Outcome>);

impl SharedRecords {
    pub(crate) fn records(&self) -> Arc<[Record]> {
        self.0.get().cloned().unwrap_or_default()
    }
}

impl SharedFetches {
    /// Runs `request`, unless another reader has the range or is fetching it.
    pub(crate) async fn fetch(
        &self,
        key: FetchKey,
        request: impl Future<Output = Result<Arc<[Record]>, Error>>,
    ) -> Result<SharedRecords, Error> {
        let outcome = self.join(key);
        outcome.get_or_try_init(|| request).await?;
        Ok(SharedRecords(outcome))
    }

    fn join(&self, key: FetchKey) -> Arc<Outcome> {
        let mut fetches = self.0.lock();
        if let Some(shared) = fetches.get(&key).and_then(Weak::upgrade) {
            return shared;
        }
        if fetches.len() == fetches.capacity() {
            fetches.retain(|_, fetch| fetch.strong_count() > 0);
            let live = fetches.len();
            fetches.reserve(live);
        }
        let outcome = Arc::default();
        fetches.insert(key, Arc::downgrade(&outcome));
        outcome
    }
}
