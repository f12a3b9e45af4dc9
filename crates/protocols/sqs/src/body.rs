//! Reads requests' bodies, within a bound on the memory of all.
//!
//! A body pays for its bytes as they come, so one that is only announced holds nothing. Bodies that
//! are half there could fill that pool and wait for each other. So one that finds it full also
//! asks for all its rest in a second pool, where each can finish.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

use crate::error::{Error, Kind};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// The limit on connections bounds these.
const FREE_BYTES: usize = 32 * 1024;

pub(crate) struct Bodies {
    largest: usize,
    arrived: Semaphore,
    reserved: Semaphore,
}

/// The memory that a body holds, in each pool.
#[derive(Default)]
pub(crate) struct Room<'a> {
    arrived: Option<SemaphorePermit<'a>>,
    reserved: Option<SemaphorePermit<'a>>,
}

impl Bodies {
    pub(crate) fn new(largest: usize, in_all: usize) -> Self {
        let (arrived, reserved) =
            (Semaphore::new(in_all / 2), Semaphore::new((in_all / 2).max(largest)));
        Self { largest, arrived, reserved }
    }

    pub(crate) async fn read(&self, mut body: Incoming) -> Result<(Bytes, Room<'_>), Error> {
        let (mut all, mut room) = (BytesMut::new(), Room::default());
        let (mut deadline, hint) = (Instant::now() + BODY_TIMEOUT, body.size_hint());
        self.check(hint.lower())?;
        let incomplete = || Kind::Serialization.with("The request's body did not arrive whole.");
        loop {
            let next = timeout_at(deadline.min(Instant::now() + MAX_PAUSE), body.frame());
            let Some(frame) = next.await.map_err(|_| incomplete())? else { break };
            let Ok(part) = frame.map_err(|_| incomplete())?.into_data() else { continue };
            self.check((all.len() + part.len()) as u64)?;
            if all.len() + part.len() > FREE_BYTES && room.reserved.is_none() {
                let rest = hint.upper().unwrap_or(self.largest as u64) - all.len() as u64;
                let asked_at = Instant::now();
                tokio::select! {
                    biased;
                    Ok(more) = self.arrived.acquire_many(part.len() as u32) => match &mut room.arrived {
                        Some(held) => held.merge(more),
                        None => room.arrived = Some(more),
                    },
                    rest = self.reserved.acquire_many(rest as u32) => room.reserved = rest.ok(),
                }
                deadline += asked_at.elapsed();
            }
            if all.is_empty() && body.is_end_stream() {
                return Ok((part, room));
            }
            if all.is_empty() {
                all.reserve(hint.lower().min(FREE_BYTES as u64) as usize);
            }
            all.extend_from_slice(&part);
        }
        // One of unknown size had room for the largest, and may be a long poll.
        if let Some(reserved) = &mut room.reserved {
            drop(reserved.split(reserved.num_permits().saturating_sub(all.len())));
        }
        Ok((all.freeze(), room))
    }

    fn check(&self, bytes: u64) -> Result<(), Error> {
        let cause = || format!("A request's body has at most {} bytes.", self.largest);
        if bytes > self.largest as u64 { Err(Kind::RequestTooLarge.with(cause())) } else { Ok(()) }
    }
}
