//! Reads a stream in order: from this node's replica, voting or not, or else through the leader.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fairtail_log::{FilterQuery, Record};
use fairtail_machine::Error;
use fairtail_node::consumers::{PositionGauge, Registration};
use fairtail_node::stream::{self, FETCH_BYTES, FetchError};
use fairtail_node::stream::{FetchedRecords, ReadReplica};
use fairtail_node::{LogHandle, Router};
use fairtail_tier::LogView;
use fairtail_tier::{Cursor, Error as TierError};
use tokio::time::Instant;

use super::split::{fits, split};

/// How long a reader goes through the leader once it has failed to read from a read replica.
const AVOID_READ_REPLICA_FOR: Duration = Duration::from_secs(30);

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
    /// Only a subscription has these two. A short read is not worth a read replica.
    gauge: Option<PositionGauge>,
    read_replica: Option<ReadReplica>,
    avoids_read_replica_until: Option<Instant>,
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
            read_replica: None,
            avoids_read_replica_until: None,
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
            if self.log.deleted.is_cancelled() {
                return Err(ReadError::Deleted);
            }
            let view = if self.cursor.is_none() { self.choose_view() } else { None };
            if let Some(view) = view.clone().filter(|_| self.filter_query.is_none()) {
                self.cursor = Some(Cursor::new(self.router.tier().clone(), view, self.next_offset));
            }
            let error = if let Some(cursor) = &mut self.cursor {
                let filled = cursor.fill(limit).await;
                let skipped = cursor.take_skipped();
                self.note_skipped(skipped);
                match filled {
                    Ok(bytes) => return Ok(bytes),
                    Err(error) => error,
                }
            } else if let Some(view) = view {
                let Err(error) = self.read_filtered(&view).await else { continue };
                error
            } else {
                self.fetch().await?;
                continue;
            };
            self.recover_from(error).await?;
        }
        Ok(self.fetched.iter().take(limit).map(Record::size).sum())
    }

    fn choose_view(&mut self) -> Option<Arc<LogView>> {
        let local = self.log.local_view();
        let is_avoided = self.avoids_read_replica_until.is_some_and(|until| Instant::now() < until);
        if local.is_some() || self.gauge.is_none() || is_avoided {
            self.read_replica = None;
            return local;
        }
        let open = || ReadReplica::open(&self.router, &self.log);
        self.read_replica.get_or_insert_with(open).view_for(self.next_offset)
    }

    async fn recover_from(&mut self, error: TierError) -> Result<(), ReadError> {
        match error {
            TierError::Closed => self.cursor = None,
            // A replica that lags lists objects that the leader has since merged and deleted.
            TierError::Absent(_) => {
                self.cursor = None;
                self.fetch().await?;
            }
            // The leader may have it on its disk, or else knows what is wrong.
            error if self.read_replica.is_some() => {
                tracing::warn!(log = %self.log.id, %error, "a consumer cannot use the read replica, and reads through the leader");
                self.avoids_read_replica_until = Some(Instant::now() + AVOID_READ_REPLICA_FOR);
                self.cursor = None;
            }
            error if error.is_transient() => return Err(ReadError::Passing(error.to_string())),
            error => return Err(ReadError::Unreadable(error.to_string())),
        }
        Ok(())
    }

    async fn read_filtered(&mut self, view: &LogView) -> Result<(), TierError> {
        let first_offset = view.offsets().start;
        let read = self.router.tier().read_filtered(
            view,
            self.next_offset,
            FETCH_BYTES,
            self.filter_query.as_ref(),
        );
        let (records, next_offset) = read.await?;
        self.accept(FetchedRecords { records, next_offset, first_offset });
        // A long stretch with no match may never wait for anything.
        tokio::task::consume_budget().await;
        Ok(())
    }

    fn accept(&mut self, FetchedRecords { records, next_offset, first_offset }: FetchedRecords) {
        // What was read may have been dropped only afterwards.
        let resumed_at = records.first().map_or(next_offset, |record| record.first_offset);
        self.note_skipped(first_offset.min(resumed_at).saturating_sub(self.next_offset));
        self.fetched.extend(records);
        self.next_offset = next_offset;
        self.report_position();
    }

    fn note_skipped(&mut self, messages: u64) {
        self.next_offset += messages;
        if messages > 0 && self.gauge.is_some() {
            self.log.consumers.count_skipped(messages);
        }
    }

    async fn fetch(&mut self) -> Result<(), ReadError> {
        let fetched =
            stream::fetch(&self.router, &self.log, self.next_offset, self.filter_query.clone());
        let fetched = fetched.await.map_err(|error| match error {
            FetchError::Call(Error::NotFound) => ReadError::Deleted,
            FetchError::Call(error) => ReadError::Passing(error.to_string()),
            FetchError::Damaged(cause) => ReadError::Unreadable(cause),
        })?;
        self.accept(fetched);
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
        if self.gauge.is_some() {
            self.router.count_delivered(
                records.iter().map(|record| record.payload.data.len() as u64).sum(),
            );
        }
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
