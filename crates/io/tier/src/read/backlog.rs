//! Prefetches pieces of a queue's backlog from the store into the block cache. A queue delivers
//! only what is cached or local, so no consumer waits for a fetch while another message could be
//! served.

use std::ops::Range;
use std::sync::Arc;

use fairtail_log::Record;
use fairtail_machine::{BACKLOG_PIECE_BYTES, Residence};
use fairtail_storage::Target;

use crate::cache::blocks::BlockKey;
use crate::cache::piece_index::BacklogPiece;
use crate::error::Error;
use crate::tier::Tier;
use crate::view::LogView;

impl Tier {
    /// Does no I/O.
    pub fn residence(&self, view: &LogView, offset: u64) -> Residence {
        if view.is_local(offset) {
            return Residence::Local;
        }
        match self.cached_piece(view, offset) {
            Some((piece, _)) => Residence::Warm(piece.offsets, piece.bytes),
            None => Residence::Store,
        }
    }

    /// The cached piece that holds `offset`, unless that message is local.
    pub(super) fn prefetched_records(&self, view: &LogView, offset: u64) -> Option<Arc<[Record]>> {
        if view.is_local(offset) {
            return None;
        }
        let (_, records) = self.cached_piece(view, offset)?;
        self.cache.count_hit();
        Some(records)
    }

    fn cached_piece(&self, view: &LogView, offset: u64) -> Option<(BacklogPiece, Arc<[Record]>)> {
        let piece = view.backlog_pieces.read().find(offset)?.clone();
        let records = self.cache.blocks.get(view.id(), piece.key)?;
        Some((piece, records))
    }

    /// Caches the piece that holds `offset`. Returns the piece's offsets, and how many bytes this
    /// call added to the cache.
    pub async fn prefetch(&self, view: &LogView, offset: u64) -> Result<(Range<u64>, u64), Error> {
        match self.prefetch_once(view, offset).await {
            Err(error) if error.is_repairable() => {
                Box::pin(self.repair_at(view, Target::Offset(offset), 1)).await.ok_or(error)?;
                self.prefetch_once(view, offset).await
            }
            outcome => outcome,
        }
    }

    async fn prefetch_once(&self, view: &LogView, offset: u64) -> Result<(Range<u64>, u64), Error> {
        if let Some((piece, _)) = self.cached_piece(view, offset) {
            return Ok((piece.offsets, 0));
        }
        let (log, target) = (view.id(), Target::Offset(offset));
        let fragment = self.fragment(log, &view.manifest().root, target).await?;
        if fragment.span.first_offset > offset {
            return Err(Error::Missing { log, target });
        }
        let index = self.stored_sparse_index(log, fragment).await?;
        let number = index.locate(target, 1).start / BACKLOG_PIECE_BYTES;
        let key = BlockKey::BacklogPiece { fragment: fragment.name(), number };
        let range = index.piece(number, BACKLOG_PIECE_BYTES);
        let bytes = range.end - range.start;

        let records = self.fetch(self.required_store()?, log, fragment, range).await?.records();
        let offsets = (records.first().zip(records.last()))
            .map(|(first, last)| first.first_offset..last.next_offset())
            .filter(|offsets| offsets.contains(&offset))
            .ok_or(Error::Missing { log, target })?;
        // A concurrent call may have shared the fetch.
        let is_new = !self.cache.blocks.contains(log, key);
        if is_new {
            self.cache.blocks.insert(log, key, records);
        }
        let piece = BacklogPiece { key, offsets: offsets.clone(), bytes };
        view.backlog_pieces.write().insert(piece, |key| self.cache.blocks.contains(log, key));
        Ok((offsets, if is_new { bytes } else { 0 }))
    }
}
