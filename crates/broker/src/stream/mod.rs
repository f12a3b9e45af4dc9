//! What can be done with a stream.

mod machine;

use std::sync::Arc;

use fairtail_cluster::Reply;
use fairtail_cluster::catalogue::LogKind;
use fairtail_log::Millis;
use fairtail_tier::LogView;

pub use fairtail_log::{Payload, PayloadBuilder, Record};
pub use fairtail_tier::{Cursor, Retention};
pub use machine::Settings;
pub(crate) use machine::StreamMachine;

use crate::{Broker, Error};
use machine::{Publish, Request, Table};

/// The longest name of a publisher or a consumer, in bytes.
pub const LONGEST_REFERENCE: usize = 255;

#[derive(Clone)]
pub struct Stream {
    broker: Arc<Broker>,
    view: Arc<LogView>,
}

/// Consecutive messages of one publisher.
pub struct Batch {
    pub payload: Payload,
    /// A named publisher's name, and the publishing id of each entry. An entry whose id is not
    /// above that name's highest is dropped, and counts as published.
    pub sequence: Option<(Arc<str>, Vec<u64>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    First,
    /// The newest chunk.
    Last,
    Next,
    Offset(u64),
    Time(Millis),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Created {
    New,
    ExistsAlike,
    ExistsOtherwise,
}

impl Broker {
    pub async fn stream(self: &Arc<Self>, name: &str) -> Result<Stream, Error> {
        Ok(Stream { view: self.find(LogKind::Stream, name).await?, broker: self.clone() })
    }

    pub async fn create_stream(
        self: &Arc<Self>,
        name: &str,
        settings: Settings,
    ) -> Result<Created, Error> {
        let state = StreamMachine::first_state(settings);
        let (view, is_new) = self.create(LogKind::Stream, name, state).await?;
        if is_new {
            return Ok(Created::New);
        }
        let actual = Stream { view, broker: self.clone() }.ask(Request::Describe).await?;
        Ok(if actual == settings { Created::ExistsAlike } else { Created::ExistsOtherwise })
    }

    pub async fn delete_stream(self: &Arc<Self>, name: &str) -> Result<(), Error> {
        self.delete(LogKind::Stream, name).await
    }
}

impl Stream {
    async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, Error> {
        Ok(self.broker.streams.ask(self.view.id(), 0, request).await?)
    }

    /// Returns once the batch has its place in line. `on_done` is called on the driver's thread
    /// when it is committed or has failed, and must not block.
    pub async fn publish(
        &self,
        batch: Batch,
        on_done: impl FnOnce(Result<(), Error>) + Send + 'static,
    ) {
        let (streams, log) = (&self.broker.streams, self.view.id());
        let bytes = batch.payload.data.len() + 8 * usize::from(batch.payload.entries);
        if let Err(full) = self.broker.space.admit(bytes, self.broker.clock.now()).await {
            return on_done(Err(full));
        }
        let admission = streams.admit(log, bytes).await;
        let on_done = Box::new(move |outcome| {
            drop(admission);
            on_done(outcome);
        });
        streams.submit(log, Request::Publish(Publish { batch, on_done }));
    }

    pub async fn retention(&self) -> Result<Retention, Error> {
        let Settings { max_age, max_bytes, .. } = self.ask(Request::Describe).await?;
        Ok(Retention { max_age, max_bytes })
    }

    pub async fn retain(&self, retention: Retention) -> Result<(), Error> {
        self.ask(|reply| Request::Retain(retention, reply)).await
    }

    /// The highest publishing id stored under a publisher's name.
    pub async fn sequence(&self, publisher: &str) -> Result<Option<u64>, Error> {
        self.ask(|reply| Request::Query(Table::Sequences, publisher.into(), reply)).await
    }

    /// Returns once it has its place in line, ahead of any later [`Self::stored_offset`].
    pub async fn store_offset(&self, consumer: &str, offset: u64) {
        let admission = self.broker.streams.admit(self.view.id(), 0).await;
        let (reply, _) = Reply::new(Some(admission));
        self.broker
            .streams
            .submit(self.view.id(), Request::StoreOffset(consumer.into(), offset, reply));
    }

    pub async fn stored_offset(&self, consumer: &str) -> Result<Option<u64>, Error> {
        self.ask(|reply| Request::Query(Table::Offsets, consumer.into(), reply)).await
    }

    /// The start is settled when this returns. Finding a time may wait for the store.
    pub async fn subscribe(&self, start: Start) -> Result<Cursor, Error> {
        let (tier, offsets) = (&self.broker.host.tier, self.view.offsets());
        let offset = match start {
            Start::First => offsets.start,
            Start::Last => offsets.end.saturating_sub(1),
            Start::Next => offsets.end,
            Start::Offset(offset) => offset.min(offsets.end),
            Start::Time(time) => tier.offset_at(&self.view, time).await?,
        };
        Ok(Cursor::new(tier.clone(), self.view.clone(), offset))
    }

    /// Returns when the stream is deleted.
    pub async fn deleted(&self) {
        self.view.closed().await;
    }

    /// Tells this stream from an earlier or later one of the same name.
    pub fn id(&self) -> u64 {
        self.view.id().0
    }
}
