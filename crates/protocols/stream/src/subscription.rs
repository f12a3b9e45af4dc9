//! A session's handle to a subscription, which runs in a task of its own.

use std::sync::Arc;
use std::time::Duration;

use fairtail_broker::stream::{FilterQuery, MAX_REFERENCE_LEN, Start};
use fairtail_stream_codec::request::{ConsumerUpdateResponse, Properties};
use fairtail_stream_codec::{Code, CorrelationId, Frame, key};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::convert::to_code;
use crate::delivery::DeliveryTask;
use crate::outbox::Outbox;
use crate::single_active::GroupMember;

const MAX_CREDIT: usize = 1 << 28;
const MAX_FILTERS: usize = 10_000;
/// The JavaScript client calls a handler before `declareConsumer` has returned if the response and
/// the first chunk come in one read.
const FIRST_DELIVERY_DELAY: Duration = Duration::from_millis(1);
const SEEK_TIMEOUT: Duration = Duration::from_millis(2);

/// What a Subscribe's properties ask for.
pub(crate) struct SubscribeOptions<'a> {
    pub filter_query: Option<FilterQuery>,
    pub name: Option<&'a str>,
    /// The group's name, for a single active consumer.
    pub group: Option<&'a str>,
    pub super_stream: Option<&'a str>,
}

impl<'a> SubscribeOptions<'a> {
    pub(crate) fn of(properties: &Properties<'a>) -> Result<Self, Code> {
        let find =
            |wanted| properties.iter().find(|&(key, _)| key == wanted).map(|(_, value)| value);
        let values = || {
            properties.iter().filter(|(key, _)| key.starts_with("filter.")).map(|(_, value)| value)
        };
        let is_single = find("single-active-consumer") == Some("true");
        let name = find("name").filter(|name| (1..=MAX_REFERENCE_LEN).contains(&name.len()));
        let group = name.filter(|_| is_single);
        if is_single != group.is_some() || values().count() > MAX_FILTERS {
            return Err(Code::PreconditionFailed);
        }
        let filter_query = values()
            .next()
            .map(|_| FilterQuery::new(values(), find("match-unfiltered") == Some("true")));
        Ok(Self { filter_query, name, group, super_stream: find("super-stream") })
    }
}

pub(crate) struct Subscription {
    pub stream: u64,
    credit: Arc<Semaphore>,
    task: JoinHandle<()>,
    updates: Option<mpsc::Sender<ConsumerUpdateResponse>>,
    /// Set if the session moved on before the response to Subscribe was sent.
    unanswered: Option<(CorrelationId, oneshot::Receiver<()>)>,
}

impl Subscription {
    /// Finds the start and sends the response. A search by time may wait for the store while the
    /// connection has other work, so its response can come after those to later requests.
    pub(crate) async fn start(
        delivery: DeliveryTask,
        start: Start,
        filter_query: Option<FilterQuery>,
        correlation: CorrelationId,
    ) -> Self {
        let stream = delivery.stream.id();
        let credit = delivery.credit.clone();
        let (answered, mut is_answered) = oneshot::channel::<()>();
        let task = tokio::spawn(async move {
            let reader =
                delivery.stream.subscribe(start, filter_query).await.inspect_err(|error| {
                    tracing::warn!(%error, "cannot find where a subscription starts");
                    delivery.credit.close();
                });
            let code = reader.as_ref().map_or_else(|error| to_code(error.clone()), |_| Code::Ok);
            delivery.outbox.send(Frame::response(key::SUBSCRIBE, correlation, code)).await;
            let _ = answered.send(());
            if let Ok(reader) = reader {
                tokio::time::sleep(FIRST_DELIVERY_DELAY).await;
                delivery.run(reader).await;
            }
        });
        let limit = if matches!(start, Start::Time(_)) { SEEK_TIMEOUT } else { Duration::MAX };
        let is_late = timeout(limit, &mut is_answered).await.is_err();
        let unanswered = is_late.then_some((correlation, is_answered));
        Self { stream, credit, task, updates: None, unanswered }
    }

    /// The response to Subscribe must have been sent already.
    pub(crate) fn in_group(member: GroupMember) -> Self {
        let stream = member.delivery.stream.id();
        let credit = member.delivery.credit.clone();
        let (updates, answers) = mpsc::channel(4);
        Self {
            stream,
            credit,
            task: tokio::spawn(member.run(answers)),
            updates: Some(updates),
            unanswered: None,
        }
    }

    pub(crate) fn was_refused(&self) -> bool {
        self.credit.is_closed()
    }

    /// Credit accumulates even while a member of a group is inactive.
    pub(crate) fn grant(&self, credit: u16) {
        if self.credit.available_permits() < MAX_CREDIT {
            self.credit.add_permits(credit.into());
        }
    }

    pub(crate) fn updated(&self, answer: ConsumerUpdateResponse) {
        self.updates.as_ref().inspect(|updates| drop(updates.try_send(answer)));
    }

    /// Once this returns, Subscribe has had its response, and nothing more goes to the outbox.
    pub(crate) async fn end(mut self, outbox: &Outbox) {
        self.task.abort();
        let _ = (&mut self.task).await;
        if let Some((correlation, mut is_answered)) = self.unanswered.take()
            && is_answered.try_recv().is_err()
        {
            outbox
                .send(Frame::response(key::SUBSCRIBE, correlation, Code::StreamUnavailable))
                .await;
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.task.abort();
    }
}
