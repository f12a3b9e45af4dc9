//! Consume and Get.

use fairtail_amqp_codec::{Code, Exception, Method, basic, short};
use fairtail_broker::connections::StreamClient;
use fairtail_broker::queue::Attribute;
use fairtail_broker::routing::{Handle, QueueType, REPLY_TO, Refused};
use fairtail_broker::stream::Subscriber;
use fairtail_broker::users::{Direction, Verb};
use uuid::Uuid;

use super::await_quota;
use super::consumer::{Consumer, Ready, State};
use super::stream::{OFFSET, StreamSource};
use crate::connection::{Connection, arguments, count};
use crate::errors::{exception, precondition};

/// With those that have been cancelled but hold deliveries, and one for each queue that a channel gets from.
const MAX_CONSUMERS_PER_CONNECTION: usize = 10_000;

impl Connection {
    fn new_consumer_id(&self) -> Result<u64, Exception> {
        if self.consumers.by_id.len() >= MAX_CONSUMERS_PER_CONNECTION {
            return Err(Code::NotAllowed.because(format!(
                "a connection has at most {MAX_CONSUMERS_PER_CONNECTION} consumers"
            )));
        }
        Ok(self.session.new_id())
    }

    pub(crate) fn queue_error(&self, queue: &Handle, error: impl Into<Refused>) -> Exception {
        match error.into() {
            Refused::NotFound(_) => exception(self.client.missing("queue", queue.name())),
            other => exception(other),
        }
    }

    pub(crate) async fn on_consume(
        &mut self,
        number: u16,
        consume: basic::Consume,
    ) -> Result<(), Exception> {
        let tag = match consume.consumer_tag.as_str() {
            "" => format!("amq.ctag-{}", Uuid::new_v4().simple()),
            given => given.into(),
        };
        if self.channel(number).tags.contains_key(&tag) {
            return Err(Code::NotAllowed.because(format!("attempt to reuse consumer tag '{tag}'")));
        }
        let (id, arguments) = (self.new_consumer_id()?, arguments(&consume.arguments)?);
        let priority =
            Attribute::find(&arguments, "x-priority").map_or(Some(0), Attribute::integer);
        let priority = priority
            .ok_or_else(|| precondition("invalid arg 'x-priority': it is a whole number"))?;
        self.flush(number).await;
        let queue = if consume.queue.as_str() == REPLY_TO {
            self.start_replies(number, id, consume.no_ack)?
        } else {
            let (client, name) =
                (self.client.clone(), self.queue_name(number, consume.queue.as_str())?);
            let prefers_stream = Attribute::find(&arguments, OFFSET).is_some();
            self.wait(client.queue(Verb::Receive, &name, prefers_stream))
                .await
                .map_err(exception)?
        };
        // It would be delivered only its own tenant's messages, and nobody the others'.
        let is_alone = consume.exclusive
            || queue.declaration().is_some_and(|it| it.has_single_active_consumer());
        let is_own = queue.declaration().is_some_and(|it| it.is_exclusive)
            || queue.name().starts_with(REPLY_TO);
        if is_alone && !is_own && self.client.access.tenant().is_some() {
            return Err(Code::AccessRefused.because(
                "a user that is bound to a tenant cannot be a shared queue's only consumer",
            ));
        }
        let prefetch = if consume.no_ack { 0 } else { self.channel(number).consumer_prefetch };
        // It is known from here on, so that the channel's end undoes a subscription whose outcome is not.
        let consumer = Consumer::new(number, queue.clone(), State::Starting);
        self.add_consumer(
            id,
            Consumer { tag: tag.clone(), is_no_ack: consume.no_ack, prefetch, ..consumer },
        );
        if queue.endpoint.is_stream() {
            if consume.no_ack {
                return Err(Code::NotImplemented.because("a stream's consumer must acknowledge"));
            }
            if prefetch == 0 {
                return Err(precondition(format!(
                    "consumer prefetch count is not set for stream {}",
                    self.client.describe("queue", queue.name())
                )));
            }
            let (user, connection) = self
                .listed
                .as_ref()
                .map(|listed| listed.details(|it| (it.user.clone(), it.name.clone())))
                .unwrap_or_default();
            let subscriber = Subscriber {
                address: self.peer.address.to_string(),
                user,
                name: Some(tag.clone()),
                connection,
            };
            self.consumer(id).stream =
                Some(self.wait(StreamSource::open(&queue, &arguments, subscriber)).await?);
        } else if self
            .wait(queue.subscribe(id, consume.exclusive, priority))
            .await
            .map_err(|error| self.queue_error(&queue, error))?
        {
            // It must have its turn at what is published after ConsumeOk. If this fails, the first
            // fetch gives the credit, or reports why it cannot.
            let global_prefetch = self.channel(number).global_prefetch;
            let prefetch = self.consumer(id).effective_prefetch(global_prefetch);
            let _ = self.wait(queue.give_credit(id, prefetch)).await;
        } else {
            return Err(Code::AccessRefused.because(format!(
                "{} in exclusive use",
                self.client.describe("queue", queue.name())
            )));
        }
        let shown = StreamClient {
            stream: queue.name().into(),
            name: Some(tag.clone()),
            channel: number.into(),
            ..StreamClient::default()
        };
        self.listed.as_ref().inspect(|listed| {
            listed.details(|details| drop(details.consumers.insert(id as u32, shown)))
        });
        let started = basic::ConsumeOk { consumer_tag: short(&tag) };
        self.reply_unless(
            consume.nowait,
            number,
            Method::Basic(basic::AMQPMethod::ConsumeOk(started)),
        );
        self.channel(number).tags.insert(tag, id);
        self.consumer(id).state = State::Running;
        self.deliver(id);
        Ok(())
    }

    fn start_replies(
        &mut self,
        number: u16,
        id: u64,
        is_no_ack: bool,
    ) -> Result<Handle, Exception> {
        if !is_no_ack {
            return Err(precondition("reply consumer cannot acknowledge"));
        }
        if self.channel(number).reply_to.is_some() {
            return Err(precondition("reply consumer already set"));
        }
        let queue = self.client.create_reply_queue(&self.session).map_err(exception)?;
        self.channel(number).reply_to = Some((id, queue.name().into()));
        Ok(queue)
    }

    pub(crate) async fn on_get(&mut self, number: u16, get: basic::Get) -> Result<(), Exception> {
        self.flush(number).await;
        let (client, name) = (self.client.clone(), self.queue_name(number, get.queue.as_str())?);
        let queue =
            self.wait(client.queue(Verb::Receive, &name, false)).await.map_err(exception)?;
        if queue.endpoint.is_stream() {
            return Err(Code::NotImplemented.because("a stream has no Get"));
        }
        if queue.declaration().is_some_and(|it| {
            it.queue_type() == QueueType::Quorum && it.has_single_active_consumer()
        }) {
            return Err(Code::ResourceLocked.because(format!(
                "{} has a single active consumer",
                client.describe("queue", &name)
            )));
        }
        let id = self.getter_of(number, &queue)?;
        let call = async {
            await_quota(&client.access, Direction::Read).await;
            let Some(delivery) = queue.get(id).await? else { return Ok(None) };
            // The count is only a hint, and must not cost the client its message.
            Ok::<_, fairtail_broker::Error>(Some((
                delivery,
                queue.depth(false).await.unwrap_or_default().visible,
            )))
        };
        match self.wait(call).await.map_err(|error| self.queue_error(&queue, error))? {
            None => {
                self.send(number, Method::Basic(basic::AMQPMethod::GetEmpty(basic::GetEmpty {})))
            }
            Some((delivery, left)) => {
                client.access.charge(Direction::Read, delivery.message.size());
                self.consumer(id).is_no_ack = get.no_ack;
                self.write_delivery(id, Ready::Queue(Box::new(delivery)), Some(count(left)));
            }
        }
        Ok(())
    }

    /// The consumer that stands for a channel's Gets from a queue.
    fn getter_of(&mut self, number: u16, queue: &Handle) -> Result<u64, Exception> {
        let getters =
            self.channels[&number].consumers.iter().map(|id| (*id, &self.consumers.by_id[id]));
        let getters: Vec<_> = getters
            .filter(|(_, one)| one.state == State::Getting)
            .map(|(id, one)| (id, one.queue.endpoint.destination(), one.unacked))
            .collect();
        if let Some(&(id, ..)) =
            getters.iter().find(|&&(_, from, _)| from == queue.endpoint.destination())
        {
            return Ok(id);
        }
        // A channel may get from a new queue for each request, as clients of results do.
        for (id, from, unacked) in getters {
            if unacked == 0 && self.client.handle(from).is_none() {
                self.stop_consumer(id, false);
            }
        }
        let id = self.new_consumer_id()?;
        self.add_consumer(id, Consumer::new(number, queue.clone(), State::Getting));
        Ok(id)
    }
}
