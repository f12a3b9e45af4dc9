//! Pieces of queues' backlogs, brought from the store into memory. A queue hands out only what
//! is here or local, so no consumer waits for a fetch while another message could be served.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fairtail_log::{LogId, Record};
use fairtail_storage::Target;
use parking_lot::Mutex;

use crate::{Error, LogView, Tier};

pub const WARM_PIECE_BYTES: u64 = 1 << 20;
const WARM_BYTES: u64 = 128 << 20;

pub use fairtail_machine::Residence;

#[derive(Default)]
pub(crate) struct Warm(Mutex<Pieces>);

#[derive(Default)]
struct Pieces {
    /// By their first offsets. They are few, so the least recently used is found by a scan.
    by_offset: BTreeMap<(LogId, u64), Piece>,
    bytes: u64,
    uses: u64,
    uses_at_last_trim: u64,
}

struct Piece {
    records: Arc<[Record]>,
    offsets: Range<u64>,
    bytes: u64,
    last_use: u64,
}

impl Piece {
    /// A small piece counts as more, which bounds their number.
    fn charge(&self) -> u64 {
        self.bytes.max(WARM_PIECE_BYTES / 16)
    }
}

impl Pieces {
    fn find(&mut self, log: LogId, offset: u64) -> Option<&Piece> {
        let (_, piece) = self.by_offset.range_mut((log, 0)..=(log, offset)).next_back()?;
        self.uses += 1;
        piece.offsets.contains(&offset).then(|| {
            piece.last_use = self.uses;
            &*piece
        })
    }

    fn insert(&mut self, log: LogId, piece: Piece) {
        // After a merge, pieces start elsewhere. An old one inside this one would hide its end.
        let inside = (log, piece.offsets.start)..(log, piece.offsets.end);
        self.bytes -= self
            .by_offset
            .extract_if(inside, |_, _| true)
            .map(|(_, old)| old.charge())
            .sum::<u64>();
        while self.bytes + piece.charge() > WARM_BYTES
            && let Some((&key, _)) = self.by_offset.iter().min_by_key(|(_, piece)| piece.last_use)
        {
            self.bytes -= self.by_offset.remove(&key).map_or(0, |old| old.charge());
        }
        self.bytes += piece.charge();
        self.by_offset.insert((log, piece.offsets.start), Piece { last_use: self.uses, ..piece });
    }
}

impl Warm {
    /// Drops the pieces that have not been used since the last call.
    pub(crate) fn trim(&self) {
        let pieces = &mut *self.0.lock();
        pieces.uses += 1;
        let since = std::mem::replace(&mut pieces.uses_at_last_trim, pieces.uses);
        let unused = pieces.by_offset.extract_if(.., |_, piece| piece.last_use < since);
        pieces.bytes -= unused.map(|(_, old)| old.charge()).sum::<u64>();
    }
}

impl Tier {
    pub fn residence(&self, view: &LogView, offset: u64) -> Residence {
        if view.is_local(offset) {
            return Residence::Local;
        }
        let mut pieces = self.warm.0.lock();
        pieces
            .find(view.id(), offset)
            .map_or(Residence::Store, |p| Residence::Warm(p.offsets.clone(), p.bytes))
    }

    pub(crate) fn warm_records(&self, view: &LogView, offset: u64) -> Option<Arc<[Record]>> {
        if view.is_local(offset) {
            return None;
        }
        self.warm.0.lock().find(view.id(), offset).map(|piece| piece.records.clone())
    }

    /// Brings in the piece that holds `offset`. Returns its offsets, and the bytes that this added.
    pub async fn warm(&self, view: &LogView, offset: u64) -> Result<(Range<u64>, u64), Error> {
        match self.warm_once(view, offset).await {
            Err(error) if error.wants_repair() => {
                Box::pin(self.repair_at(view, Target::Offset(offset), 1)).await.ok_or(error)?;
                self.warm_once(view, offset).await
            }
            outcome => outcome,
        }
    }

    async fn warm_once(&self, view: &LogView, offset: u64) -> Result<(Range<u64>, u64), Error> {
        let (log, target) = (view.id(), Target::Offset(offset));
        let fragment = self.fragment(log, &view.manifest().root, target).await?;
        if fragment.span.first_offset > offset {
            return Err(Error::Missing { log, target });
        }
        let sparse_index = self.stored_sparse_index(log, fragment).await?;
        if let Residence::Warm(offsets, _) = self.residence(view, offset) {
            return Ok((offsets, 0));
        }
        let range = sparse_index
            .piece(sparse_index.locate(target, 1).start / WARM_PIECE_BYTES, WARM_PIECE_BYTES);
        let bytes = range.end - range.start;
        let records = self.fetch(self.required_store()?, log, fragment, range).await?.records();
        let offsets =
            records.first().zip(records.last()).map(|(a, z)| a.first_offset..z.next_offset());
        let offsets = offsets
            .filter(|offsets| offsets.contains(&offset))
            .ok_or(Error::Missing { log, target })?;
        let mut pieces = self.warm.0.lock();
        if pieces.find(log, offset).is_some_and(|piece| piece.offsets == offsets) {
            return Ok((offsets, 0));
        }
        pieces.insert(log, Piece { records, offsets: offsets.clone(), bytes, last_use: 0 });
        Ok((offsets, bytes))
    }
}
