//! Reads a log in order, across the tiers. In the store it starts with one small range, for the
//! first byte's sake, and widens into parallel read-ahead under the node's one budget.

use std::collections::VecDeque;
use std::sync::Arc;

use fairtail_log::Record;
use fairtail_storage::Target;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::fetch::Fetched;
use crate::manifest::Extent;
use crate::reader::Amount;
use crate::{Error, LogView, Tier};

const FIRST_READ_BYTES: u64 = 128 * 1024;
const MAX_READ_BYTES: u64 = 1024 * 1024;
/// Short writes to a socket leave a thread free for the readers of the tail.
const BATCH_BYTES: u64 = 256 * 1024;
const RESIDENT_BYTES: u64 = 192 * 1024;
/// Pieces start at fixed places in a fragment, so that readers ask for the same ranges.
const PIECE_BYTES: u64 = 2 << 20;
const PIECES_A_NODE: usize = 64;
const PIECES_A_READER: usize = 40;

pub(crate) struct ReadAheadBudget {
    pieces: Arc<Semaphore>,
    /// Each reader that is reading ahead holds a clone.
    readers: Arc<()>,
}

impl Default for ReadAheadBudget {
    fn default() -> Self {
        Self { pieces: Arc::new(Semaphore::new(PIECES_A_NODE)), readers: Arc::default() }
    }
}

struct Piece {
    fetch: AbortOnDropHandle<Result<Arc<Fetched>, Error>>,
    permit: OwnedSemaphorePermit,
}

struct ReadAhead {
    pieces: VecDeque<Piece>,
    /// The next piece to ask for.
    fragment: Extent,
    number: u64,
    window: usize,
    reader: Arc<()>,
}

/// Yields the records that hold messages, with no gap and no repeat.
pub struct Cursor {
    tier: Arc<Tier>,
    view: Arc<LogView>,
    /// The offset after what has been read into `ready`.
    next_offset: u64,
    ready: VecDeque<Record>,
    /// The piece that `ready` came from.
    held: Option<(Arc<Fetched>, OwnedSemaphorePermit)>,
    read_bytes: u64,
    /// One record of a read keeps all of it in memory.
    last_read_bytes: u64,
    ahead: Option<ReadAhead>,
}

impl Cursor {
    /// Starts at the record that holds `offset`.
    pub fn new(tier: Arc<Tier>, view: Arc<LogView>, offset: u64) -> Self {
        Self {
            tier,
            view,
            next_offset: offset,
            ready: VecDeque::new(),
            held: None,
            read_bytes: FIRST_READ_BYTES,
            last_read_bytes: 0,
            ahead: None,
        }
    }

    /// Waits until there are records to take, and returns the size of those that
    /// [`Self::take`] would give. A cursor that retention overtakes goes on from the first offset left.
    pub async fn fill(&mut self, most: usize) -> Result<u64, Error> {
        while self.ready.is_empty() {
            self.held = None;
            self.next_offset = self.next_offset.max(self.view.offsets().start);
            self.view.committed(self.next_offset).await;
            if self.view.is_closed() {
                return Err(Error::Closed);
            }
            if self.take_resident() {
                // Nothing here has waited, and other tasks want this thread.
                tokio::task::yield_now().await;
                continue;
            }
            // If reading ahead fails, the plain read finds the way on or reports the cause.
            if self.take_piece().await.is_none() {
                self.ahead = None;
                let (target, amount) =
                    (Target::Offset(self.next_offset), Amount::Bytes(self.read_bytes));
                let records = self.tier.read(&self.view, target, amount).await?;
                self.accept(&records);
                self.last_read_bytes = records.iter().map(Record::size).sum();
                self.read_bytes = (2 * self.read_bytes).min(MAX_READ_BYTES);
            }
        }
        Ok(self.next_batch(most).map(Record::size).sum())
    }

    /// Up to `most` records, of those that [`Self::fill`] has made ready.
    pub fn take(&mut self, most: usize) -> Vec<Record> {
        let count = self.next_batch(most).count();
        self.ready.drain(..count).collect()
    }

    fn next_batch(&self, most: usize) -> impl Iterator<Item = &Record> {
        let mut bytes = 0;
        self.ready.iter().take(most).take_while(move |record| {
            let wants_more = bytes < BATCH_BYTES;
            bytes += record.size();
            wants_more
        })
    }

    /// About how much memory it keeps, besides what it has read ahead in the store.
    pub fn kept_bytes(&self) -> u64 {
        if self.ready.is_empty() || self.held.is_some() { 0 } else { self.last_read_bytes }
    }

    /// Gives back all the memory that it holds, because its consumer has stalled.
    pub fn rest(&mut self) {
        self.next_offset =
            self.ready.front().map_or(self.next_offset, |record| record.first_offset);
        self.ready = VecDeque::new();
        self.held = None;
        self.ahead = None;
        self.read_bytes = FIRST_READ_BYTES;
    }

    /// None if the records start past the cursor.
    fn accept(&mut self, records: &[Record]) -> Option<()> {
        for record in records.iter().filter(|record| record.payload.messages > 0) {
            if record.first_offset > self.next_offset {
                return None;
            }
            if record.next_offset() > self.next_offset {
                self.next_offset = record.next_offset();
                self.ready.push_back(record.clone());
            }
        }
        Some(())
    }

    /// A batch that one thread reads, checks and sends stays in that core's cache throughout.
    fn take_resident(&mut self) -> bool {
        // The first read has brought the directory into memory, so that opening does not wait.
        if self.read_bytes > FIRST_READ_BYTES
            && self.ahead.is_none()
            && let Some(records) = self.tier.resident(&self.view, self.next_offset, RESIDENT_BYTES)
        {
            self.accept(&records);
            self.last_read_bytes = records.iter().map(Record::size).sum();
        }
        !self.ready.is_empty()
    }

    async fn take_piece(&mut self) -> Option<()> {
        if self.ahead.is_none() {
            if self.read_bytes == FIRST_READ_BYTES || self.view.is_local(self.next_offset) {
                return None;
            }
            let fragment = self.fragment_at(self.next_offset).await?;
            let sparse_index =
                self.tier.stored_sparse_index(self.view.id(), fragment).await.ok()?;
            let number =
                sparse_index.locate(Target::Offset(self.next_offset), 1).start / PIECE_BYTES;
            let reader = self.tier.read_ahead.readers.clone();
            self.ahead =
                Some(ReadAhead { pieces: VecDeque::new(), fragment, number, window: 4, reader });
        }
        self.ask_ahead().await;
        let Piece { fetch, permit } = self.ahead.as_mut()?.pieces.pop_front()?;
        let fetched = fetch.await.ok()?.ok()?;
        self.accept(&fetched.records())?;
        self.held = Some((fetched, permit));
        Some(())
    }

    async fn fragment_at(&self, offset: u64) -> Option<Extent> {
        let manifest = self.view.manifest();
        self.tier.fragment(self.view.id(), &manifest.root, Target::Offset(offset)).await.ok()
    }

    /// Asks for pieces until the window is full, the budget is spent or the log is local.
    async fn ask_ahead(&mut self) -> Option<()> {
        let ahead = self.ahead.as_mut()?;
        let share = PIECES_A_NODE / (Arc::strong_count(&ahead.reader) - 1);
        ahead.window = (2 * ahead.window).min(PIECES_A_READER).min(share.max(1));
        loop {
            let ReadAhead { pieces, fragment, number, window, .. } = self.ahead.as_ref()?;
            let (mut fragment, mut number) = (*fragment, *number);
            if pieces.len() >= *window {
                return Some(());
            }
            if number * PIECE_BYTES >= fragment.span.bytes {
                let offset =
                    Some(fragment.span.next_offset).filter(|&at| !self.view.is_local(at))?;
                (fragment, number) = (self.fragment_at(offset).await?, 0);
            }
            let permit = self.tier.read_ahead.pieces.clone().try_acquire_owned().ok()?;
            let (tier, log) = (self.tier.clone(), self.view.id());
            let fetch = self.tier.store()?.for_reading_ahead().spawn(async move {
                let sparse_index = tier.stored_sparse_index(log, fragment).await?;
                let store = tier.required_store()?.for_reading_ahead();
                tier.fetch(store, log, fragment, sparse_index.piece(number, PIECE_BYTES)).await
            });
            let ahead = self.ahead.as_mut()?;
            ahead.pieces.push_back(Piece { fetch, permit });
            (ahead.fragment, ahead.number) = (fragment, number + 1);
        }
    }
}
