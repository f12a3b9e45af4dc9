//! The subscriptions that this node serves, and how far each has been sent.
//!
//! A lock is taken when a subscription begins or ends. A delivery only stores a number.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fairtail_machine::NodeId;
use fairtail_stream::api::MAX_LISTED;
use parking_lot::Mutex;

pub(crate) use crate::proto::ListConsumers;
pub use crate::proto::{Consumer, ConsumerList, Subscriber};

const NOT_READING: u64 = u64::MAX;

struct Entry {
    subscriber: Subscriber,
    next_offset: AtomicU64,
}

/// The subscriptions of one stream, in the order in which they began.
#[derive(Clone, Default)]
pub struct Consumers {
    entries: Arc<Mutex<BTreeMap<u64, Arc<Entry>>>>,
    skipped: Arc<AtomicU64>,
}

/// A subscription is listed for as long as this lasts.
pub struct Registration {
    consumers: Consumers,
    key: u64,
    entry: Arc<Entry>,
}

/// Shows where a subscription's reader is. Without one, the subscription counts as not active.
pub struct PositionGauge(Arc<Entry>);

impl Consumers {
    pub fn register(&self, subscriber: Subscriber) -> Registration {
        let entry = Arc::new(Entry { subscriber, next_offset: NOT_READING.into() });
        let mut entries = self.entries.lock();
        let key = entries.last_key_value().map_or(0, |(last, _)| last + 1);
        entries.insert(key, entry.clone());
        Registration { consumers: self.clone(), key, entry }
    }

    pub(crate) fn count(&self) -> u64 {
        self.entries.lock().len() as u64
    }

    /// Counts messages that were dropped before a consumer came to them.
    pub fn count_skipped(&self, messages: u64) {
        self.skipped.fetch_add(messages, Relaxed);
    }

    pub(crate) fn skipped(&self) -> u64 {
        self.skipped.load(Relaxed)
    }

    pub(crate) fn list(&self, node: NodeId) -> ConsumerList {
        let read = |entry: &Arc<Entry>| (entry.next_offset.load(Relaxed), entry.clone());
        let mut entries: Vec<_> = self.entries.lock().values().map(read).collect();
        entries.sort_by_key(|&(next_offset, _)| next_offset);
        let describe = |(next_offset, entry): &(u64, Arc<Entry>)| Consumer {
            node,
            subscriber: entry.subscriber.clone(),
            next_offset: Some(*next_offset).filter(|&offset| offset != NOT_READING),
        };
        let laggiest = entries.iter().take(MAX_LISTED).map(describe).collect();
        ConsumerList { laggiest, total: entries.len() as u64 }
    }
}

impl Registration {
    pub fn gauge(&self) -> PositionGauge {
        PositionGauge(self.entry.clone())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.consumers.entries.lock().remove(&self.key);
    }
}

impl PositionGauge {
    pub fn set(&self, next_offset: u64) {
        self.0.next_offset.store(next_offset, Relaxed);
    }
}

impl Drop for PositionGauge {
    fn drop(&mut self) {
        self.set(NOT_READING);
    }
}

impl FromIterator<Self> for ConsumerList {
    fn from_iter<T: IntoIterator<Item = Self>>(parts: T) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.laggiest.extend(part.laggiest);
            all.total += part.total;
        }
        all.laggiest.sort_by_key(|consumer| consumer.next_offset.unwrap_or(NOT_READING));
        all.laggiest.truncate(MAX_LISTED);
        all
    }
}
