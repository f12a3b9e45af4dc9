//! Decoded parts of segments and objects, in one scan-resistant cache that is weighed by bytes.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fairtail_log::{LogId, Record};
use fairtail_storage::SparseIndex;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

use crate::error::Error;
use crate::manifest::ManifestNode;
use crate::name::ObjectName;

/// The part of the cache that is kept for entries that have been used again. New entries queue in
/// the rest, which must be long enough for a prefetched piece to last until its first use.
const HOT_FRACTION: f64 = 0.75;
/// About what a key, an entry and their allocations take.
const ENTRY_OVERHEAD_BYTES: u64 = 256;

/// A file or an object that holds records.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum RecordFile {
    OpenSegment {
        first_index: u64,
    },
    /// Compaction moves a segment's records, and changes its size.
    SealedSegment {
        first_index: u64,
        bytes: u64,
    },
    Fragment(ObjectName),
}

/// One part of a log. Each variant has one type of value.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum BlockKey {
    ManifestNode(ObjectName),
    SparseIndex(RecordFile),
    /// The records of the block at this byte position.
    Block {
        file: RecordFile,
        position: u64,
    },
    /// The records of one piece of a queue's backlog.
    BacklogPiece {
        fragment: ObjectName,
        number: u64,
    },
}

pub(crate) trait Cacheable: Any + Clone + Send + Sync {
    fn memory_bytes(&self) -> u64;
}

impl Cacheable for Arc<ManifestNode> {
    fn memory_bytes(&self) -> u64 {
        size_of_val(&self.children[..]) as u64
    }
}

impl Cacheable for Arc<SparseIndex> {
    fn memory_bytes(&self) -> u64 {
        SparseIndex::memory_bytes(self) as u64
    }
}

impl Cacheable for Arc<[Record]> {
    fn memory_bytes(&self) -> u64 {
        self.iter().map(|record| record.size() + size_of::<Record>() as u64).sum()
    }
}

struct Entry {
    value: Box<dyn Any + Send + Sync>,
    weight: u64,
    /// Since the last trim.
    was_used: AtomicBool,
}

impl Entry {
    fn read<T: Cacheable>(&self) -> T {
        if !self.was_used.load(Relaxed) {
            self.was_used.store(true, Relaxed);
        }
        self.value.downcast_ref::<T>().expect("a kind of key has one type of value").clone()
    }
}

#[derive(Clone)]
struct ByWeight;

impl<K> Weighter<K, Arc<Entry>> for ByWeight {
    fn weight(&self, _: &K, entry: &Arc<Entry>) -> u64 {
        entry.weight
    }
}

pub(crate) struct Blocks {
    entries: Cache<(LogId, BlockKey), Arc<Entry>, ByWeight>,
    /// The cache refuses a heavier entry. A queue serves only what is cached, so a huge record is
    /// counted as this much and admitted.
    max_weight: u64,
}

impl Blocks {
    pub(super) fn new(capacity: u64) -> Self {
        // With one shard a large entry can use the whole capacity, and eviction depends on no hash.
        // Hits take only a read lock, and reads of a tail never come here.
        let options = OptionsBuilder::new()
            .shards(1)
            .weight_capacity(capacity)
            .hot_allocation(HOT_FRACTION)
            .build()
            .expect("the options are in range");
        let (hasher, lifecycle) = (DefaultHashBuilder::default(), DefaultLifecycle::default());
        Self {
            entries: Cache::with_options(options, ByWeight, hasher, lifecycle),
            max_weight: (capacity as f64 * HOT_FRACTION) as u64,
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        self.entries.weight()
    }

    pub(crate) fn get<T: Cacheable>(&self, log: LogId, key: BlockKey) -> Option<T> {
        self.entries.get(&(log, key)).map(|entry| entry.read())
    }

    /// Does not count as a use.
    pub(crate) fn contains(&self, log: LogId, key: BlockKey) -> bool {
        self.entries.contains_key(&(log, key))
    }

    /// Concurrent misses of one key share one load.
    pub(crate) async fn get_or_load<T: Cacheable>(
        &self,
        log: LogId,
        key: BlockKey,
        load: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let load = async { load.await.map(|value| self.entry(value)) };
        Ok(self.entries.get_or_insert_async(&(log, key), load).await?.read())
    }

    /// Makes room first, so the value is admitted. A large value from [`Self::get_or_load`] may
    /// instead be the one that is evicted.
    pub(crate) fn insert<T: Cacheable>(&self, log: LogId, key: BlockKey, value: T) {
        self.entries.insert((log, key), self.entry(value));
    }

    /// Drops what has not been used since the last call, and all single blocks, which are cheap to
    /// read again.
    pub(crate) fn trim(&self) {
        self.entries.retain(|(_, key), entry| {
            entry.was_used.swap(false, Relaxed) && !matches!(key, BlockKey::Block { .. })
        });
    }

    fn entry<T: Cacheable>(&self, value: T) -> Arc<Entry> {
        let weight = (ENTRY_OVERHEAD_BYTES + value.memory_bytes()).min(self.max_weight);
        Arc::new(Entry { value: Box::new(value), weight, was_used: AtomicBool::new(true) })
    }
}
