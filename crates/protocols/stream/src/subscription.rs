//! A subscription, as its session holds it. It runs in a task of its own.

use std::sync::Arc;
use std::time::Duration;

use fairtail_broker::stream::{FilterQuery, MAX_REFERENCE_LEN, Start};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::code::{Code, key};
use crate::delivery::Delivery;
use crate::outbox::Outbox;
use crate::request::{Correlation, Properties};
use crate::response::Frame;
use crate::single_active::{GroupSlot, Updated};

const MAX_CREDIT: usize = 1 << 28;
const MAX_FILTERS: usize = 10_000;
/// The JavaScript client calls a handler before `declareConsumer` has returned if the response and
/// the first chunk come in one read.
const TIME_TO_SEE_THE_RESPONSE: Duration = Duration::from_millis(1);
const SEEK_TIMEOUT: Duration = Duration::from_millis(2);

/// What a Subscribe's properties ask for.
pub(crate) struct SubscribeOptions<'a> {
    pub filter_query: Option<FilterQuery>,
    pub name: Option<&'a str>,
    /// Its name, if it is a single active consumer.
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
    updates: Option<mpsc::Sender<Updated>>,
    /// Its Subscribe, if the response was not out when the session went on.
    unanswered: Option<(Correlation, oneshot::Receiver<()>)>,
}

impl Subscription {
    /// Finds the start and sends the response. A search by time may wait for the store while the
    /// connection has other work, so its response can come after those to later requests.
    pub(crate) async fn start(
        delivery: Delivery,
        start: Start,
        filter_query: Option<FilterQuery>,
        correlation: Correlation,
    ) -> Self {
        let (stream, credit) = (delivery.stream.id(), delivery.credit.clone());
        let (answered, mut is_answered) = oneshot::channel::<()>();
        let task = tokio::spawn(async move {
            let reader =
                delivery.stream.subscribe(start, filter_query).await.inspect_err(|error| {
                    tracing::warn!(%error, "cannot find where a subscription starts");
                    delivery.credit.close();
                });
            let code = reader.as_ref().map_or_else(|error| error.clone().into(), |_| Code::Ok);
            delivery.outbox.send(Frame::response(key::SUBSCRIBE, correlation, code)).await;
            let _ = answered.send(());
            if let Ok(reader) = reader {
                tokio::time::sleep(TIME_TO_SEE_THE_RESPONSE).await;
                delivery.run(reader).await;
            }
        });
        let limit = if matches!(start, Start::Time(_)) { SEEK_TIMEOUT } else { Duration::MAX };
        let is_late = timeout(limit, &mut is_answered).await.is_err();
        let unanswered = is_late.then_some((correlation, is_answered));
        Self { stream, credit, task, updates: None, unanswered }
    }

    /// Its Subscribe must have been answered.
    pub(crate) fn in_group(slot: GroupSlot) -> Self {
        let (stream, credit) = (slot.delivery.stream.id(), slot.delivery.credit.clone());
        let (updates, answers) = mpsc::channel(4);
        Self {
            stream,
            credit,
            task: tokio::spawn(slot.run(answers)),
            updates: Some(updates),
            unanswered: None,
        }
    }

    pub(crate) fn was_refused(&self) -> bool {
        self.credit.is_closed()
    }

    /// It counts also while a member of a group is not active.
    pub(crate) fn grant(&self, credit: u16) {
        if self.credit.available_permits() < MAX_CREDIT {
            self.credit.add_permits(credit.into());
        }
    }

    pub(crate) fn updated(&self, answer: Updated) {
        self.updates.as_ref().inspect(|updates| drop(updates.try_send(answer)));
    }

    /// Once this returns, its Subscribe is answered and nothing more is put in the outbox.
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
