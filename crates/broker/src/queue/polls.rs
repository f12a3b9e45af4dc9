//! Receives that wait for a message, and the leases that they are granted.

use std::collections::{BTreeMap, BTreeSet};

use fairtail_cluster::{Error as LogError, Reply};
use fairtail_log::Millis;
use fairtail_queue::{Ask, Lease};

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
    /// A FIFO queue gives the same messages again to a receive with this id. Zero is none.
    #[prost(fixed64, tag = "4")]
    pub request: u64,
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

    pub(super) fn give(&mut self, leases: Vec<Lease>) {
        self.leases = leases;
    }

    /// The consumer may have had them the first time, so they are not taken back.
    pub(super) fn give_again(&mut self, leases: Vec<Lease>) {
        (self.leases, self.take_back) = (leases, None);
    }

    /// The ones to take back if they do not reach the consumer.
    pub(super) fn revocable(&self) -> Vec<Lease> {
        self.take_back.as_ref().map_or(Vec::new(), |_| self.leases.clone())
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
    pub ask: Ask,
    pub until: Millis,
    pub has_lingered: bool,
    pub granted: Granted,
    pub reply: Reply<Result<Granted, Error>>,
}

impl Waiter {
    pub(super) fn answer(self) {
        self.reply.send(Ok(self.granted));
    }

    /// Has it wait on at the next leader. One with a request's id gets its messages again there,
    /// if their leases were committed.
    pub(super) fn send_on(self) {
        self.reply.fail(LogError::NotLeader { leader: None });
        if self.ask.request != 0 {
            self.granted.keep();
        }
    }
}

/// Served in the order of arrival, so that no worker starves.
#[derive(Default)]
pub(super) struct Waiters {
    by_arrival: BTreeMap<u64, Waiter>,
    by_deadline: BTreeSet<(Millis, u64)>,
    by_request: BTreeMap<u64, u64>,
    arrivals: u64,
}

impl Waiters {
    /// A retry takes the place of the receive that it repeats, whose connection may be half dead.
    pub(super) fn push(&mut self, waiter: Waiter) {
        self.arrivals += 1;
        if waiter.ask.request != 0 {
            if let Some(earlier) =
                self.by_request.get(&waiter.ask.request).copied().and_then(|at| self.remove(at))
            {
                earlier.answer();
            }
            self.by_request.insert(waiter.ask.request, self.arrivals);
        }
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
        self.remove(*self.by_arrival.keys().next()?)
    }

    fn remove(&mut self, arrival: u64) -> Option<Waiter> {
        let waiter = self.by_arrival.remove(&arrival)?;
        self.by_request.remove(&waiter.ask.request);
        self.by_deadline.remove(&(waiter.until, arrival));
        Some(waiter)
    }

    pub(super) fn deadline(&self) -> Option<Millis> {
        self.by_deadline.first().map(|&(until, _)| until)
    }

    pub(super) fn pop_expired(&mut self, now: Millis) -> Option<Waiter> {
        self.deadline().filter(|&until| until <= now)?;
        self.remove(self.by_deadline.first()?.1)
    }
}
