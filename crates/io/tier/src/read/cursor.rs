//! Reads a log in order, across the tiers. In the store, a cursor starts with one small range, so
//! that the first message comes soon, and widens into parallel read-ahead.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use fairtail_log::Record;
use fairtail_storage::Target;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::AbortOnDropHandle;

use super::ReadSize;
use crate::cache::read_ahead::{READ_AHEAD_PIECE_BYTES, ReadAheadShare};
use crate::cache::shared_fetch::SharedRecords;
use crate::error::Error;
use crate::manifest::Extent;
use crate::tier::Tier;
use crate::view::LogView;

const FIRST_READ_BYTES: u64 = 128 * 1024;
const MAX_READ_BYTES: u64 = 1024 * 1024;
/// Short writes to a socket leave a thread free for the readers of the tail.
const BATCH_BYTES: u64 = 256 * 1024;
const PAGE_CACHE_READ_BYTES: u64 = 192 * 1024;
/// The window counts pieces, and doubles with each piece that is consumed.
const INITIAL_WINDOW: usize = 4;
const MAX_WINDOW: usize = 64;

struct PendingPiece {
    fetch: AbortOnDropHandle<Result<SharedRecords, Error>>,
    permit: OwnedSemaphorePermit,
}

struct ReadAhead {
    pieces: VecDeque<PendingPiece>,
    indexes: Vec<AbortOnDropHandle<()>>,
    /// The fragment of the next piece to request.
    fragment: Extent,
    /// That piece's number within the fragment.
    number: u64,
    window: usize,
    share: ReadAheadShare,
}

/// Yields the records that hold messages, with no gap and no repeat.
pub struct Cursor {
    tier: Arc<Tier>,
    view: Arc<LogView>,
    /// The offset after what has been read into `ready`.
    next_offset: u64,
    ready: VecDeque<Record>,
    /// The piece that `ready` came from.
    held: Option<(SharedRecords, OwnedSemaphorePermit)>,
    read_bytes: u64,
    /// The size of the buffer that `ready` points into. One record keeps all of it in memory.
    last_read_bytes: u64,
    ahead: Option<ReadAhead>,
    skipped: u64,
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
            skipped: 0,
            ahead: None,
        }
    }

    /// Waits until there are records to take, and returns the size of what [`Self::take`] would
    /// return. A cursor that retention overtakes continues at the first offset that is left.
    pub async fn fill(&mut self, max_records: usize) -> Result<u64, Error> {
        while !self.fill_committed().await? {
            self.view.wait_for_commit(self.next_offset).await;
        }
        Ok(self.next_batch(max_records).map(Record::size).sum())
    }

    /// Reads until there are records to take. Returns false at the end of the log.
    pub(crate) async fn fill_committed(&mut self) -> Result<bool, Error> {
        while self.ready.is_empty() {
            self.held = None;
            let Range { start: first, end } = self.view.offsets();
            self.skipped += first.saturating_sub(self.next_offset);
            self.next_offset = self.next_offset.max(first);
            self.view.note_reader();
            if self.view.is_closed() {
                return Err(Error::Closed);
            }
            if self.next_offset >= end {
                return Ok(false);
            }
            if self.take_from_page_cache() {
                // Nothing here has waited, and other tasks want this thread.
                tokio::task::consume_budget().await;
                continue;
            }
            // If reading ahead fails, the plain read repairs the cause or reports it.
            if self.take_piece().await.is_none() {
                self.ahead = None;
                let size = ReadSize::Sequential(self.read_bytes);
                let records =
                    self.tier.read(&self.view, Target::Offset(self.next_offset), size).await?;
                self.accept(&records);
                self.last_read_bytes = records.iter().map(Record::size).sum();
                self.read_bytes = (2 * self.read_bytes).min(MAX_READ_BYTES);
            }
        }
        Ok(true)
    }

    /// How many offsets were dropped before the cursor came to them, since the last call.
    pub fn take_skipped(&mut self) -> u64 {
        std::mem::take(&mut self.skipped)
    }

    /// Up to `max_records` of the records that [`Self::fill`] has read.
    pub fn take(&mut self, max_records: usize) -> Vec<Record> {
        let count = self.next_batch(max_records).count();
        self.ready.drain(..count).collect()
    }

    fn next_batch(&self, max_records: usize) -> impl Iterator<Item = &Record> {
        let mut bytes = 0;
        self.ready.iter().take(max_records).take_while(move |record| {
            let wants_more = bytes < BATCH_BYTES;
            bytes += record.size();
            wants_more
        })
    }

    /// About how much memory the cursor holds outside the block cache.
    pub fn kept_bytes(&self) -> u64 {
        if self.ready.is_empty() || self.held.is_some() { 0 } else { self.last_read_bytes }
    }

    /// Frees all of the cursor's memory, because its consumer has stalled.
    pub fn rest(&mut self) {
        self.next_offset =
            self.ready.front().map_or(self.next_offset, |record| record.first_offset);
        self.ready = VecDeque::new();
        self.held = None;
        self.ahead = None;
        self.read_bytes = FIRST_READ_BYTES;
    }

    /// Queues the records that are new to the cursor. Returns none if they would leave a gap.
    fn accept(&mut self, records: &[Record]) -> Option<()> {
        let first = self.view.offsets().start;
        for record in records.iter().filter(|record| record.payload.messages > 0) {
            if record.first_offset > self.next_offset {
                return None;
            }
            if record.next_offset() > self.next_offset {
                self.next_offset = record.next_offset();
                if record.has_messages() && record.next_offset() > first {
                    self.ready.push_back_mut(record.clone()).drop_before(first);
                }
            }
        }
        Some(())
    }

    /// Reads from the page cache on this thread. A batch that one thread reads,
    /// checks and sends stays in that core's cache throughout.
    fn take_from_page_cache(&mut self) -> bool {
        // Not on the first read: that one caches the directory entry, so that opening cannot block.
        if self.read_bytes > FIRST_READ_BYTES
            && self.ahead.is_none()
            && let Some(records) =
                self.tier.read_page_cache(&self.view, self.next_offset, PAGE_CACHE_READ_BYTES)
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
            let number = sparse_index.locate(Target::Offset(self.next_offset), 1).start
                / READ_AHEAD_PIECE_BYTES;
            self.ahead = Some(ReadAhead {
                pieces: VecDeque::new(),
                indexes: Vec::new(),
                fragment,
                number,
                window: INITIAL_WINDOW,
                share: self.tier.cache.read_ahead.join(),
            });
        }
        self.request_pieces().await;
        let PendingPiece { fetch, permit } = self.ahead.as_mut()?.pieces.pop_front()?;
        let fetched = fetch.await.ok()?.ok()?;
        self.accept(&fetched.records())?;
        self.held = Some((fetched, permit));
        Some(())
    }

    async fn fragment_at(&self, offset: u64) -> Option<Extent> {
        let manifest = self.view.manifest();
        self.tier.fragment(self.view.id(), &manifest.root, Target::Offset(offset)).await.ok()
    }

    /// Otherwise the next fragment's pieces would each wait for two requests in a row.
    async fn prefetch_index_after(&mut self, fragment: Extent) -> Option<()> {
        let offset = Some(fragment.span.next_offset).filter(|&at| !self.view.is_local(at))?;
        let next = self.fragment_at(offset).await?;
        let (tier, log) = (self.tier.clone(), self.view.id());
        let fetch = async move { _ = tier.stored_sparse_index(log, next).await };
        let fetch = self.tier.store()?.for_read_ahead().spawn(fetch);
        let indexes = &mut self.ahead.as_mut()?.indexes;
        indexes.retain(|earlier| !earlier.is_finished());
        indexes.push(fetch);
        Some(())
    }

    /// Requests pieces until the window is full, the budget is spent or the log is local.
    async fn request_pieces(&mut self) -> Option<()> {
        let ahead = self.ahead.as_mut()?;
        ahead.window = (2 * ahead.window).min(MAX_WINDOW).min(ahead.share.pieces());
        loop {
            let ReadAhead { pieces, fragment, number, window, .. } = self.ahead.as_ref()?;
            let (mut fragment, mut number) = (*fragment, *number);
            if pieces.len() >= *window {
                return Some(());
            }
            if number * READ_AHEAD_PIECE_BYTES >= fragment.span.bytes {
                let offset =
                    Some(fragment.span.next_offset).filter(|&at| !self.view.is_local(at))?;
                (fragment, number) = (self.fragment_at(offset).await?, 0);
                self.prefetch_index_after(fragment).await;
            }
            let permit = self.tier.cache.read_ahead.try_reserve()?;
            let (tier, log) = (self.tier.clone(), self.view.id());
            let fetch = self.tier.store()?.for_read_ahead().spawn(async move {
                let sparse_index = tier.stored_sparse_index(log, fragment).await?;
                let store = tier.required_store()?.for_read_ahead();
                tier.fetch(store, log, fragment, sparse_index.piece(number, READ_AHEAD_PIECE_BYTES))
                    .await
            });
            let ahead = self.ahead.as_mut()?;
            ahead.pieces.push_back(PendingPiece { fetch, permit });
            (ahead.fragment, ahead.number) = (fragment, number + 1);
        }
    }
}
