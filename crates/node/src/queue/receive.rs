//! A receive: the queue's machine grants leases, and the leader's node reads their messages.
//!
//! Leases that do not reach their consumer are released, wherever on the way they are dropped.

use std::sync::Arc;

use fairtail_log::Millis;
use fairtail_machine::{Error, Failure};
use fairtail_queue::Lease;
use fairtail_queue::api::{Deliveries, Delivery, Leased, Operation, Outcome, Receive, Release};
use fairtail_queue::machine::QueueMachine;
use fairtail_rpc::{CallError, IncomingCall};
use fairtail_tier::{LogView, Tier};

use super::call::execute;
use super::read;
use crate::pool::Ticket;
use crate::proto::MethodId;
use crate::registry::LogHandle;
use crate::router::{
    Attempt, Call, Forwarded, Output, Router, read_failure, to_call_error, unexpected_outcome,
};

pub struct Received {
    pub deliveries: Vec<Delivery>,
    pub granted: Granted,
}

/// Leases on their way to a consumer. Dropping this releases them.
#[derive(Default)]
pub struct Granted(Option<Box<Revocable>>);

struct Revocable {
    router: Arc<Router>,
    log: Arc<LogHandle>,
    leases: Vec<Lease>,
}

impl Granted {
    fn new(router: &Arc<Router>, log: &Arc<LogHandle>, leases: Vec<Lease>) -> Self {
        let is_any = !leases.is_empty();
        Self(
            is_any
                .then(|| Box::new(Revocable { router: router.clone(), log: log.clone(), leases })),
        )
    }

    /// Call this once the messages have been sent to the consumer.
    pub fn keep(mut self) {
        self.0 = None;
    }

    fn leases(&self) -> &[Lease] {
        self.0.as_ref().map_or(&[], |revocable| &revocable.leases)
    }
}

impl Drop for Granted {
    fn drop(&mut self) {
        if let Some(revocable) = self.0.take() {
            release(revocable.router, revocable.log, revocable.leases);
        }
    }
}

/// If this fails, the messages come back when their visibility timeout ends.
pub(super) fn release(router: Arc<Router>, log: Arc<LogHandle>, leases: Vec<Lease>) {
    let runtime = router.runtime.clone();
    runtime
        .spawn(async move { execute(&router, &log, Operation::Release(Release { leases })).await });
}

/// The messages become visible again if this future is dropped, or its grant is not kept.
pub async fn receive(
    router: &Arc<Router>,
    log: &Arc<LogHandle>,
    receive: Receive,
) -> Result<Received, Error> {
    router.call(log, receive).await
}

/// The node that has the consumer takes over the duty of releasing the leases.
impl Output for Received {
    type Response = Deliveries;

    fn adopt(response: Deliveries, router: &Arc<Router>, log: &Arc<LogHandle>) -> Self {
        let granted = Granted::new(router, log, response.revocable);
        Self { deliveries: response.deliveries, granted }
    }
}

/// Serves a receive that another node has forwarded.
///
/// If the connection has no room for the messages, only their leases wait, and the messages are
/// read again when it has. The leases are released unless the response is sent.
pub(crate) async fn serve_receive(
    router: Arc<Router>,
    log: Arc<LogHandle>,
    call: IncomingCall,
) -> Result<(), CallError> {
    let (receive, responder) = call.into_unary::<Forwarded<Receive>>()?;
    let (Received { deliveries, granted }, leases) =
        lease_and_read(receive, &router, &log).await.map_err(to_call_error)?;
    let mut first_read = Some(deliveries);
    let make = || {
        let first_read = first_read.take();
        async {
            let deliveries = match first_read {
                Some(deliveries) => deliveries,
                None => {
                    Box::pin(read_again(&router, &log, &leases)).await.map_err(to_call_error)?
                }
            };
            Ok(Deliveries { deliveries, revocable: granted.leases().to_vec() })
        }
    };
    responder.respond_with(make).await?;
    granted.keep();
    Ok(())
}

async fn read_again(router: &Router, log: &LogHandle, leases: &[Lease]) -> Attempt<Vec<Delivery>> {
    let view = log.replica().ok_or(Failure::NOT_LEADER)?.view;
    let reads = leases.iter().map(|lease| deliver(router.tier(), &view, lease));
    let reads = futures_util::future::try_join_all(reads).await.map_err(read_failure)?;
    Ok(reads.into_iter().flatten().collect())
}

/// A receive that waits at this node's replica. Dropping it cancels the receive.
struct WaitingReceive<'a> {
    router: &'a Arc<Router>,
    log: &'a Arc<LogHandle>,
    ticket: Option<Ticket<QueueMachine>>,
}

impl WaitingReceive<'_> {
    async fn leased(mut self) -> Attempt<Leased> {
        let outcome = self.ticket.as_mut().expect("it is taken only below").await;
        self.ticket = None;
        match outcome? {
            Outcome::Leased(leased) => Ok(leased),
            _ => Err(unexpected_outcome().into()),
        }
    }
}

impl Drop for WaitingReceive<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket.take() else { return };
        self.router.local.queues.cancel(self.log.id, ticket.id());
        // The machine may have granted leases before it saw the cancellation.
        let (router, log) = (self.router.clone(), self.log.clone());
        self.router.runtime.spawn(async move {
            if let Ok(Outcome::Leased(Leased { leases, is_repeat: false })) = ticket.await {
                drop(Granted::new(&router, &log, leases));
            }
        });
    }
}

impl Call for Receive {
    const METHOD: MethodId = MethodId::Receive;
    type Output = Received;

    fn after(&self, waited: Millis) -> Self {
        Self { waited, ..self.clone() }
    }

    async fn run(self, router: &Arc<Router>, log: &Arc<LogHandle>) -> Attempt<Received> {
        Ok(lease_and_read(self, router, log).await?.0)
    }
}

/// Also returns the leases of the deliveries, whether or not they can be released.
async fn lease_and_read(
    receive: Receive,
    router: &Arc<Router>,
    log: &Arc<LogHandle>,
) -> Attempt<(Received, Vec<Lease>)> {
    let is_ordered = receive.poll.attempt_id != 0;
    let queues = &router.local.queues;
    let permit = queues.admit(log.id, 0).await;
    let ticket = queues.submit(log.id, Operation::Receive(receive), Some(permit));
    let Leased { leases, is_repeat } =
        WaitingReceive { router, log, ticket: Some(ticket) }.leased().await?;
    // The consumer may have had a repeat's messages the first time, so those are not released.
    let grant =
        |leases| if is_repeat { Granted::default() } else { Granted::new(router, log, leases) };

    let while_reading = grant(leases.clone());
    let view = log.replica().ok_or(Failure::NOT_LEADER)?.view;
    let reads = leases.iter().map(|lease| deliver(router.tier(), &view, lease));
    let reads = futures_util::future::join_all(reads).await;
    if reads.iter().all(Result::is_ok) {
        let deliveries = reads.into_iter().flatten().flatten().collect();
        return Ok((Received { deliveries, granted: while_reading }, leases));
    }
    if view.is_closed() {
        return Err(Failure::NOT_LEADER);
    }
    while_reading.keep();
    let partial = PartialRead::sort_out(log, leases, reads, is_ordered);
    drop(grant(partial.to_release));
    let granted = grant(partial.delivered.clone());
    match partial.error.filter(|_| partial.deliveries.is_empty()) {
        Some(error) => Err(Error::unavailable(error).into()),
        None => Ok((Received { deliveries: partial.deliveries, granted }, partial.delivered)),
    }
}

/// What is left of a receive when some of its messages cannot be read.
#[derive(Default)]
struct PartialRead {
    deliveries: Vec<Delivery>,
    delivered: Vec<Lease>,
    to_release: Vec<Lease>,
    error: Option<fairtail_tier::Error>,
}

impl PartialRead {
    fn sort_out(
        log: &LogHandle,
        leases: Vec<Lease>,
        reads: Vec<Result<Option<Delivery>, fairtail_tier::Error>>,
        is_ordered: bool,
    ) -> Self {
        let mut partial = Self::default();
        for (lease, read) in leases.into_iter().zip(reads) {
            match read {
                // In a FIFO queue, no message may pass one that failed.
                _ if partial.error.is_some() && is_ordered => partial.to_release.push(lease),
                Ok(delivery) => {
                    partial.deliveries.extend(delivery);
                    partial.delivered.push(lease);
                }
                Err(error) => {
                    tracing::error!(log = %log.id, %error, "cannot read a message");
                    // A damaged message keeps its lease, so that it does not block the others.
                    partial.to_release.extend(error.is_transient().then_some(lease));
                    partial.error = Some(error);
                }
            }
        }
        partial
    }
}

/// None if the message has been dropped since the lease was granted.
async fn deliver(
    tier: &Tier,
    view: &LogView,
    lease: &Lease,
) -> Result<Option<Delivery>, fairtail_tier::Error> {
    let Some((message, written)) = read::message(tier, view, lease.message.offset).await? else {
        return Ok(None);
    };
    // A dead letter keeps the times and the count that it had in its first queue.
    let origin = message.origin.as_ref();
    let sent = origin.map(|origin| origin.first_sent).filter(|&time| time > 0);
    let first_received = origin.map(|origin| origin.first_received).filter(|&time| time > 0);
    Ok(Some(Delivery {
        receipt: lease.receipt(),
        sent: sent.unwrap_or(written),
        first_received: first_received.unwrap_or(lease.first_received),
        receive_count: lease.attempt.saturating_add(origin.map_or(0, |origin| origin.receives)),
        message,
    }))
}
