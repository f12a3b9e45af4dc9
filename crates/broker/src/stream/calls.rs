//! A stream's operations as its leader carries them out, for its own node or another.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use fairtail_log::{FilterQuery, Kind, Millis, Payload, Record};
use fairtail_raft::{NodeId, Reply};
use fairtail_tier::Retention;
use prost::Message;

use super::machine::Request;
use super::{Settings, Start};
use crate::Broker;
use crate::call::{Attempt, Call, NOT_HERE};
use crate::registry::Log;

pub(super) const FETCH_BYTES: u64 = 2 << 20;
/// The reader then asks again, perhaps of another leader.
const MAX_FETCH: Duration = Duration::from_secs(20);

#[derive(Clone, Message)]
pub(crate) struct Chunk {
    #[prost(bytes = "bytes", tag = "1")]
    data: Bytes,
    #[prost(uint32, tag = "2")]
    entries: u32,
    #[prost(uint32, tag = "3")]
    messages: u32,
    #[prost(fixed32, tag = "4")]
    checksum: u32,
    #[prost(bytes = "bytes", tag = "5")]
    filter: Bytes,
}

impl From<Payload> for Chunk {
    fn from(Payload { data, entries, messages, checksum, filter }: Payload) -> Self {
        Self { data, entries: entries.into(), messages, checksum, filter }
    }
}

impl From<Chunk> for Payload {
    fn from(Chunk { data, entries, messages, checksum, filter }: Chunk) -> Self {
        Self { data, entries: entries as u16, messages, checksum, filter }
    }
}

/// Consecutive messages of one publisher.
#[derive(Clone, Message)]
pub struct Batch {
    #[prost(message, required, tag = "1")]
    pub(super) chunk: Chunk,
    #[prost(string, tag = "2")]
    pub(super) publisher: String,
    #[prost(uint64, repeated, tag = "3")]
    pub(super) ids: Vec<u64>,
    /// The highest id of the publisher's batch that is under way ahead of this one. If that is not
    /// stored, nor is this: sent again behind it, it would be taken for a duplicate.
    #[prost(uint64, optional, tag = "4")]
    pub(super) follows: Option<u64>,
}

impl Batch {
    /// `ids` are the publishing ids of the entries. If the publisher has a name, an entry whose
    /// id is not above that name's highest is dropped, and counts as published.
    pub fn new(payload: Payload, publisher: &str, ids: &[u64]) -> Self {
        let ids = if publisher.is_empty() { Vec::new() } else { ids.to_vec() };
        Self { chunk: payload.into(), publisher: publisher.into(), ids, follows: None }
    }
}

#[derive(Clone, Message)]
pub struct StoredOffset {
    #[prost(string, tag = "1")]
    pub consumer: String,
    #[prost(uint64, tag = "2")]
    pub offset: u64,
}

/// A batch or an offset.
#[derive(Clone, Message)]
pub(crate) struct Write {
    /// No other term takes it. So once one write is refused, so are all that were sent behind it.
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(message, optional, tag = "2")]
    pub batch: Option<Batch>,
    #[prost(message, optional, tag = "3")]
    pub offset: Option<StoredOffset>,
}

async fn admit_publish(broker: &Broker, log: &Log, bytes: usize) -> Attempt<()> {
    broker.refuse_if_fenced()?;
    broker.admit_write(log, bytes).await
}

impl Write {
    pub(super) fn bytes(&self) -> usize {
        self.batch
            .as_ref()
            .map_or(0, |batch| batch.chunk.data.len() + 8 * batch.chunk.entries as usize)
    }

    /// Returns once it has its place in line at this node's replica.
    pub(crate) async fn submit(
        self,
        broker: &Broker,
        log: &Log,
    ) -> impl Future<Output = Attempt<()>> + use<> {
        let room = if self.batch.is_some() {
            admit_publish(broker, log, self.bytes()).await
        } else {
            Ok(())
        };
        let (reply, answer) = Reply::new(Some(broker.streams.admit(log.id, self.bytes()).await));
        let submitted = room.map(|()| broker.streams.submit(log.id, Request::Write(self, reply)));
        async move {
            submitted?;
            Ok(answer.await??)
        }
    }
}

impl Call for Write {
    const NUMBER: u8 = 1;
    type Output = ();

    fn is_repeatable(&self) -> bool {
        self.batch.as_ref().is_none_or(|batch| !batch.publisher.is_empty())
    }

    async fn run(self, broker: &Arc<Broker>, log: &Arc<Log>) -> Attempt<()> {
        self.submit(broker, log).await.await
    }
}

/// Asks for a publisher's sequence or a consumer's offset.
#[derive(Clone, Message)]
pub(crate) struct Query {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bool, tag = "2")]
    pub is_of_publisher: bool,
}

#[derive(Message)]
pub(crate) struct Found {
    #[prost(uint64, optional, tag = "1")]
    pub value: Option<u64>,
}

impl Call for Query {
    const NUMBER: u8 = 2;
    type Output = Found;

    async fn run(self, broker: &Arc<Broker>, log: &Arc<Log>) -> Attempt<Found> {
        Ok(Found {
            value: broker.streams.ask(log.id, 0, |reply| Request::Query(self, reply)).await?,
        })
    }
}

#[derive(Clone, Message)]
pub(crate) struct Describe {}

#[derive(Message)]
pub(crate) struct Description {
    #[prost(message, required, tag = "1")]
    pub settings: Settings,
    #[prost(uint64, tag = "2")]
    pub term: u64,
    #[prost(uint64, tag = "3")]
    pub leader: NodeId,
    #[prost(uint64, repeated, tag = "4")]
    pub followers: Vec<NodeId>,
    #[prost(uint64, tag = "5")]
    pub first_offset: u64,
    /// The first offset of the newest chunk.
    #[prost(uint64, optional, tag = "6")]
    pub last_chunk: Option<u64>,
    #[prost(uint64, tag = "7")]
    pub next_offset: u64,
    /// Those that it had before the latest changes of its retention.
    #[prost(message, repeated, tag = "8")]
    pub earlier_settings: Vec<Settings>,
}

impl Call for Describe {
    const NUMBER: u8 = 3;
    type Output = Description;

    async fn run(self, broker: &Arc<Broker>, log: &Arc<Log>) -> Attempt<Description> {
        Ok(broker.streams.ask(log.id, 0, Request::Describe).await?)
    }
}

#[derive(Clone, Message)]
pub(crate) struct Retain {
    #[prost(uint64, optional, tag = "1")]
    pub max_age: Option<Millis>,
    #[prost(uint64, optional, tag = "2")]
    pub max_bytes: Option<u64>,
}

impl Call for Retain {
    const NUMBER: u8 = 4;
    type Output = ();

    fn is_fenced_off(&self) -> bool {
        true
    }

    async fn run(self, broker: &Arc<Broker>, log: &Arc<Log>) -> Attempt<()> {
        let retention = Retention { max_age: self.max_age, max_bytes: self.max_bytes };
        Ok(broker.streams.ask(log.id, 0, |reply| Request::Retain(retention, reply)).await??)
    }
}

/// Finds the offset at which a subscription starts.
#[derive(Clone, Copy, Message)]
pub(crate) struct Seek {
    /// The start is no later than this,
    #[prost(uint64, tag = "1")]
    offset: u64,
    /// or than this many offsets before the end.
    #[prost(uint64, tag = "2")]
    back: u64,
    #[prost(uint64, optional, tag = "3")]
    time: Option<Millis>,
}

impl From<Start> for Seek {
    fn from(start: Start) -> Self {
        let next = Self { offset: u64::MAX, back: 0, time: None };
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
    pub(super) async fn here(self, broker: &Broker, log: &Log) -> Attempt<u64> {
        let view = log.replica().ok_or(NOT_HERE)?.view;
        match self.time {
            Some(time) => Ok(broker.host.tier.offset_at(&view, broker.time_of(time)).await?),
            None => Ok(self.offset.min(view.offsets().end.saturating_sub(self.back))),
        }
    }
}

impl Call for Seek {
    const NUMBER: u8 = 5;
    type Output = u64;

    async fn run(self, broker: &Arc<Broker>, log: &Arc<Log>) -> Attempt<u64> {
        Describe {}.run(broker, log).await?;
        self.here(broker, log).await
    }
}

/// Reads for a consumer on a node that has no replica. It waits for the offset to be written.
#[derive(Clone, Message)]
pub(crate) struct Fetch {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(message, optional, tag = "2")]
    pub filter_query: Option<FilterQuery>,
}

#[derive(Message)]
pub(crate) struct Fetched {
    #[prost(message, repeated, tag = "1")]
    pub records: Vec<FetchedRecord>,
    /// Why trying again will not help.
    #[prost(string, optional, tag = "2")]
    pub damage: Option<String>,
    /// Where the next fetch starts. A filter may have matched nothing before it.
    #[prost(uint64, tag = "3")]
    pub next_offset: u64,
    /// As [`Log::last_chunk`] has it.
    #[prost(uint64, tag = "4")]
    pub last_chunk: u64,
}

#[derive(Message)]
pub(crate) struct FetchedRecord {
    #[prost(message, required, tag = "1")]
    chunk: Chunk,
    #[prost(uint64, tag = "2")]
    first_offset: u64,
    #[prost(uint64, tag = "3")]
    term: u64,
    #[prost(uint64, tag = "4")]
    time: Millis,
}

impl From<FetchedRecord> for Record {
    fn from(FetchedRecord { chunk, first_offset, term, time }: FetchedRecord) -> Self {
        let (kind, payload) = (Kind::Command, chunk.into());
        Self { index: 0, term, kind, time, first_offset, payload, command: Bytes::new() }
    }
}

impl Call for Fetch {
    const NUMBER: u8 = 6;
    type Output = Fetched;

    async fn run(self, broker: &Arc<Broker>, log: &Arc<Log>) -> Attempt<Fetched> {
        let view = log.replica().ok_or(NOT_HERE)?.view;
        let read = broker.host.tier.read_filtered(
            &view,
            self.offset,
            FETCH_BYTES,
            self.filter_query.as_ref(),
        );
        let (records, next_offset) = match tokio::time::timeout(MAX_FETCH, read)
            .await
            .unwrap_or(Ok((Vec::new(), self.offset)))
        {
            Err(error) if !error.is_passing() && !view.is_closed() => {
                return Ok(Fetched { damage: Some(error.to_string()), ..Fetched::default() });
            }
            read => read?,
        };
        let pack = |Record { payload, first_offset, term, time, .. }| FetchedRecord {
            chunk: payload.into(),
            first_offset,
            term,
            time,
        };
        let (records, last_chunk) =
            (records.into_iter().map(pack).collect(), log.last_chunk.load(Relaxed));
        Ok(Fetched { records, damage: None, next_offset, last_chunk })
    }
}
