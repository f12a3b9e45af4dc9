//! The operations that a stream's machine answers by itself.

use std::sync::Arc;

use fairtail_log::LogId;
use fairtail_machine::{Error, RequestId};
use fairtail_stream::api::{Description, Operation, Outcome, Request, Response, Write};

use crate::proto::MethodId;
use crate::registry::LogHandle;
use crate::router::{Attempt, Call, Router, not_understood, unexpected_outcome};

/// Has the stream's leader carry out an operation.
pub async fn execute(
    router: &Arc<Router>,
    log: &Arc<LogHandle>,
    operation: Operation,
) -> Result<Outcome, Error> {
    let response = router.call(log, Request { operation: Some(operation) }).await?;
    response.outcome.ok_or_else(unexpected_outcome)
}

pub async fn describe(
    router: &Arc<Router>,
    log: &Arc<LogHandle>,
) -> Result<Box<Description>, Error> {
    match execute(router, log, Operation::Describe(())).await? {
        Outcome::Description(description) => Ok(description),
        _ => Err(unexpected_outcome()),
    }
}

impl Call for Request {
    const METHOD: MethodId = MethodId::StreamRequest;
    type Output = Response;

    fn is_idempotent(&self) -> bool {
        self.operation.as_ref().is_none_or(Operation::is_idempotent)
    }

    fn is_allowed_when_fenced(&self) -> bool {
        self.operation.as_ref().is_none_or(Operation::is_allowed_when_fenced)
    }

    async fn run(self, router: &Arc<Router>, log: &Arc<LogHandle>) -> Attempt<Response> {
        let streams = &router.local.streams;
        let outcome = match self.operation.ok_or_else(not_understood)? {
            Operation::Write(write) => {
                submit_write(router, log, write).await.await?;
                Outcome::Done(())
            }
            heartbeat @ Operation::GroupHeartbeat(_) => {
                let ticket = streams.submit(log.id, heartbeat, None);
                let mut guard = CancelOnDrop { router, log: log.id, id: Some(ticket.id()) };
                let outcome = ticket.await;
                guard.id = None;
                outcome?
            }
            operation => streams.ask(log.id, 0, operation).await?,
        };
        Ok(Response { outcome: Some(outcome) })
    }
}

/// Tells the leader if a group's member goes before its heartbeat is answered.
struct CancelOnDrop<'a> {
    router: &'a Router,
    log: LogId,
    id: Option<RequestId>,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.router.local.streams.cancel(self.log, id);
        }
    }
}

/// Returns once the write is queued at this node's replica, with a future for its outcome.
pub(crate) async fn submit_write(
    router: &Router,
    log: &LogHandle,
    write: Write,
) -> impl Future<Output = Attempt<()>> + use<> {
    let submit = async {
        let bytes = write.bytes();
        if write.batch.is_some() {
            router.refuse_if_fenced()?;
            router.local.admit_write(log, bytes).await?;
        }
        let permit = router.local.streams.admit(log.id, bytes).await;
        Attempt::Ok(router.local.streams.submit(log.id, Operation::Write(write), Some(permit)))
    };
    let ticket = submit.await;
    async move { ticket?.await.map(drop) }
}
