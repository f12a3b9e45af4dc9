//! Receives that wait for a message, and the leases that they are granted.

use std::collections::{BTreeMap, BTreeSet};

use fairtail_cluster::Reply;
use fairtail_log::Millis;
use fairtail_queue::Lease;

use crate::Error;

/// A time that is not given is the queue's own.
#[derive(Clone, Copy, prost::Message)]
pub struct Poll {
    #[prost(uint32, tag = "1")]
    pub most: u32,
    #[prost(uint32, optional, tag = "2")]
    pub visibility_seconds: Option<u32>,
    #[prost(uint32, optional, tag = "3")]
    pub wait_seconds: Option<u32>,
}

type TakeBack = Box<dyn FnOnce(Vec<Lease>) + Send + Sync>;

/// Leases on their way to a consumer. Dropped anywhere on that way, they are taken back.
#[derive(Default)]
pub struct Granted {
    leases: Vec<Lease>,
    take_back: Option<TakeBack>,
}

impl Granted {
    pub(super) fn new(leases: Vec<Lease>, take_back: TakeBack) -> Self {
        Self { leases, take_back: Some(take_back) }
    }

    pub(super) fn leases(&self) -> &[Lease] {
        &self.leases
    }

    /// They have been sent to the consumer.
    pub fn keep(mut self) {
        self.take_back = None;
    }
}

impl Drop for Granted {
    fn drop(&mut self) {
        if let Some(take_back) = self.take_back.take().filter(|_| !self.leases.is_empty()) {
            take_back(std::mem::take(&mut self.leases));
        }
    }
}

pub(super) struct Waiter {
    pub poll: Poll,
    pub until: Millis,
    pub granted: Granted,
    pub reply: Reply<Result<Granted, Error>>,
}

impl Waiter {
    pub(super) fn answer(mut self, leases: Vec<Lease>) {
        self.granted.leases = leases;
        self.reply.send(Ok(self.granted));
    }
}

/// Served in the order of arrival, so that no worker starves.
#[derive(Default)]
pub(super) struct Waiters {
    by_arrival: BTreeMap<u64, Waiter>,
    by_deadline: BTreeSet<(Millis, u64)>,
    arrivals: u64,
}

impl Waiters {
    pub(super) fn push(&mut self, waiter: Waiter) {
        self.arrivals += 1;
        self.by_deadline.insert((waiter.until, self.arrivals));
        self.by_arrival.insert(self.arrivals, waiter);
    }

    /// The longest waiting whose client is still there.
    pub(super) fn first(&mut self) -> Option<&Waiter> {
        while self.by_arrival.first_key_value()?.1.reply.is_abandoned() {
            self.pop();
        }
        self.by_arrival.values().next()
    }

    pub(super) fn pop(&mut self) -> Option<Waiter> {
        let (arrival, waiter) = self.by_arrival.pop_first()?;
        self.by_deadline.remove(&(waiter.until, arrival));
        Some(waiter)
    }

    pub(super) fn deadline(&self) -> Option<Millis> {
        self.by_deadline.first().map(|&(until, _)| until)
    }

    pub(super) fn pop_expired(&mut self, now: Millis) -> Option<Waiter> {
        self.deadline().filter(|&until| until <= now)?;
        self.by_arrival.remove(&self.by_deadline.pop_first()?.1)
    }
}
