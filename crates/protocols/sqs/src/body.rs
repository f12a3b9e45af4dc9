//! Reads request bodies, within one memory budget for all of them.
//!
//! A body is charged for its bytes as they arrive, so a Content-Length alone holds no memory.
//! Half-received bodies could fill that pool and deadlock. So a body that finds it full also asks a
//! second pool for all its remaining bytes at once, which lets it finish.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

use crate::error::{Error, ErrorKind};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Smaller bodies are not charged, since the limit on connections bounds their total.
const UNMETERED_BYTES: usize = 32 * 1024;
/// Reading and parsing a larger body takes long enough to delay other clients.
const UNSCHEDULED_BYTES: usize = 128 * 1024;

pub(crate) struct BodyBudget {
    max_body_bytes: usize,
    arrived: Semaphore,
    reserved: Semaphore,
}

/// The memory that a body holds, in each pool.
#[derive(Default)]
pub(crate) struct BodyMemory<'a> {
    arrived: Option<SemaphorePermit<'a>>,
    reserved: Option<SemaphorePermit<'a>>,
}

impl BodyBudget {
    pub(crate) fn new(max_body_bytes: usize, total_bytes: usize) -> Self {
        let arrived = Semaphore::new(total_bytes / 2);
        let reserved = Semaphore::new((total_bytes / 2).max(max_body_bytes));
        Self { max_body_bytes, arrived, reserved }
    }

    /// `take_turn` is awaited for each part of a large body, with that part's size.
    pub(crate) async fn read<Turn: Future>(
        &self,
        mut body: Incoming,
        take_turn: impl Fn(usize) -> Turn,
    ) -> Result<(Bytes, BodyMemory<'_>), Error> {
        let mut all = BytesMut::new();
        let mut memory = BodyMemory::default();
        let mut deadline = Instant::now() + BODY_TIMEOUT;
        let hint = body.size_hint();
        self.check(hint.lower())?;
        let incomplete =
            || ErrorKind::Serialization.with("The request's body did not arrive whole.");
        loop {
            let next = timeout_at(deadline.min(Instant::now() + IDLE_TIMEOUT), body.frame());
            let Some(frame) = next.await.map_err(|_| incomplete())? else { break };
            let Ok(part) = frame.map_err(|_| incomplete())?.into_data() else { continue };
            self.check((all.len() + part.len()) as u64)?;
            if all.len() + part.len() > UNMETERED_BYTES && memory.reserved.is_none() {
                let rest = hint.upper().unwrap_or(self.max_body_bytes as u64) - all.len() as u64;
                let asked_at = Instant::now();
                tokio::select! {
                    biased;
                    Ok(more) = self.arrived.acquire_many(part.len() as u32) => match &mut memory.arrived {
                        Some(held) => held.merge(more),
                        None => memory.arrived = Some(more),
                    },
                    rest = self.reserved.acquire_many(rest as u32) => memory.reserved = rest.ok(),
                }
                deadline += asked_at.elapsed();
            }
            if all.len() + part.len() > UNSCHEDULED_BYTES {
                let asked_at = Instant::now();
                take_turn(part.len()).await;
                deadline += asked_at.elapsed();
            }
            if all.is_empty() && body.is_end_stream() {
                return Ok((part, memory));
            }
            if all.is_empty() {
                all.reserve(hint.lower().min(UNMETERED_BYTES as u64) as usize);
            }
            all.extend_from_slice(&part);
        }
        // A body of unknown size reserved the maximum. Release the excess, since a long poll may
        // follow.
        if let Some(reserved) = &mut memory.reserved {
            drop(reserved.split(reserved.num_permits().saturating_sub(all.len())));
        }
        Ok((all.freeze(), memory))
    }

    fn check(&self, bytes: u64) -> Result<(), Error> {
        let cause = || format!("A request's body has at most {} bytes.", self.max_body_bytes);
        if bytes > self.max_body_bytes as u64 {
            Err(ErrorKind::RequestTooLarge.with(cause()))
        } else {
            Ok(())
        }
    }
}
