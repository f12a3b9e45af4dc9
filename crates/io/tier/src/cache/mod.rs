//! The block cache: all the memory that a node spends on reading its logs, under one limit.
//!
//! | share | holds | evicts |
//! |---|---|---|
//! | a fifth | [`tail`]: the newest records of each log that has readers | from the largest tail |
//! | two fifths | [`blocks`]: queues' blocks and backlog pieces, sparse indexes, manifest nodes | what is least used |
//! | two fifths | [`read_ahead`]: what replaying consumers will read next | nothing: it reads less far ahead |
//!
//! No share borrows from another, and sequential reads bypass [`blocks`]. So a replay, however
//! long, evicts neither a live tail nor a queue's backlog.

pub(crate) mod blocks;
pub(crate) mod piece_index;
pub(crate) mod read_ahead;
pub(crate) mod shared_fetch;
pub(crate) mod tail;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use self::blocks::Blocks;
use self::read_ahead::ReadAheadBudget;
use self::shared_fetch::SharedFetches;
use self::tail::TailBudget;

pub const DEFAULT_BLOCK_CACHE_BYTES: u64 = 320 << 20;

pub(crate) struct BlockCache {
    capacity: u64,
    pub tails: Arc<TailBudget>,
    pub blocks: Blocks,
    pub read_ahead: ReadAheadBudget,
    pub fetches: SharedFetches,
    /// Each tail counts its own hits, so that readers of different logs share no counter.
    hits: AtomicU64,
    misses: AtomicU64,
}

/// What the block cache holds, and how it has served reads of messages since the node started.
#[derive(Debug, Clone, Copy)]
pub struct CacheStats {
    pub capacity_bytes: u64,
    pub tail_bytes: u64,
    pub block_bytes: u64,
    pub read_ahead_bytes: u64,
    /// Reads that were served from memory, or by another reader's request.
    pub hits: u64,
    /// Reads that went to the disk or to the store.
    pub misses: u64,
}

impl BlockCache {
    pub(crate) fn new(capacity: u64) -> Self {
        let fifth = capacity / 5;
        Self {
            capacity,
            tails: Arc::new(TailBudget::new(fifth)),
            blocks: Blocks::new(2 * fifth),
            read_ahead: ReadAheadBudget::new(2 * fifth),
            fetches: SharedFetches::default(),
            hits: AtomicU64::new(0),
            misses: AtomicU64::new(0),
        }
    }

    pub(crate) fn count_hit(&self) {
        self.hits.fetch_add(1, Relaxed);
    }

    pub(crate) fn count_miss(&self) {
        self.misses.fetch_add(1, Relaxed);
    }

    pub(crate) fn stats(&self) -> CacheStats {
        let tails = self.tails.stats();
        CacheStats {
            capacity_bytes: self.capacity,
            tail_bytes: tails.bytes,
            block_bytes: self.blocks.bytes(),
            read_ahead_bytes: self.read_ahead.reserved_bytes(),
            hits: tails.hits + self.hits.load(Relaxed),
            misses: self.misses.load(Relaxed),
        }
    }
}
