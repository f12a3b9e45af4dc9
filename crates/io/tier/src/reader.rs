//! Reads committed records from whichever tier has them. Every byte is checked on the way.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fairtail_log::{Damage, LogId, Millis, Record};
use fairtail_storage::{Span, SparseIndex, Target};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::manifest::{self, Extent, ManifestNode};
use crate::name::Name;
use crate::view::Place;
use crate::{Error, LogView, Store, Tier, blocking, store};

/// About as long as renaming a file takes.
const LAYOUT_RETRY_DELAY: Duration = Duration::from_millis(1);

/// Concurrent misses of one key share a fetch.
type Shared<K, V> = Cache<(LogId, K), Arc<V>, ByMemory>;

pub(crate) struct Caches {
    nodes: Shared<Name, ManifestNode>,
    sparse_indexes: Shared<Source, SparseIndex>,
    blocks: Shared<(Source, Range<u64>), [Record]>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    /// Its first index and its size, which compaction changes. The size is zero while it is open.
    Segment(u64, u64),
    Fragment(Name),
}

#[cfg(test)]
impl Caches {
    pub(crate) fn manifest_bytes(&self) -> u64 {
        self.nodes.weight()
    }
}

impl Default for Caches {
    fn default() -> Self {
        Self {
            nodes: Cache::with_weighter(200, 8 << 20, ByMemory),
            sparse_indexes: Cache::with_weighter(2000, 16 << 20, ByMemory),
            blocks: Cache::with_weighter(500, 64 << 20, ByMemory),
        }
    }
}

#[derive(Clone)]
struct ByMemory;

impl<K> Weighter<K, Arc<ManifestNode>> for ByMemory {
    fn weight(&self, _: &K, node: &Arc<ManifestNode>) -> u64 {
        size_of_val(&node.children[..]) as u64
    }
}

impl<K> Weighter<K, Arc<SparseIndex>> for ByMemory {
    fn weight(&self, _: &K, sparse_index: &Arc<SparseIndex>) -> u64 {
        sparse_index.memory_bytes() as u64
    }
}

impl<K> Weighter<K, Arc<[Record]>> for ByMemory {
    fn weight(&self, _: &K, records: &Arc<[Record]>) -> u64 {
        records.iter().map(|record| record.size() + size_of::<Record>() as u64).sum()
    }
}

/// Keeps the disk from running far ahead of the tasks that take what it has read.
pub(crate) struct DiskReads(Semaphore);

impl Default for DiskReads {
    fn default() -> Self {
        Self(Semaphore::new(Self::BYTES as usize))
    }
}

impl DiskReads {
    const BYTES: u64 = 32 << 20;

    async fn room(&self, bytes: u64) -> Option<SemaphorePermit<'_>> {
        self.0.acquire_many(bytes.min(Self::BYTES) as u32).await.ok()
    }
}

/// How much to read.
#[derive(Clone, Copy)]
pub(crate) enum Amount {
    /// One block, kept for the next reader of a message in it.
    Block,
    /// About this many bytes, which a sequential reader will not want again.
    Bytes(u64),
}

impl Amount {
    fn bytes(self) -> u64 {
        match self {
            Self::Block => 1,
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl Tier {
    /// Gives back the memory of cached messages, which are seldom read twice. It is to be called
    /// about once a minute, and spares the pieces of a backlog that were used in between.
    pub fn trim_caches(&self) {
        self.caches.blocks.retain(|_, _| false);
        self.warm.trim();
    }

    /// The record that holds `offset`, unless it is outside what the log keeps.
    pub async fn record_at(&self, view: &LogView, offset: u64) -> Result<Option<Record>, Error> {
        let records = match self.warm_records(view, offset) {
            Some(records) => records,
            None => self.read(view, Target::Offset(offset), Amount::Block).await?,
        };
        Ok(records.get(records.partition_point(|record| record.next_offset() <= offset)).cloned())
    }

    /// The offset of the first message written at or after `time`, or else of the next one.
    pub async fn offset_at(&self, view: &LogView, time: Millis) -> Result<u64, Error> {
        let end = view.offsets().end;
        let records = self.read(view, Target::Time(time), Amount::Block).await?;
        Ok(match records.iter().find(|record| record.time >= time) {
            Some(record) => record.first_offset,
            None => records.last().map_or(end, Record::next_offset),
        })
    }

    /// About `bytes` of records from `offset` on, if they are in the page cache. They are read on
    /// the caller's thread, so a record that is far larger is left to [`Self::read`].
    pub(crate) fn resident(&self, view: &LogView, offset: u64, bytes: u64) -> Option<Vec<Record>> {
        let (target, layout) = (Target::Offset(offset), view.layout()?);
        let (segment, range) = match view.place(target, bytes) {
            Place::Open { segment, range } => (segment, range),
            Place::Sealed(Span { first_index, bytes: size, .. }) => {
                let sparse_index = self
                    .caches
                    .sparse_indexes
                    .get(&(view.id(), Source::Segment(first_index, size)))?;
                (first_index, sparse_index.locate(target, bytes))
            }
            Place::Outside | Place::Memory(_) | Place::Store(_) => return None,
        };
        if range.end - range.start > 4 * bytes {
            return None;
        }
        view.dir().resident_records(segment, range).filter(|_| view.layout() == Some(layout))
    }

    /// The records around `target`; none if it is outside the log.
    pub(crate) async fn read(
        &self,
        view: &LogView,
        target: Target,
        amount: Amount,
    ) -> Result<Arc<[Record]>, Error> {
        // Eviction or retention can remove a file between the look-up and the read. They
        // change the view first, so a later look-up leads elsewhere.
        let (mut tries_left, bytes) = (3, amount.bytes());
        loop {
            let Some(layout) = view.layout() else {
                tokio::time::sleep(LAYOUT_RETRY_DELAY).await;
                continue;
            };
            match self.read_once(view, view.place(target, bytes), target, amount).await {
                Err(_) if view.is_closed() => return Err(Error::Closed),
                _ if view.layout() != Some(layout) => {}
                Err(error) if error.is_not_found() && tries_left > 0 => tries_left -= 1,
                Err(error) if error.wants_repair() => {
                    // Boxed, or every read would carry a repair's state.
                    let place = Box::pin(self.repair_at(view, target, bytes)).await.ok_or(error)?;
                    let repaired = self.read_once(view, place, target, amount).await;
                    if view.layout() == Some(layout) {
                        return repaired;
                    }
                }
                result => return result,
            }
        }
    }

    async fn read_once(
        &self,
        view: &LogView,
        place: Place,
        target: Target,
        amount: Amount,
    ) -> Result<Arc<[Record]>, Error> {
        let (log, bytes) = (view.id(), amount.bytes());
        let (segment, size, range, fragment) = match place {
            Place::Outside => return Ok(Arc::default()),
            Place::Memory(records) => return Ok(records.into()),
            Place::Open { segment, range } => (segment, 0, range, None),
            Place::Sealed(span) => {
                let sparse_index = self.local_sparse_index(view, span).await?;
                (span.first_index, span.bytes, sparse_index.locate(target, bytes), None)
            }
            Place::Store(manifest) => {
                let fragment = self.fragment(log, &manifest.root, target).await?;
                let sparse_index = self.stored_sparse_index(log, fragment).await?;
                (fragment.span.first_index, 0, sparse_index.locate(target, bytes), Some(fragment))
            }
        };
        let source =
            fragment.map_or(Source::Segment(segment, size), |f| Source::Fragment(f.name()));
        let key = (log, (source, range.clone()));
        let fetch = async {
            if let Some(fragment) = fragment {
                return Ok(self
                    .fetch(self.required_store()?, log, fragment, range)
                    .await?
                    .records());
            }
            let _room = self.disk_reads.room(range.end - range.start).await;
            let dir = view.dir().clone();
            Ok(blocking(move || dir.read_records(segment, range)).await?.into())
        };
        let records: Result<Arc<[Record]>, Error> = match amount {
            Amount::Block => self.caches.blocks.get_or_insert_async(&key, fetch).await,
            Amount::Bytes(_) => fetch.await,
        };
        let records = records?;
        if let Target::Offset(offset) = target
            && !records.iter().any(|r| (r.first_offset..r.next_offset()).contains(&offset))
        {
            return Err(Error::Missing { log, target });
        }
        Ok(records)
    }

    pub(crate) async fn fragment(
        &self,
        log: LogId,
        root: &[Extent],
        target: Target,
    ) -> Result<Extent, Error> {
        let last = self.path_to(log, root, target).await?.pop();
        last.filter(|extent| extent.level == 0).ok_or(Error::Missing { log, target })
    }

    /// The nodes that lead to a target, and its fragment.
    pub(crate) async fn path_to(
        &self,
        log: LogId,
        root: &[Extent],
        target: Target,
    ) -> Result<Vec<Extent>, Error> {
        let (mut found, mut path) = (manifest::find(root, target), Vec::new());
        while let Some(extent) = found.take() {
            path.push(extent);
            if extent.level > 0 {
                found = manifest::find(&self.node(log, extent).await?.children, target);
            }
        }
        Ok(path)
    }

    pub(crate) async fn node(&self, log: LogId, node: Extent) -> Result<Arc<ManifestNode>, Error> {
        let fetch = async { self.required_store()?.get_node(log, node).await.map(Arc::new) };
        self.caches.nodes.get_or_insert_async(&(log, node.name()), fetch).await
    }

    async fn local_sparse_index(
        &self,
        view: &LogView,
        span: Span,
    ) -> Result<Arc<SparseIndex>, Error> {
        let fetch = async {
            let dir = view.dir().clone();
            Ok(Arc::new(blocking(move || dir.read_sparse_index(span.first_index)).await?))
        };
        let key = (view.id(), Source::Segment(span.first_index, span.bytes));
        self.caches.sparse_indexes.get_or_insert_async(&key, fetch).await
    }

    pub(crate) async fn stored_sparse_index(
        &self,
        log: LogId,
        fragment: Extent,
    ) -> Result<Arc<SparseIndex>, Error> {
        let Extent { span, size, .. } = fragment;
        let fetch = async {
            let key = fragment.name().key(log);
            let footer = self.required_store()?.get_range(&key, span.bytes..size).await?;
            match SparseIndex::from_footer(footer) {
                Ok(sparse_index) if sparse_index.span == span => Ok(Arc::new(sparse_index)),
                Ok(_) => Err(store::damaged(&key, Damage::Invalid("it holds other records"))),
                Err(damage) => Err(store::damaged(&key, damage)),
            }
        };
        let key = (log, Source::Fragment(fragment.name()));
        self.caches.sparse_indexes.get_or_insert_async(&key, fetch).await
    }

    pub(crate) fn required_store(&self) -> Result<&Store, Error> {
        let cause = "this part of the log is in an object store: start with --object-store";
        self.store.as_ref().ok_or_else(|| Error::Unusable(cause.into()))
    }
}
