//! An open connection: takes each request in order and answers it.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use fairtail_broker::stream::{Created, LONGEST_REFERENCE, News, Stream, Writer};
use tokio::io::AsyncRead;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::code::{Code, Fault, key};
use crate::frames::Frames;
use crate::handshake::Tuning;
use crate::outbox::Outbox;
use crate::publishing::{Publisher, Publishers};
use crate::request::{Call, Correlation, Properties, Request};
use crate::response::Frame;
use crate::subscription::Subscription;
use crate::{Address, LAST_WORDS, Server, arguments, metadata};

/// A client is dead after this many heartbeat intervals of silence.
const SILENT_INTERVALS: u32 = 3;
const REST_AFTER: Duration = Duration::from_secs(5);

/// What ExchangeCommandVersions lists. Some clients find Publish by its place, second.
const COMMANDS: [u16; 14] = [
    key::DECLARE_PUBLISHER,
    key::PUBLISH,
    key::QUERY_SEQUENCE,
    key::DELETE_PUBLISHER,
    key::SUBSCRIBE,
    key::CREDIT,
    key::STORE_OFFSET,
    key::QUERY_OFFSET,
    key::UNSUBSCRIBE,
    key::CREATE,
    key::DELETE,
    key::METADATA,
    key::CLOSE,
    key::HEARTBEAT,
];

pub(crate) struct Session<'a> {
    server: &'a Server,
    outbox: Outbox,
    advertised: Address,
    publishers: Publishers,
    subscriptions: HashMap<u8, Subscription>,
    /// By the stream's id.
    used: HashMap<u64, Used>,
    news: JoinSet<(News, Stream, String)>,
}

#[derive(Default)]
struct Used {
    writer: Option<Writer>,
    has_stored_offset: bool,
}

/// Ends a session with this frame, which may be empty.
struct End(Bytes);

impl From<Fault> for End {
    fn from(fault: Fault) -> Self {
        tracing::info!(code = ?fault.0, reason = fault.1, "closing a stream connection");
        Self(close_frame(fault))
    }
}

pub(crate) fn close_frame(Fault(code, reason): Fault) -> Bytes {
    Frame::new(key::CLOSE).u32(1).code(code).string(reason).finish()
}

impl<'a> Session<'a> {
    pub(crate) fn new(server: &'a Server, outbox: Outbox, advertised: Address) -> Self {
        let (subscriptions, used, news) = Default::default();
        let publishers = Publishers::new(outbox.clone());
        Self { server, outbox, advertised, publishers, subscriptions, used, news }
    }

    pub(crate) async fn run(mut self, frames: &mut Frames<impl AsyncRead + Unpin>, tuning: Tuning) {
        let Err(End(last_frame)) = self.serve(frames, tuning).await;
        self.subscriptions.clear();
        let confirmed = async {
            self.publishers.flush().await;
            self.outbox.settled().await;
        };
        let _ = tokio::time::timeout(LAST_WORDS, confirmed).await;
        self.outbox.close_with(last_frame);
    }

    async fn serve(
        &mut self,
        frames: &mut Frames<impl AsyncRead + Unpin>,
        tuning: Tuning,
    ) -> Result<std::convert::Infallible, End> {
        let patience = tuning.heartbeat.map(|interval| interval * SILENT_INTERVALS);
        let mut stopping = std::pin::pin!(self.server.stopping.cancelled());
        let mut checks =
            tokio::time::interval(tuning.heartbeat.map_or(REST_AFTER, |h| h.min(REST_AFTER)));
        checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut heard_at = None;
        loop {
            loop {
                let unread_bytes = frames.unread_bytes();
                let Some(frame) = frames.next(tuning.max_frame)? else { break };
                self.handle(Request::decode(frame)?, unread_bytes).await?;
            }
            self.publishers.flush().await;
            // Counted from here, so that time spent holding the client back is not its silence.
            let silent_since = *heard_at.get_or_insert_with(Instant::now);
            tokio::select! {
                biased;
                () = &mut stopping => return Err(End(Bytes::new())),
                Some(Ok((news, stream, name))) = self.news.join_next() => {
                    if news != News::Deleted {
                        listen(&mut self.news, stream.clone(), name.clone());
                    }
                    if news == News::Deleted || tuning.follows_moves {
                        self.tell(news, &stream, &name).await;
                    }
                }
                filled = frames.fill() => {
                    filled.map_err(|_| End(Bytes::new()))?;
                    heard_at = None;
                }
                _ = checks.tick() => {
                    if patience.is_some_and(|patience| silent_since.elapsed() >= patience) {
                        tracing::info!("closing a stream connection that missed its heartbeats");
                        return Err(End(Bytes::new()));
                    }
                    if silent_since.elapsed() >= REST_AFTER {
                        frames.rest();
                    }
                }
            }
        }
    }

    async fn handle(&mut self, request: Request<'_>, unread_bytes: usize) -> Result<(), End> {
        match request {
            Request::Publish { publisher, entries } => {
                self.publishers.gather(publisher, entries, unread_bytes).await;
            }
            Request::Credit { subscription, credit } => match self.subscriptions.get(&subscription)
            {
                Some(known) => known.grant(credit),
                None => {
                    let refusal =
                        Frame::new(key::CREDIT | key::RESPONSE).code(Code::NoSuchSubscription);
                    self.outbox.send(refusal.u8(subscription)).await;
                }
            },
            Request::StoreOffset { consumer, stream: name, offset } => {
                if let Ok(stream) = self.stream_for(consumer, name).await {
                    self.watch(&stream, name).has_stored_offset = true;
                    self.writer(&stream, name).store_offset(consumer, offset).await;
                }
            }
            Request::Heartbeat => {}
            Request::Tune { .. } => return Err(OUT_OF_ORDER.into()),
            Request::Call(key, correlation, call) => {
                self.publishers.flush().await;
                self.call(key, correlation, call).await?;
            }
        }
        Ok(())
    }

    async fn call(
        &mut self,
        key: u16,
        correlation: Correlation,
        call: Call<'_>,
    ) -> Result<(), End> {
        let status = |outcome: Result<(), Code>| {
            Frame::response(key, correlation, outcome.err().unwrap_or(Code::Ok))
        };
        let number =
            |outcome: Result<u64, Code>| status(outcome.map(drop)).u64(outcome.unwrap_or(0));
        let response = match call {
            Call::Close => return Err(End(status(Ok(())).finish())),
            Call::ExchangeVersions => status(Ok(())).list(&COMMANDS, |frame, &key| {
                frame.u16(key).u16(1).u16(if key == key::PUBLISH { 2 } else { 1 })
            }),
            Call::Create { stream, arguments } => status(self.create(stream, &arguments).await),
            Call::Delete { stream } => status(self.delete(stream).await),
            Call::Metadata { streams } => {
                metadata::answer(&self.server.broker, &self.advertised, correlation, &streams).await
            }
            Call::DeclarePublisher { publisher, name, stream } => {
                status(self.declare_publisher(publisher, name, stream).await)
            }
            Call::DeletePublisher { publisher } => status(self.publishers.delete(publisher)),
            Call::QuerySequence { publisher, stream } => {
                number(self.sequence(publisher, stream).await)
            }
            Call::QueryOffset { consumer, stream } => {
                number(self.stored_offset(consumer, stream).await)
            }
            Call::Subscribe { subscription: id, stream, start, credit, properties } => {
                match self.stream_to_read(id, stream, &properties).await {
                    Ok(stream) => {
                        let outbox = self.outbox.clone();
                        let mut started =
                            Subscription::start(id, stream, start, credit, correlation, outbox);
                        started.answered(start).await;
                        self.subscriptions.insert(id, started);
                        return Ok(());
                    }
                    Err(code) => status(Err(code)),
                }
            }
            Call::Unsubscribe { subscription } => status(self.unsubscribe(subscription).await),
            Call::PeerProperties(_)
            | Call::SaslHandshake
            | Call::SaslAuthenticate { .. }
            | Call::Open { .. } => {
                return Err(OUT_OF_ORDER.into());
            }
        };
        self.outbox.send(response).await;
        Ok(())
    }

    async fn create(&self, name: &str, arguments: &Properties<'_>) -> Result<(), Code> {
        let settings =
            arguments::settings(arguments.iter()).filter(|_| arguments::is_valid_name(name));
        match self
            .server
            .broker
            .create_stream(name, settings.ok_or(Code::PreconditionFailed)?)
            .await?
        {
            Created::New => Ok(()),
            Created::ExistsAlike => Err(Code::StreamExists),
            Created::ExistsOtherwise => Err(Code::PreconditionFailed),
        }
    }

    async fn delete(&mut self, name: &str) -> Result<(), Code> {
        let stream = self.server.broker.stream(name).await;
        self.server.broker.delete_stream(name).await?;
        // The next request may already use the ids that this frees.
        if let Ok(stream) = stream {
            self.tell(News::Deleted, &stream, name).await;
        }
        Ok(())
    }

    /// Finds a stream on behalf of a publisher's or a consumer's name.
    async fn stream_for(&self, reference: &str, stream: &str) -> Result<Stream, Code> {
        if reference.len() > LONGEST_REFERENCE {
            return Err(Code::PreconditionFailed);
        }
        Ok(self.server.broker.stream(stream).await?)
    }

    async fn declare_publisher(
        &mut self,
        id: u8,
        name: &str,
        stream_name: &str,
    ) -> Result<(), Code> {
        let stream = self.stream_for(name, stream_name).await?;
        let writer = self.writer(&stream, stream_name).clone();
        self.publishers.declare(id, Publisher { writer, name: name.into(), is_released: false })
    }

    async fn sequence(&self, publisher: &str, stream: &str) -> Result<u64, Code> {
        let stream = self.stream_for(publisher, stream).await?;
        self.settle(&stream).await;
        Ok(stream.sequence(publisher).await?.unwrap_or(0))
    }

    async fn stored_offset(&self, consumer: &str, stream: &str) -> Result<u64, Code> {
        let stream = self.stream_for(consumer, stream).await?;
        self.settle(&stream).await;
        stream.stored_offset(consumer).await?.ok_or(Code::NoOffset)
    }

    async fn stream_to_read(
        &mut self,
        id: u8,
        name: &str,
        properties: &Properties<'_>,
    ) -> Result<Stream, Code> {
        let stream = self.server.broker.stream(name).await?;
        if self.subscriptions.get(&id).is_some_and(|known| !known.was_refused()) {
            return Err(Code::SubscriptionExists);
        }
        // Ignoring this would make every member of the group active.
        if properties.iter().any(|property| property == ("single-active-consumer", "true")) {
            return Err(Code::PreconditionFailed);
        }
        self.watch(&stream, name);
        Ok(stream)
    }

    async fn unsubscribe(&mut self, id: u8) -> Result<(), Code> {
        self.subscriptions.remove(&id).ok_or(Code::NoSuchSubscription)?.end().await;
        Ok(())
    }

    fn watch(&mut self, stream: &Stream, name: &str) -> &mut Used {
        self.used.entry(stream.id()).or_insert_with(|| {
            listen(&mut self.news, stream.clone(), name.into());
            Used::default()
        })
    }

    fn writer(&mut self, stream: &Stream, name: &str) -> &Writer {
        self.watch(stream, name).writer.get_or_insert_with(|| stream.writer())
    }

    /// Waits for what this connection has written to the stream, so that a query sees it.
    async fn settle(&self, stream: &Stream) {
        if let Some(writer) = self.used.get(&stream.id()).and_then(|used| used.writer.as_ref()) {
            writer.settled().await;
        }
    }

    async fn tell(&mut self, news: News, stream: &Stream, name: &str) {
        let mut is_concerned = if news == News::Deleted {
            let has_stored_offset =
                self.used.remove(&stream.id()).is_some_and(|used| used.has_stored_offset);
            self.publishers.delete_all_of(stream.id()) || has_stored_offset
        } else {
            self.publishers.release_all_of(stream.id())
        };
        if news != News::LeaderMoved {
            let ended: Vec<_> =
                self.subscriptions.extract_if(|_, s| s.stream == stream.id()).collect();
            for (_, subscription) in ended {
                subscription.end().await;
                is_concerned = true;
            }
        }
        if is_concerned {
            // A client sends again what is unconfirmed when it hears this.
            self.settle(stream).await;
            let update = Frame::new(key::METADATA_UPDATE).code(Code::StreamUnavailable);
            self.outbox.send(update.string(name)).await;
        }
    }
}

fn listen(news: &mut JoinSet<(News, Stream, String)>, stream: Stream, name: String) {
    news.spawn(async move { (stream.news().await, stream, name) });
}

const OUT_OF_ORDER: Fault = Fault(Code::UnknownFrame, "the handshake is over");
