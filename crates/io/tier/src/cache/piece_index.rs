//! Finds a log's cached backlog pieces by offset, without the sparse indexes, which the cache may
//! have evicted.

use std::collections::BTreeMap;
use std::ops::Range;

use super::blocks::BlockKey;

const MIN_LEN_TO_PRUNE: usize = 16;

/// The whole blocks that start in one fixed stretch of a fragment.
#[derive(Clone)]
pub(crate) struct BacklogPiece {
    pub key: BlockKey,
    pub offsets: Range<u64>,
    pub bytes: u64,
}

/// The pieces that have been put in the cache. A listed piece may have been evicted since.
#[derive(Default)]
pub(crate) struct PieceIndex {
    by_first_offset: BTreeMap<u64, BacklogPiece>,
    len_after_prune: usize,
}

impl PieceIndex {
    pub(crate) fn find(&self, offset: u64) -> Option<&BacklogPiece> {
        let (_, piece) = self.by_first_offset.range(..=offset).next_back()?;
        piece.offsets.contains(&offset).then_some(piece)
    }

    /// Forgets the evicted pieces each time that the index has doubled.
    pub(crate) fn insert(&mut self, piece: BacklogPiece, is_cached: impl Fn(BlockKey) -> bool) {
        if self.by_first_offset.len() >= MIN_LEN_TO_PRUNE.max(2 * self.len_after_prune) {
            self.by_first_offset.retain(|_, listed| is_cached(listed.key));
            self.len_after_prune = self.by_first_offset.len();
        }
        // After a merge, pieces start elsewhere. An old piece inside this one would hide its end.
        self.by_first_offset.extract_if(piece.offsets.clone(), |_, _| true).for_each(drop);
        self.by_first_offset.insert(piece.offsets.start, piece);
    }
}
