//! Fetches ranges of fragments. Readers of one range share one request, and its records for as
//! long as any of them holds on.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use fairtail_log::{LogId, Record, decode_records};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::manifest::Extent;
use crate::name::Name;
use crate::{Error, Store, Tier, store};

type Key = (LogId, Name, Range<u64>);

#[derive(Default)]
pub(crate) struct Fetches(Mutex<HashMap<Key, Weak<Fetched>>>);

#[derive(Default)]
pub(crate) struct Fetched(OnceCell<Arc<[Record]>>);

impl Fetched {
    pub(crate) fn records(&self) -> Arc<[Record]> {
        self.0.get().cloned().unwrap_or_default()
    }
}

impl Fetches {
    fn join(&self, key: Key) -> Arc<Fetched> {
        let mut fetches = self.0.lock();
        if let Some(shared) = fetches.get(&key).and_then(Weak::upgrade) {
            return shared;
        }
        if fetches.len() == fetches.capacity() {
            fetches.retain(|_, fetch| fetch.strong_count() > 0);
            let live = fetches.len();
            fetches.reserve(live);
        }
        let fetch = Arc::default();
        fetches.insert(key, Arc::downgrade(&fetch));
        fetch
    }
}

impl Tier {
    pub(crate) async fn fetch(
        &self,
        store: &Store,
        log: LogId,
        fragment: Extent,
        range: Range<u64>,
    ) -> Result<Arc<Fetched>, Error> {
        if range.is_empty() {
            return Ok(Arc::default());
        }
        let fetch = self.fetches.join((log, fragment.name(), range.clone()));
        let request = async || {
            let key = fragment.name().key(log);
            let bytes = store.get_range(&key, range).await?;
            decode_records(log, &bytes)
                .map(Arc::from)
                .map_err(|damage| store::damaged(&key, damage))
        };
        fetch.0.get_or_try_init(request).await?;
        Ok(fetch)
    }
}
