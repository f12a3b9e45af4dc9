//! Takes one writer's writes to a leader on another node, as one streaming call.
//!
//! The call keeps the writes in order. When the leader's driver has no room, the leader stops
//! reading this call, and its window then stops the writer. No other call waits.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use fairtail_log::LogId;
use fairtail_machine::{Failure, ReplicaError};
use fairtail_rpc::{
    CallError, Channel, IncomingCall, Method, StreamReceiver, StreamSender, StreamingMethod,
};
use fairtail_stream::api::Write;
use tokio::sync::mpsc;

use super::call::submit_write;
use crate::proto::{MethodId, WriteResult};
use crate::registry::LogHandle;
use crate::router::{Attempt, Router, from_call_error, to_call_error};

/// The writes of one call that the leader has submitted and not yet answered.
const MAX_UNANSWERED_WRITES: usize = 16_384;

struct ForwardWrites;

impl Method for ForwardWrites {
    const ID: u32 = MethodId::ForwardWrites as u32;
    type Request = Write;
    type Response = WriteResult;
}

impl StreamingMethod for ForwardWrites {
    /// As much as a client's connection may have unconfirmed.
    const WINDOW: u32 = 8 << 20;
}

/// The writer's end of the call.
pub(super) struct RemoteLeader {
    writes: StreamSender<Write>,
    results: StreamReceiver<WriteResult>,
    /// Results that arrived while a write waited for the window.
    early_results: VecDeque<Attempt<()>>,
}

impl RemoteLeader {
    pub(super) async fn open(channel: &Channel, log: LogId) -> Result<Self, CallError> {
        let (writes, results) = channel.open::<ForwardWrites>(log).await?;
        Ok(Self { writes, results, early_results: VecDeque::new() })
    }

    /// If this fails, the write was not sent, and gets no result.
    pub(super) async fn send(&mut self, write: &Write) -> Attempt<()> {
        let mut send = pin!(self.writes.send(write));
        let mut is_open = true;
        loop {
            // Results are read meanwhile, or each end could wait for the other's window.
            tokio::select! {
                biased;
                sent = &mut send => return sent.map_err(|_| Failure::NOT_LEADER),
                received = self.results.receive(), if is_open => {
                    is_open = matches!(received, Ok(Some(_)));
                    self.early_results.push_back(outcome_of(received));
                }
            }
        }
    }

    /// The result of the oldest write that has had none. If this is dropped, none is lost.
    pub(super) async fn next_result(&mut self) -> Attempt<()> {
        match self.early_results.pop_front() {
            Some(result) => result,
            None => outcome_of(self.results.receive().await),
        }
    }
}

fn outcome_of(received: Result<Option<WriteResult>, CallError>) -> Attempt<()> {
    match received {
        Ok(Some(WriteResult { error: None })) => Ok(()),
        Ok(Some(WriteResult { error: Some(error) })) | Err(error) => Err(from_call_error(error)),
        Ok(None) => Err(ReplicaError::Interrupted.into()),
    }
}

/// The leader's end of the call. Each write is queued at the driver before the next is read.
pub(crate) async fn serve_writes(
    router: Arc<Router>,
    log: Arc<LogHandle>,
    call: IncomingCall,
) -> Result<(), CallError> {
    let (mut results, mut writes) = call.into_streaming::<ForwardWrites>()?;
    let (submitted, mut unanswered) = mpsc::channel(MAX_UNANSWERED_WRITES);
    let submit = async move {
        while let Some(write) = writes.receive().await? {
            let _ = submitted.send(submit_write(&router, &log, write).await).await;
        }
        Ok(())
    };
    let answer = async {
        while let Some(outcome) = unanswered.recv().await {
            results.send(&WriteResult { error: outcome.await.err().map(to_call_error) }).await?;
        }
        Ok(())
    };
    tokio::try_join!(submit, answer).map(drop)
}
