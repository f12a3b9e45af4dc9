//! Finds where a subscription starts, and reads for a consumer whose node has no replica.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_log::{FilterQuery, Kind, Millis, Record};
use fairtail_machine::{Error, Failure};
use fairtail_stream::api::Operation;

use crate::proto::FetchedRecord;
use crate::proto::MethodId;
pub(crate) use crate::proto::{Fetch, Fetched, Seek};
use crate::registry::LogHandle;
use crate::router::{Attempt, Call, Router, read_failure};

pub const FETCH_BYTES: u64 = 2 << 20;
/// The reader then asks again, perhaps of another leader.
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    First,
    /// The newest chunk.
    Last,
    Next,
    Offset(u64),
    Time(Millis),
}

impl From<Start> for Seek {
    fn from(start: Start) -> Self {
        let next = Self { offset: u64::MAX, back: 0, time: None, finds_chunk: false };
        match start {
            Start::First => Self { offset: 0, ..next },
            Start::Last => Self { back: 1, ..next },
            Start::Next => next,
            Start::Offset(offset) => Self { offset, ..next },
            Start::Time(time) => Self { time: Some(time), ..next },
        }
    }
}

impl Seek {
    async fn in_local_replica(self, router: &Router, log: &LogHandle) -> Attempt<u64> {
        let view = log.replica().ok_or(Failure::NOT_LEADER)?.view;
        let offset = match self.time {
            None => self.offset.min(view.offsets().end.saturating_sub(self.back)),
            Some(timestamp) => router
                .tier()
                .offset_at(&view, router.time_of(timestamp))
                .await
                .map_err(read_failure)?,
        };
        let first = view.offsets().start;
        let mut offset = offset.max(first);
        while self.finds_chunk
            && let Some(record) =
                router.tier().record_at(&view, offset).await.map_err(read_failure)?
        {
            if record.has_messages() {
                return Ok(record.first_offset.max(first));
            }
            offset = record.next_offset();
        }
        Ok(offset)
    }
}

impl Call for Seek {
    const METHOD: MethodId = MethodId::Seek;
    type Output = u64;

    async fn run(self, router: &Arc<Router>, log: &Arc<LogHandle>) -> Attempt<u64> {
        // This read confirms that the replica leads, and has applied all that is committed.
        router.local.streams.ask(log.id, 0, Operation::Describe(())).await?;
        self.in_local_replica(router, log).await
    }
}

/// Asks the leader for the offset of a start.
pub async fn seek(router: &Arc<Router>, log: &Arc<LogHandle>, start: Start) -> Result<u64, Error> {
    router.call(log, Seek::from(start)).await
}

/// Asks the leader for the first offset of the chunk at which delivery would start.
pub async fn seek_chunk(
    router: &Arc<Router>,
    log: &Arc<LogHandle>,
    start: Start,
) -> Result<u64, Error> {
    router.call(log, Seek { finds_chunk: true, ..start.into() }).await
}

/// Finds the offset of a start in this node's replica, which may be behind.
pub async fn seek_here(router: &Router, log: &LogHandle, start: Start) -> Result<u64, Error> {
    Ok(Seek::from(start).in_local_replica(router, log).await?)
}

impl From<Record> for FetchedRecord {
    fn from(Record { payload, first_offset, term, time, .. }: Record) -> Self {
        Self { chunk: payload.into(), first_offset, term, time }
    }
}

impl From<FetchedRecord> for Record {
    fn from(FetchedRecord { chunk, first_offset, term, time }: FetchedRecord) -> Self {
        let payload = chunk.into();
        Self {
            index: 0,
            term,
            kind: Kind::Command,
            time,
            first_offset,
            payload,
            command: Bytes::new(),
        }
    }
}

impl Call for Fetch {
    const METHOD: MethodId = MethodId::Fetch;
    type Output = Fetched;

    async fn run(self, router: &Arc<Router>, log: &Arc<LogHandle>) -> Attempt<Fetched> {
        let view = log.replica().ok_or(Failure::NOT_LEADER)?.view;
        let filter_query = self.filter_query.as_ref();
        let read = || {
            let read = router.tier().read_filtered(&view, self.offset, FETCH_BYTES, filter_query);
            tokio::time::timeout(FETCH_TIMEOUT, read)
        };
        let mut outcome = read().await;
        if matches!(outcome, Ok(Err(fairtail_tier::Error::Absent(_)))) {
            // A newer leader may have merged the object. It is lost only if this replica leads.
            router.local.streams.ask(log.id, 0, Operation::Describe(())).await?;
            outcome = read().await;
        }
        let (records, next_offset) = match outcome {
            Err(_) => (Vec::new(), self.offset),
            Ok(Err(error)) if !error.is_transient() && !view.is_closed() => {
                return Ok(Fetched { damage: Some(error.to_string()), ..Fetched::default() });
            }
            Ok(read) => read.map_err(read_failure)?,
        };
        let records = records.into_iter().map(FetchedRecord::from).collect();
        let (first_offset, last_chunk) = (view.offsets().start, log.last_chunk());
        Ok(Fetched { records, damage: None, next_offset, last_chunk, first_offset })
    }
}

pub enum FetchError {
    Call(Error),
    Damaged(String),
}

pub struct FetchedRecords {
    /// Those that match the filter.
    pub records: Vec<Record>,
    /// Where to go on from.
    pub next_offset: u64,
    /// The first offset that the stream still has.
    pub first_offset: u64,
}

/// Reads through another node.
pub async fn fetch(
    router: &Arc<Router>,
    log: &Arc<LogHandle>,
    offset: u64,
    filter_query: Option<FilterQuery>,
) -> Result<FetchedRecords, FetchError> {
    let fetched =
        router.call(log, Fetch { offset, filter_query }).await.map_err(FetchError::Call)?;
    if let Some(cause) = fetched.damage {
        return Err(FetchError::Damaged(cause));
    }
    log.raise_last_chunk(fetched.last_chunk);
    let Fetched { records, next_offset, first_offset, .. } = fetched;
    Ok(FetchedRecords {
        records: records.into_iter().map(Record::from).collect(),
        next_offset,
        first_offset,
    })
}
