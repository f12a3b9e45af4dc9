//! Fetches consumers' messages, and writes them to the client as credit and the socket allow.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fairtail_amqp_codec::{Code, Method, PERSISTENT, basic, delivered_headers, short};
use fairtail_broker::Error;
use fairtail_broker::queue::Attribute;
use fairtail_broker::routing::{Deliveries, Disposition, Envelope, Handle, QueueType, Settlement};
use fairtail_broker::stream::{ReadError, Reader};
use fairtail_broker::users::{Access, Direction};
use futures_util::FutureExt;
use futures_util::future::abortable;
use tokio::time::{Instant, sleep};

use super::consumer::{Consumer, Consumers, Ready, State};
use super::held::is_held;
use super::stream::{self, StreamMessage};
use crate::channel::Unacked;
use crate::connection::{Connection, End, Event};

/// With this much output unread, deliveries wait.
const OUTPUT_WINDOW: usize = 256 * 1024;
const RETRY_DELAY: Duration = Duration::from_millis(200);
const DEFAULT_CONSUMER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// An estimate of the CPU time that a delivery takes.
const COST_PER_MESSAGE: Duration = Duration::from_micros(2);

pub(crate) struct Fetched {
    consumer: u64,
    /// The consumer's `fetches_started` when it began.
    number: u64,
    outcome: Outcome,
}

enum Outcome {
    Queue(Deliveries),
    Stream(Box<Reader>, Vec<StreamMessage>),
    Deleted,
    Unreadable(String),
}

/// Returns when the user is not over this quota.
pub(crate) async fn await_quota(access: &Access, direction: Direction) {
    while let delay = access.quota_delay(direction)
        && !delay.is_zero()
    {
        sleep(delay).await;
    }
}

/// Goes on through any change of leader, or any time without one.
async fn fetch_from_queue(queue: &Handle, subscriber: u64, after: u64, prefetch: u32) -> Outcome {
    loop {
        match queue.fetch(subscriber, after, prefetch).await {
            Ok(deliveries) => return Outcome::Queue(deliveries),
            Err(Error::NotFound) => return Outcome::Deleted,
            Err(_) => sleep(RETRY_DELAY).await,
        }
    }
}

async fn fetch_from_stream(mut reader: Box<Reader>, from: u64) -> Outcome {
    loop {
        match stream::read(&mut reader, from).await {
            Ok(messages) => return Outcome::Stream(reader, messages),
            Err(ReadError::Deleted) => return Outcome::Deleted,
            Err(ReadError::Unreadable(cause)) => return Outcome::Unreadable(cause),
            Err(ReadError::Passing(_)) => sleep(RETRY_DELAY).await,
        }
    }
}

impl Outcome {
    /// How many messages, and their bytes.
    fn size(&self) -> (usize, usize) {
        match self {
            Self::Queue(it) => {
                (it.deliveries.len(), it.deliveries.iter().map(|one| one.message.size()).sum())
            }
            Self::Stream(_, messages) => {
                (messages.len(), messages.iter().map(|one| one.bytes.len()).sum())
            }
            Self::Deleted | Self::Unreadable(_) => (0, 0),
        }
    }
}

impl Connection {
    fn has_credit(&self, consumer: &Consumer) -> bool {
        let channel = &self.channels[&consumer.channel];
        let is_below = |count, limit| limit == 0 || count < limit;
        consumer.is_no_ack
            || is_below(consumer.unacked, consumer.prefetch)
                && is_below(channel.limited_deliveries, channel.global_prefetch)
    }

    /// Writes what a consumer has ready and may have, and then fetches more.
    pub(super) fn deliver(&mut self, id: u64) {
        while let Some(consumer) = self
            .consumers
            .by_id
            .get(&id)
            .filter(|it| it.state == State::Running && !self.socket.is_broken)
        {
            if self.socket.unwritten_bytes() >= OUTPUT_WINDOW {
                self.consumers.awaiting_output.insert(id);
                return;
            }
            // A queue counts the credit itself, and so can send more as soon as it has an ack.
            if consumer.ready.is_empty() && (consumer.stream.is_none() || self.has_credit(consumer))
            {
                return self.start_fetch(id);
            }
            if !self.has_credit(consumer) {
                return;
            }
            let ready = self.consumer(id).ready.pop_front().expect("it has one");
            self.buffered_bytes -= ready.bytes();
            self.write_delivery(id, ready, None);
        }
    }

    /// Consumers take turns at the socket: those that go first now have gone last before.
    pub(crate) fn resume_deliveries(&mut self) {
        for _ in 0..self.consumers.awaiting_output.len() {
            if self.socket.unwritten_bytes() >= OUTPUT_WINDOW {
                return;
            }
            let Consumers { awaiting_output, last_resumed, .. } = &mut self.consumers;
            let Some(&id) =
                awaiting_output.range(*last_resumed + 1..).next().or(awaiting_output.first())
            else {
                return;
            };
            awaiting_output.remove(&id);
            *last_resumed = id;
            self.deliver(id);
        }
    }

    fn start_fetch(&mut self, id: u64) {
        let consumer = self.consumers.by_id.get_mut(&id).expect("the consumer is known");
        if consumer.fetch.is_some() {
            return;
        }
        let prefetch =
            consumer.effective_prefetch(self.channels[&consumer.channel].global_prefetch);
        consumer.fetches_started += 1;
        let reading =
            consumer.stream.as_mut().and_then(|source| source.reader.take().zip(Some(source.from)));
        let (queue, access, after, number) = (
            consumer.queue.clone(),
            self.client.access.clone(),
            consumer.fetched,
            consumer.fetches_started,
        );
        let (call, abort) = abortable(async move {
            await_quota(&access, Direction::Read).await;
            let outcome = match reading {
                Some((reader, from)) => Box::pin(fetch_from_stream(reader, from)).await,
                None => fetch_from_queue(&queue, id, after, prefetch).await,
            };
            let (messages, bytes) = outcome.size();
            access.charge(Direction::Read, bytes);
            queue
                .take_turn(
                    &access,
                    "",
                    COST_PER_MESSAGE * messages as u32 + Duration::from_nanos(bytes as u64 / 2),
                )
                .await;
            Event::Fetched(Fetched { consumer: id, number, outcome })
        });
        consumer.fetch = Some(abort);
        self.calls.push(call.map(|event| event.unwrap_or(Event::Nothing)).boxed());
    }

    pub(crate) fn on_fetched(&mut self, Fetched { consumer: id, number, outcome }: Fetched) {
        let is_current = |consumer: &&mut Consumer| {
            consumer.fetch.is_some() && consumer.fetches_started == number
        };
        let Some(consumer) = self.consumers.by_id.get_mut(&id).filter(is_current) else { return };
        consumer.fetch = None;
        match outcome {
            Outcome::Deleted => return self.cancel_from_server(id),
            Outcome::Unreadable(cause) => {
                // Skipping what cannot be read would hide a gap.
                tracing::error!(cause, "closing a consumer whose stream cannot be read");
                self.end.get_or_insert(End::Failed(
                    Code::InternalError.because("the stream cannot be read: see the server's log"),
                    (0, 0),
                ));
                return;
            }
            Outcome::Queue(Deliveries { deliveries, last_sequence, .. }) => {
                consumer.fetched = consumer.fetched.max(last_sequence);
                consumer.ready.extend(
                    deliveries.into_iter().map(|delivery| Ready::Queue(Box::new(delivery))),
                );
            }
            Outcome::Stream(reader, messages) => {
                consumer.stream.as_mut().expect("it reads a stream").reader = Some(reader);
                consumer.ready.extend(messages.into_iter().map(Ready::Stream));
            }
        }
        self.buffered_bytes += consumer.ready.iter().map(Ready::bytes).sum::<usize>();
        self.deliver(id);
    }

    /// `left` is given for a Get: how many messages the queue still has.
    pub(super) fn write_delivery(&mut self, id: u64, ready: Ready, left: Option<u32>) {
        let consumer = self.consumers.by_id.get_mut(&id).expect("the consumer is known");
        let (number, queue) = (consumer.channel, &consumer.queue);
        let integer =
            |name, value: u64| vec![Attribute::new(name, Attribute::INTEGER, value.to_string())];
        let (message, receipt, added) = match ready {
            Ready::Stream(it) => {
                (it.decode(queue.name()), None, integer(stream::OFFSET, it.offset))
            }
            Ready::Queue(it) => {
                consumer.delivered = it.sequence;
                let is_counted = it.receipt.receive_count > 1
                    && queue.declaration().is_some_and(|it| it.queue_type() == QueueType::Quorum);
                let added = if is_counted {
                    integer("x-delivery-count", u64::from(it.receipt.receive_count) - 1)
                } else {
                    Vec::new()
                };
                (it.message, Some(it.receipt), added)
            }
        };
        let for_sqs_message;
        let envelope = match message.envelope.as_deref() {
            Some(envelope) => envelope,
            None => {
                let message_id =
                    uuid::Uuid::from_slice(&message.id).ok().map(|id| id.to_string().into());
                for_sqs_message = Envelope {
                    routing_key: queue.name().into(),
                    delivery_mode: Some(PERSISTENT),
                    message_id,
                    ..Envelope::default()
                };
                &for_sqs_message
            }
        };
        let channel = self.channels.get_mut(&number).expect("a consumer has a channel");
        channel.last_tag += 1;
        let (delivery_tag, redelivered) =
            (channel.last_tag, receipt.is_some_and(|receipt| receipt.receive_count > 1));
        let (exchange, routing_key) = (short(&envelope.exchange), short(&envelope.routing_key));
        let method = match left {
            Some(message_count) => basic::AMQPMethod::GetOk(basic::GetOk {
                delivery_tag,
                redelivered,
                exchange,
                routing_key,
                message_count,
            }),
            None => basic::AMQPMethod::Deliver(basic::Deliver {
                consumer_tag: short(&consumer.tag),
                delivery_tag,
                redelivered,
                exchange,
                routing_key,
            }),
        };
        let output = &mut self.socket.output;
        output.method(number, &Method::Basic(method));
        output.content(
            number,
            envelope,
            delivered_headers(&message, added).as_deref().map(<[_]>::iter),
            &message.body,
        );
        self.server.broker.counters.delivered.fetch_add(1, Relaxed);

        let disposition = if consumer.is_no_ack {
            Some(Disposition::Ack)
        } else {
            is_held(queue.name(), &message).then_some(Disposition::Hold)
        };
        if !consumer.is_no_ack {
            let declared =
                queue.declaration().and_then(|it| it.consumer_timeout).map(Duration::from_millis);
            // A task may be due later than any default timeout.
            let timeout = declared.or(disposition.is_none().then_some(DEFAULT_CONSUMER_TIMEOUT));
            let deadline = timeout.map(|timeout| Instant::now() + timeout);
            channel.next_timeout = channel.next_timeout.into_iter().chain(deadline).min();
            channel.unacked.insert(
                delivery_tag,
                Unacked { consumer: id, receipt, deadline, is_limited: left.is_none() },
            );
            channel.limited_deliveries += u32::from(left.is_none());
            consumer.unacked += 1;
        }
        if let Some((receipt, disposition)) = receipt.zip(disposition) {
            let queue = queue.clone();
            self.queue_settlement(
                number,
                &queue,
                Settlement { receipt, disposition: disposition.into() },
            );
        }
    }
}
