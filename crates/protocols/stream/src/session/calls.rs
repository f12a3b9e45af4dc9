//! The requests that get a response.

use std::sync::Arc;

use fairtail_broker::stream::{MAX_REFERENCE_LEN, Start, Stream, Subscriber};
use fairtail_broker::users::Verb;
use tokio::sync::Semaphore;

use super::{End, OUT_OF_ORDER, Session};
use crate::code::{Code, key};
use crate::delivery::Delivery;
use crate::publishing::Publisher;
use crate::request::{Call, Correlation, Subscribe};
use crate::response::Frame;
use crate::single_active::GroupSlot;
use crate::subscription::{SubscribeOptions, Subscription};
use crate::{handshake, metadata};

/// What ExchangeCommandVersions lists. Some clients find Publish by its place, second.
const COMMANDS: [u16; 19] = [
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
    key::ROUTE,
    key::PARTITIONS,
    key::STREAM_STATS,
    key::CREATE_SUPER,
    key::DELETE_SUPER,
];

impl Session<'_> {
    pub(super) async fn call(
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
        if let Err(code) = self.authorize(&call).await {
            // A refusal keeps the response's full length.
            let refusal = match call {
                Call::QuerySequence { .. } | Call::QueryOffset { .. } => number(Err(code)),
                Call::Stats { .. } | Call::Partitions { .. } => status(Err(code)).u32(0),
                _ => status(Err(code)),
            };
            self.outbox.send(refusal).await;
            return Ok(());
        }
        let response = match call {
            Call::Close => return Err(End(status(Ok(())).finish())),
            Call::ExchangeVersions(commands) => {
                let takes_second =
                    commands.iter().any(|(key, (_, most))| key == key::DELIVER && most >= 2);
                self.delivery_version = 1 + u16::from(takes_second);
                status(Ok(())).list(&COMMANDS, |frame, &key| {
                    frame.u16(key).u16(1).u16(if key == key::PUBLISH { 2 } else { 1 })
                })
            }
            Call::SaslAuthenticate { mechanism, data } => {
                if let Err(code) = self.update_secret(mechanism, data).await {
                    return Err(End(status(Err(code)).finish()));
                }
                status(Ok(()))
            }
            Call::Create { stream, arguments } => {
                status(self.host.create(stream, &arguments).await)
            }
            Call::Delete { stream } => {
                let deleted = self.host.delete(stream).await.map_err(Code::from);
                self.tell_of_deletions().await;
                status(deleted)
            }
            Call::CreateSuper { name, partitions, keys, arguments } => {
                status(self.host.create_super(name, &partitions, &keys, &arguments).await)
            }
            Call::DeleteSuper { name } => {
                let deleted = self.host.delete_super(name).await;
                self.tell_of_deletions().await;
                status(deleted)
            }
            Call::Partitions { key, super_stream } => {
                match self.host.partitions(super_stream, key).await {
                    Ok(names) => status(Ok(())).list(&names, |frame, name| frame.string(name)),
                    Err(code) => status(Err(code)).u32(0),
                }
            }
            Call::Stats { stream } => match self.stats(stream).await {
                Ok(stats) => status(Ok(()))
                    .list(&stats, |frame, &(name, value)| frame.string(name).u64(value)),
                Err(code) => status(Err(code)).u32(0),
            },
            Call::Metadata { streams } => {
                let check = |stream: &str| self.check(Verb::Look, stream);
                metadata::answer(self.host, &self.advertised, correlation, &streams, check).await
            }
            Call::DeclarePublisher { publisher, name, stream } => {
                status(self.declare_publisher(publisher, name, stream).await)
            }
            Call::DeletePublisher { publisher } => status(self.publishers.delete(publisher).await),
            Call::QuerySequence { publisher, stream } => {
                number(self.sequence(publisher, stream).await)
            }
            Call::QueryOffset { consumer, stream } => {
                number(self.stored_offset(consumer, stream).await)
            }
            Call::Subscribe(request) => match self.subscribe(request, correlation).await {
                Ok(()) => return Ok(()),
                refused => status(refused),
            },
            Call::Unsubscribe { subscription } => status(self.unsubscribe(subscription).await),
            Call::PeerProperties | Call::SaslHandshake | Call::Open { .. } => {
                return Err(OUT_OF_ORDER.into());
            }
        };
        self.outbox.send(response).await;
        Ok(())
    }

    async fn update_secret(&self, mechanism: &str, data: &[u8]) -> Result<(), Code> {
        if mechanism != "PLAIN" {
            return Err(Code::CannotChangeMechanism);
        }
        let access = handshake::authenticate(&self.server.broker, mechanism, data).await?;
        let before = self.access.borrow().clone();
        if access.name() != before.name() {
            return Err(Code::CannotChangeUser);
        }
        // Or an update just after a revocation would keep what was opened before it.
        if !access.covers(&before) {
            return Err(Code::AccessRefused);
        }
        self.access.send_replace(access);
        Ok(())
    }

    /// Finds a stream on behalf of a publisher's or a consumer's name.
    pub(super) async fn stream_for(&self, reference: &str, stream: &str) -> Result<Stream, Code> {
        if reference.len() > MAX_REFERENCE_LEN {
            return Err(Code::PreconditionFailed);
        }
        Ok(self.host.stream(stream).await?)
    }

    async fn stats(&self, stream: &str) -> Result<[(&'static str, u64); 3], Code> {
        const MINUS_ONE: u64 = u64::MAX;
        let (first, last) =
            self.host.stream(stream).await?.chunks().await?.unwrap_or((MINUS_ONE, MINUS_ONE));
        Ok([("first_chunk_id", first), ("committed_chunk_id", last), ("last_chunk_id", last)])
    }

    async fn declare_publisher(
        &mut self,
        id: u8,
        name: &str,
        stream_name: &str,
    ) -> Result<(), Code> {
        let stream = self.stream_for(name, stream_name).await?;
        self.tell_of_predecessor(&stream, stream_name).await;
        let writer = self.used.add(&stream, stream_name).writer().clone();
        self.publishers.declare(id, Publisher::new(writer, name))
    }

    async fn sequence(&self, publisher: &str, stream: &str) -> Result<u64, Code> {
        let stream = self.stream_for(publisher, stream).await?;
        self.used.settle(stream.id()).await;
        Ok(stream.sequence(publisher).await?.unwrap_or(0))
    }

    async fn stored_offset(&self, consumer: &str, stream: &str) -> Result<u64, Code> {
        let stream = self.stream_for(consumer, stream).await?;
        self.used.settle(stream.id()).await;
        stream.stored_offset(consumer).await?.ok_or(Code::NoOffset)
    }

    /// Unless this fails, the response is sent or on its way.
    async fn subscribe(
        &mut self,
        request: Subscribe<'_>,
        correlation: Correlation,
    ) -> Result<(), Code> {
        let Subscribe { subscription: id, stream: name, start, credit, properties } = request;
        let stream = self.host.stream(name).await?;
        self.tell_of_predecessor(&stream, name).await;
        if self.subscriptions.get(&id).is_some_and(|known| !known.was_refused()) {
            return Err(Code::SubscriptionExists);
        }
        if let Some(refused) = self.subscriptions.remove(&id) {
            refused.end(&self.outbox).await;
        }
        let SubscribeOptions { filter_query, name: consumer, group, super_stream } =
            SubscribeOptions::of(&properties)?;
        self.used.add(&stream, name);
        if start == Start::Next {
            self.used.settle(stream.id()).await;
        }
        let (credit, outbox) = (Arc::new(Semaphore::new(credit.into())), self.outbox.clone());
        let registration = stream.register(Subscriber {
            address: self.client.to_string(),
            user: self.access.borrow().name().map(String::from),
            name: consumer.map(String::from),
        });
        let (version, max_frame) = (self.delivery_version, self.tuning.max_frame);
        let delivery =
            Delivery { subscription: id, stream, registration, credit, outbox, version, max_frame };
        let subscription = match group {
            None => Subscription::start(delivery, start, filter_query, correlation).await,
            Some(group) => {
                let partition = self.place_among(super_stream, name).await?;
                let membership = Some(delivery.stream.join(group, partition).await?);
                self.outbox.send(Frame::response(key::SUBSCRIBE, correlation, Code::Ok)).await;
                let (group, time_limit) = (group.into(), self.server.consumer_update_timeout);
                Subscription::in_group(GroupSlot {
                    update_ids: self.update_ids.clone(),
                    delivery,
                    start,
                    filter_query,
                    group,
                    partition,
                    membership,
                    time_limit,
                })
            }
        };
        self.subscriptions.insert(id, subscription);
        Ok(())
    }

    /// Zero for a stream that is no partition of it.
    async fn place_among(&self, super_stream: Option<&str>, stream: &str) -> Result<u32, Code> {
        let Some(super_stream) = super_stream else { return Ok(0) };
        match self.host.partitions(super_stream, None).await {
            Ok(names) => Ok(names.iter().position(|name| name == stream).unwrap_or(0) as u32),
            Err(Code::NoSuchStream) => Ok(0),
            Err(code) => Err(code),
        }
    }

    async fn unsubscribe(&mut self, id: u8) -> Result<(), Code> {
        let subscription = self.subscriptions.remove(&id).ok_or(Code::NoSuchSubscription)?;
        // The next member of its group asks for the offset that it stored last.
        self.used.settle(subscription.stream).await;
        subscription.end(&self.outbox).await;
        Ok(())
    }
}
