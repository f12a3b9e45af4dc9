//! Reads a session's frames and handles them in order, until the connection ends.

use std::time::Duration;

use fairtail_broker::users::Verb;
use fairtail_stream_codec::request::{PublishEntries, Request};
use fairtail_stream_codec::{Code, Fault, Frame, key};
use tokio::io::AsyncRead;
use tokio::time::Instant;

use super::{OUT_OF_ORDER, Session, SessionEnd, guard};
use crate::config::CLOSE_TIMEOUT;
use crate::frames::FrameReader;

/// A client is dead after this many heartbeat intervals of silence.
const MAX_MISSED_HEARTBEATS: u32 = 3;
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// Under a publish rate, a large frame is paced in this many steps a second.
const PACING_STEPS_PER_SECOND: u32 = 20;

const REVOKED: Fault =
    Fault::new(Code::AccessRefused, "the user, its secret or a permission has been revoked");

/// This and a stop send no Close frame, because the Java client never reconnects after one.
const CLOSED: &str = "an operator has closed the connection";
const STOPPING: &str = "the node is stopping";

impl Session<'_> {
    /// Returns why it has ended.
    pub(crate) async fn run(
        mut self,
        frames: &mut FrameReader<impl AsyncRead + Unpin>,
    ) -> &'static str {
        let client = self.client;
        let SessionEnd { last_frame, reason } = tokio::select! {
            biased;
            () = guard::revoked(&self.server.broker, self.access) => REVOKED.into(),
            () = client.listed.closing() => SessionEnd::silent(CLOSED),
            Err(end) = self.serve(frames) => end,
        };
        self.subscriptions.clear();
        let confirmed = async {
            self.publishers.flush().await;
            self.outbox.settled().await;
        };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, confirmed).await;
        self.outbox.close_with(last_frame);
        reason
    }

    async fn serve(
        &mut self,
        frames: &mut FrameReader<impl AsyncRead + Unpin>,
    ) -> Result<std::convert::Infallible, SessionEnd> {
        let tuning = self.tuning;
        let time_limit = tuning.heartbeat.map(|interval| interval * MAX_MISSED_HEARTBEATS);
        let mut stopping = std::pin::pin!(self.server.stopping.cancelled());
        let mut checks =
            tokio::time::interval(tuning.heartbeat.map_or(IDLE_TIMEOUT, |h| h.min(IDLE_TIMEOUT)));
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
            // Silence counts from here, so that the node's own backpressure is not blamed on the
            // client.
            let silent_since = *heard_at.get_or_insert_with(Instant::now);
            tokio::select! {
                biased;
                () = &mut stopping => return Err(SessionEnd::silent(STOPPING)),
                Some(stream) = self.used.next_deletion() => self.announce_deletion(stream).await,
                filled = frames.fill() => {
                    filled.map_err(|_| SessionEnd::silent("the client has gone"))?;
                    heard_at = None;
                }
                _ = checks.tick() => {
                    if frames.is_backpressured() {
                        heard_at = None;
                        continue;
                    }
                    if time_limit.is_some_and(|time_limit| silent_since.elapsed() >= time_limit) {
                        return Err(SessionEnd::silent("it missed its heartbeats"));
                    }
                    if silent_since.elapsed() >= IDLE_TIMEOUT {
                        frames.shrink();
                    }
                }
            }
        }
    }

    async fn handle(
        &mut self,
        request: Request<'_>,
        unread_bytes: usize,
    ) -> Result<(), SessionEnd> {
        match request {
            Request::Publish { publisher, origin, entries } => {
                if origin.is_some() {
                    self.publishers.set_origin(publisher, origin).await;
                }
                match self.publish_rate {
                    None => self.publishers.gather(publisher, entries, unread_bytes).await,
                    Some(rate) => self.publish_at(rate, publisher, entries).await?,
                }
                if origin.is_some() {
                    self.publishers.set_origin(publisher, None).await;
                }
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
                if let Err(code) = self.store_offset(consumer, name, offset).await {
                    self.note_refused_offset(code, name);
                }
            }
            Request::ConsumerUpdateResponse(answer) => {
                if let Some(member) = self.subscriptions.get(&(answer.correlation as u8)) {
                    // Commit the stored offsets first, since the group's next member will query
                    // them.
                    self.used.await_writes(member.stream).await;
                    member.updated(answer);
                }
            }
            Request::Heartbeat => {}
            Request::Tune { .. } => return Err(OUT_OF_ORDER.into()),
            Request::Command(key, correlation, call) => {
                self.publishers.flush().await;
                // Boxed, so that an idle connection does not hold the largest command's state.
                Box::pin(self.call(key, correlation, call)).await?;
            }
        }
        Ok(())
    }

    async fn store_offset(&mut self, consumer: &str, name: &str, offset: u64) -> Result<(), Code> {
        self.check(Verb::Receive, name)?;
        self.check_consumer_name(consumer)?;
        let stream = self.stream_for(consumer, name).await?;
        self.announce_predecessor(&stream, name).await;
        let used = self.used.add(&stream, name);
        used.has_stored_offset = true;
        used.writer().store_offset(consumer, offset).await;
        Ok(())
    }

    /// StoreOffset has no response, so only the operator can be told.
    fn note_refused_offset(&mut self, code: Code, stream: &str) {
        self.server.broker.streams.count_failed_offset_store();
        if !std::mem::replace(&mut self.has_refused_offset, true) {
            tracing::warn!(client = %self.client.address, ?stream, ?code, "an offset was not stored");
        }
    }

    /// Nothing is read while this waits, so TCP slows the client.
    async fn publish_at(
        &mut self,
        rate: u32,
        publisher: u8,
        mut entries: PublishEntries<'_>,
    ) -> Result<(), SessionEnd> {
        loop {
            let mut ahead = entries;
            let mut count = 0;
            let mut messages = 0u32;
            let mut bytes = 0;
            while messages < rate.div_ceil(PACING_STEPS_PER_SECOND)
                && let Some(entry) = ahead.next()
            {
                count += 1;
                messages += entry.messages;
                bytes += entry.bytes.len();
            }
            if count == 0 {
                return Ok(());
            }
            let mut access = self.access.subscribe();
            let due = access.borrow().book_publishing(messages);
            if let Some(due) = due {
                self.publishers.flush().await;
                tokio::select! {
                    () = self.server.stopping.cancelled() => return Err(SessionEnd::silent(STOPPING)),
                    () = tokio::time::sleep_until(due) => {}
                    // The user's rate may have been raised.
                    Ok(()) = access.changed() => {}
                }
            }
            self.publishers.gather(publisher, entries.by_ref().take(count), bytes).await;
        }
    }
}
