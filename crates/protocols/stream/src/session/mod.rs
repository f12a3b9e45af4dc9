//! An open connection: takes each request in order and answers it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use fairtail_broker::stream::Stream;
use fairtail_broker::users::{Access, Verb};
use tokio::io::AsyncRead;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::code::{Code, Fault, key};
use crate::frames::Frames;
use crate::handshake::Tuning;
use crate::news::UsedStreams;
use crate::outbox::Outbox;
use crate::publishing::Publishers;
use crate::request::{Entries, Request};
use crate::response::Frame;
use crate::single_active::UpdateIds;
use crate::subscription::Subscription;
use crate::{Address, LAST_WORDS, Server, VirtualHost};

mod calls;
mod guard;

/// A client is dead after this many heartbeat intervals of silence.
const SILENT_INTERVALS: u32 = 3;
const REST_AFTER: Duration = Duration::from_secs(5);
/// A user with a publish rate has a large frame taken in this many steps a second.
const STEPS_A_SECOND: u32 = 20;

const REVOKED: Fault =
    Fault(Code::AccessRefused, "the user, its secret or a permission has been revoked");
const OUT_OF_ORDER: Fault = Fault(Code::UnknownFrame, "the handshake is over");

pub(crate) struct Session<'a> {
    server: &'a Server,
    host: VirtualHost<'a>,
    access: &'a watch::Sender<Access>,
    /// The user's publish rate as of the last read, so that a frame takes no lock for it.
    publish_rate: Option<u32>,
    outbox: Outbox,
    client: SocketAddr,
    advertised: Address,
    tuning: Tuning,
    update_ids: UpdateIds,
    publishers: Publishers,
    subscriptions: HashMap<u8, Subscription>,
    used: UsedStreams,
    has_refused_offset: bool,
    /// Of Deliver.
    delivery_version: u16,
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
    pub(crate) fn new(
        server: &'a Server,
        host: VirtualHost<'a>,
        access: &'a watch::Sender<Access>,
        outbox: Outbox,
        client: SocketAddr,
        advertised: Address,
        tuning: Tuning,
    ) -> Self {
        let publishers = Publishers::new(outbox.clone(), tuning.max_frame);
        Self {
            server,
            host,
            access,
            publish_rate: None,
            outbox,
            client,
            advertised,
            tuning,
            update_ids: UpdateIds::default(),
            publishers,
            subscriptions: HashMap::default(),
            used: UsedStreams::default(),
            has_refused_offset: false,
            delivery_version: 1,
        }
    }

    pub(crate) async fn run(mut self, frames: &mut Frames<impl AsyncRead + Unpin>) {
        let End(last_frame) = tokio::select! {
            biased;
            () = guard::revoked(&self.server.broker, self.access) => REVOKED.into(),
            Err(end) = self.serve(frames) => end,
        };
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
    ) -> Result<std::convert::Infallible, End> {
        let tuning = self.tuning;
        let time_limit = tuning.heartbeat.map(|interval| interval * SILENT_INTERVALS);
        let mut stopping = std::pin::pin!(self.server.stopping.cancelled());
        let mut checks =
            tokio::time::interval(tuning.heartbeat.map_or(REST_AFTER, |h| h.min(REST_AFTER)));
        checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut heard_at = None;
        loop {
            self.publish_rate = self.access.borrow().publish_rate();
            loop {
                let unread_bytes = frames.unread_bytes();
                let limit = match frames.peek_key() {
                    Some(key::PUBLISH) | None => self.server.max_publish_frame,
                    // Other requests cost many times their size to answer.
                    Some(_) => self.server.offered_frame,
                };
                let Some(frame) = frames.next(limit)? else { break };
                self.handle(Request::decode(frame)?, unread_bytes).await?;
            }
            self.publishers.flush().await;
            // Counted from here, so that time spent holding the client back is not its silence.
            let silent_since = *heard_at.get_or_insert_with(Instant::now);
            tokio::select! {
                biased;
                () = &mut stopping => return Err(End(Bytes::new())),
                Some(stream) = self.used.next_deletion() => self.tell_of_deletion(stream).await,
                filled = frames.fill() => {
                    filled.map_err(|_| End(Bytes::new()))?;
                    heard_at = None;
                }
                _ = checks.tick() => {
                    if frames.is_held_back() {
                        heard_at = None;
                        continue;
                    }
                    if time_limit.is_some_and(|time_limit| silent_since.elapsed() >= time_limit) {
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
            Request::Publish { publisher, entries } => match self.publish_rate {
                None => self.publishers.gather(publisher, entries, unread_bytes).await,
                Some(rate) => self.publish_at(rate, publisher, entries).await?,
            },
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
                if let Err(code) = self.store_offset(consumer, name, offset).await {
                    self.note_refused_offset(code, name);
                }
            }
            Request::Updated(answer) => {
                if let Some(member) = self.subscriptions.get(&(answer.correlation as u8)) {
                    // The next member asks for the offset that this one stored last.
                    self.used.settle(member.stream).await;
                    member.updated(answer);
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

    async fn store_offset(&mut self, consumer: &str, name: &str, offset: u64) -> Result<(), Code> {
        self.check(Verb::Receive, name)?;
        let stream = self.stream_for(consumer, name).await?;
        self.tell_of_predecessor(&stream, name).await;
        let used = self.used.add(&stream, name);
        used.has_stored_offset = true;
        used.writer().store_offset(consumer, offset).await;
        Ok(())
    }

    /// StoreOffset has no response, so only the operator can be told.
    fn note_refused_offset(&mut self, code: Code, stream: &str) {
        self.server.broker.streams.count_failed_offset_store();
        if !std::mem::replace(&mut self.has_refused_offset, true) {
            tracing::warn!(client = %self.client, ?stream, ?code, "an offset was not stored");
        }
    }

    /// Nothing is read while this waits, so TCP slows the client.
    async fn publish_at(
        &mut self,
        rate: u32,
        publisher: u8,
        mut entries: Entries<'_>,
    ) -> Result<(), End> {
        loop {
            let (mut count, mut messages, mut bytes, mut ahead) = (0, 0u32, 0, entries);
            while messages < rate.div_ceil(STEPS_A_SECOND)
                && let Some(entry) = ahead.next()
            {
                (count, messages, bytes) =
                    (count + 1, messages + entry.messages, bytes + entry.bytes.len());
            }
            if count == 0 {
                return Ok(());
            }
            let mut access = self.access.subscribe();
            let due = access.borrow().book_publishing(messages);
            if let Some(due) = due {
                self.publishers.flush().await;
                tokio::select! {
                    () = self.server.stopping.cancelled() => return Err(End(Bytes::new())),
                    () = tokio::time::sleep_until(due) => {}
                    // Its rate may have been raised.
                    Ok(()) = access.changed() => {}
                }
            }
            self.publishers.gather(publisher, entries.by_ref().take(count), bytes).await;
        }
    }

    /// Before a response, since the next request may already use the ids that a deletion frees.
    async fn tell_of_deletions(&mut self) {
        for stream in self.used.deleted() {
            self.tell_of_deletion(stream).await;
        }
    }

    /// MetadataUpdate has only a name. Sent later, it would end what is opened on the new stream.
    async fn tell_of_predecessor(&mut self, stream: &Stream, name: &str) {
        if let Some(deleted) = self.used.predecessor(stream, name) {
            self.publishers.flush().await;
            self.tell_of_deletion(deleted).await;
        }
    }

    /// Clients take MetadataUpdate to mean that the stream has failed. So none is sent when a
    /// leader or a replica moves: this node goes on serving the stream through the others.
    async fn tell_of_deletion(&mut self, stream: u64) {
        let Some(used) = self.used.get(stream) else { return };
        let mut is_concerned = self.publishers.delete_all_of(stream) || used.has_stored_offset;
        let ended: Vec<_> = self.subscriptions.extract_if(|_, s| s.stream == stream).collect();
        for (_, subscription) in ended {
            subscription.end(&self.outbox).await;
            is_concerned = true;
        }
        if is_concerned {
            // The publishers' ids are free once the client hears this.
            self.used.settle(stream).await;
            let update = Frame::new(key::METADATA_UPDATE).code(Code::StreamUnavailable);
            self.outbox.send(update.string(&used.name)).await;
        }
        self.used.remove(stream);
    }
}
