//! A consumer's state, and its end.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use fairtail_amqp_codec::{Method, basic, short};
use fairtail_broker::routing::{Delivery, Handle, Unsubscribe};
use foldhash::HashMap;
use futures_util::future::AbortHandle;

use super::stream::{StreamMessage, StreamSource};
use crate::connection::Connection;

#[derive(Default)]
pub(crate) struct Consumers {
    /// The ids are from the node's session, and name the owners of leases.
    pub(super) by_id: HashMap<u64, Consumer>,
    /// Those that wait for the client to read.
    pub(super) awaiting_output: BTreeSet<u64>,
    pub(super) last_resumed: u64,
}

pub(super) struct Consumer {
    pub channel: u16,
    pub queue: Arc<Handle>,
    pub state: State,
    pub tag: String,
    pub is_no_ack: bool,
    /// Zero is no limit.
    pub prefetch: u32,
    pub unacked: u32,
    /// Fetched, and not yet written.
    pub ready: VecDeque<Ready>,
    /// The sequences of the last lease that has been fetched, and of the last that has been written.
    pub fetched: u64,
    pub delivered: u64,
    pub fetch: Option<AbortHandle>,
    /// Tells the fetch that is under way from earlier ones.
    pub fetches_started: u64,
    pub stream: Option<Box<StreamSource>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// It is not yet told of deliveries.
    Starting,
    Running,
    /// It stays until its deliveries are settled.
    Cancelled,
    /// It stands for the channel's Gets from one queue.
    Getting,
}

pub(super) enum Ready {
    Queue(Box<Delivery>),
    Stream(StreamMessage),
}

impl Ready {
    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Queue(delivery) => size_of::<Delivery>() + delivery.message.size(),
            Self::Stream(message) => size_of::<Self>() + message.bytes.len(),
        }
    }
}

impl Consumer {
    pub(super) fn new(channel: u16, queue: Handle, state: State) -> Self {
        Self {
            channel,
            queue: Arc::new(queue),
            state,
            tag: String::new(),
            is_no_ack: false,
            prefetch: 0,
            unacked: 0,
            ready: VecDeque::new(),
            fetched: 0,
            delivered: 0,
            fetch: None,
            fetches_started: 0,
            stream: None,
        }
    }

    /// The lower of the consumer's limit and its channel's. Zero is no limit.
    pub(super) fn effective_prefetch(&self, global_prefetch: u32) -> u32 {
        let limits = [self.prefetch, global_prefetch];
        limits.into_iter().filter(|&limit| limit > 0 && !self.is_no_ack).min().unwrap_or(0)
    }

    pub(super) fn abort_fetch(&mut self) {
        self.fetch.take().inspect(AbortHandle::abort);
    }
}

impl Connection {
    pub(super) fn consumer(&mut self, id: u64) -> &mut Consumer {
        self.consumers.by_id.get_mut(&id).expect("the consumer is known")
    }

    pub(super) fn add_consumer(&mut self, id: u64, consumer: Consumer) {
        self.channel(consumer.channel).consumers.push(id);
        self.consumers.by_id.insert(id, consumer);
    }

    /// Stops a consumer's deliveries, and has its queue take back what it is not to keep.
    pub(super) fn stop_consumer(&mut self, id: u64, keeps_delivered: bool) {
        let consumer = self.consumer(id);
        consumer.abort_fetch();
        (consumer.state, consumer.stream) = (State::Cancelled, None);
        let (number, queue, tag) =
            (consumer.channel, consumer.queue.clone(), std::mem::take(&mut consumer.tag));
        let unsubscribe = Unsubscribe { owner: id, delivered: consumer.delivered, keeps_delivered };
        self.buffered_bytes -=
            std::mem::take(&mut consumer.ready).iter().map(Ready::bytes).sum::<usize>();
        self.consumers.awaiting_output.remove(&id);
        self.listed.as_ref().inspect(|listed| {
            listed.details(|details| drop(details.consumers.remove(&(id as u32))))
        });
        let channel = self.channel(number);
        channel.tags.remove(&tag);
        channel.reply_to.take_if(|(consumer, _)| *consumer == id);
        if !queue.endpoint.is_stream() {
            self.queue_unsubscribe(number, &queue, unsubscribe);
        }
        self.forget_if_done(id);
    }

    pub(super) fn forget_if_done(&mut self, id: u64) {
        let consumer = self.consumer(id);
        if consumer.state == State::Cancelled && consumer.unacked == 0 {
            let number = consumer.channel;
            self.consumers.by_id.remove(&id);
            self.channel(number).consumers.retain(|&other| other != id);
        }
    }

    pub(crate) fn cancel(&mut self, number: u16, tag: &str) {
        if let Some(&id) = self.channel(number).tags.get(tag) {
            self.stop_consumer(id, true);
        }
    }

    /// The consumer's queue has been deleted.
    pub(super) fn cancel_from_server(&mut self, id: u64) {
        let consumer = self.consumer(id);
        let (number, cancel) =
            (consumer.channel, basic::Cancel { consumer_tag: short(&consumer.tag), nowait: true });
        self.reply_unless(
            !self.peer.wants_cancel_notice,
            number,
            Method::Basic(basic::AMQPMethod::Cancel(cancel)),
        );
        self.stop_consumer(id, true);
    }

    /// Ends a channel's consumers, and has all their deliveries returned.
    pub(crate) fn release_consumers(&mut self, number: u16) {
        let channel = self.channel(number);
        channel.unacked.clear();
        for id in std::mem::take(&mut channel.consumers) {
            self.consumer(id).unacked = 0;
            self.stop_consumer(id, false);
        }
    }
}
