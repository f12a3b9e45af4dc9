//! Reads a stream in order: from this node's replica, or through another node while it has none.

use std::collections::VecDeque;
use std::sync::Arc;

use fairtail_log::{FilterQuery, Record};
use fairtail_machine::Error;
use fairtail_node::consumers::{PositionGauge, Registration};
use fairtail_node::stream::{self, FETCH_BYTES, FetchError};
use fairtail_node::{LogHandle, Router};
use fairtail_tier::{Cursor, Error as TierError};

use super::split::{fits, split};

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the stream has been deleted")]
    Deleted,
    /// The store or the other nodes are out of reach. Reading can go on when they are back.
    #[error("{0}")]
    Passing(String),
    #[error("{0}")]
    Unreadable(String),
}

/// Yields the records that hold messages and match its filter, with no gap and no repeat.
pub struct Reader {
    router: Arc<Router>,
    log: Arc<LogHandle>,
    filter_query: Option<FilterQuery>,
    /// The offset after what has been taken, or is in `fetched`.
    next_offset: u64,
    /// For a reader with no filter, on a node with a replica.
    cursor: Option<Cursor>,
    /// These records come before what the cursor has.
    fetched: VecDeque<Record>,
    max_chunk_bytes: usize,
    /// Where it started or last rested, which may be within a record. Pieces before it are dropped.
    start: u64,
    gauge: Option<PositionGauge>,
}

impl Reader {
    pub(super) fn new(
        router: Arc<Router>,
        log: Arc<LogHandle>,
        next_offset: u64,
        filter_query: Option<FilterQuery>,
    ) -> Self {
        Self {
            router,
            log,
            filter_query,
            next_offset,
            cursor: None,
            fetched: VecDeque::new(),
            max_chunk_bytes: usize::MAX,
            start: next_offset,
            gauge: None,
        }
    }

    /// A record with more data than this is taken in pieces, unless it has only one entry.
    pub fn limit_chunks(&mut self, max_bytes: usize) {
        self.max_chunk_bytes = max_bytes;
    }

    /// From now on, the subscription is shown to be where this reader is.
    pub fn read_for(&mut self, registration: &Registration) {
        self.gauge = Some(registration.gauge());
        self.report_position();
    }

    /// The first offset that has been neither taken nor filtered out.
    fn position(&self) -> u64 {
        self.fetched.front().map_or(self.next_offset, |next| next.first_offset)
    }

    fn report_position(&self) {
        if let Some(gauge) = &self.gauge {
            gauge.set(self.position());
        }
    }

    /// Waits until there are records to take, and returns the size of those that
    /// [`Self::take`] would give.
    pub async fn fill(&mut self, limit: usize) -> Result<u64, ReadError> {
        while self.fetched.is_empty() {
            let log = &self.log;
            if log.deleted.is_cancelled() {
                return Err(ReadError::Deleted);
            }
            let tier = self.router.tier();
            let view =
                || log.replica().map(|replica| replica.view).filter(|view| !view.is_closed());
            if self.cursor.is_none() && self.filter_query.is_none() {
                self.cursor = view().map(|view| Cursor::new(tier.clone(), view, self.next_offset));
            }
            let error = if let Some(cursor) = &mut self.cursor {
                match cursor.fill(limit).await {
                    Ok(bytes) => return Ok(bytes),
                    Err(error) => error,
                }
            } else if let Some(view) = view() {
                match tier
                    .read_filtered(&view, self.next_offset, FETCH_BYTES, self.filter_query.as_ref())
                    .await
                {
                    Ok((records, next_offset)) => {
                        self.fetched = records.into();
                        self.next_offset = next_offset;
                        self.report_position();
                        // A long stretch with no match may never wait for anything.
                        tokio::task::consume_budget().await;
                        continue;
                    }
                    Err(error) => error,
                }
            } else {
                self.fetch().await?;
                continue;
            };
            match error {
                TierError::Closed => self.cursor = None,
                // A replica that lags lists objects that the leader has since merged and deleted.
                TierError::Absent(_) => {
                    self.cursor = None;
                    self.fetch().await?;
                }
                error if error.is_transient() => return Err(ReadError::Passing(error.to_string())),
                error => return Err(ReadError::Unreadable(error.to_string())),
            }
        }
        Ok(self.fetched.iter().take(limit).map(Record::size).sum())
    }

    async fn fetch(&mut self) -> Result<(), ReadError> {
        let fetched =
            stream::fetch(&self.router, &self.log, self.next_offset, self.filter_query.clone());
        let (records, next_offset) = fetched.await.map_err(|error| match error {
            FetchError::Call(Error::NotFound) => ReadError::Deleted,
            FetchError::Call(error) => ReadError::Passing(error.to_string()),
            FetchError::Damaged(cause) => ReadError::Unreadable(cause),
        })?;
        self.fetched.extend(records);
        self.next_offset = next_offset;
        self.report_position();
        Ok(())
    }

    /// Up to `limit` records, of those that [`Self::fill`] has made ready.
    pub fn take(&mut self, limit: usize) -> Vec<Record> {
        if let Some(cursor) = self.cursor.as_mut().filter(|_| self.fetched.is_empty()) {
            self.fetched = cursor.take(limit).into();
            self.next_offset = self.fetched.back().map_or(self.next_offset, Record::next_offset);
        }
        let mut records = Vec::with_capacity(limit.min(self.fetched.len()));
        while records.len() < limit
            && let Some(record) = self.fetched.pop_front()
        {
            if fits(&record, self.max_chunk_bytes) {
                records.push(record);
                continue;
            }
            let pieces = split(&record, self.max_chunk_bytes).into_iter().rev();
            for piece in pieces.take_while(|piece| piece.next_offset() > self.start) {
                self.fetched.push_front(piece);
            }
        }
        self.report_position();
        self.router.catalogue().to_timestamps(records.iter_mut().map(|record| &mut record.time));
        records
    }

    /// About how much memory [`Self::rest`] would give back.
    pub fn kept_bytes(&self) -> u64 {
        let fetched = if self.fetched.is_empty() { 0 } else { FETCH_BYTES };
        self.cursor.as_ref().map_or(0, Cursor::kept_bytes).max(fetched)
    }

    /// Gives back all the memory that it holds, because its consumer has stalled.
    pub fn rest(&mut self) {
        self.next_offset = self.position();
        self.start = self.start.max(self.next_offset);
        self.cursor = None;
        self.fetched = VecDeque::new();
    }
}
