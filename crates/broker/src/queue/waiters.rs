//! Receives that wait for a message. Those of one source are served in the order of arrival, so
//! that no worker starves.

use std::collections::{BTreeMap, BTreeSet};

use fairtail_log::Millis;
use fairtail_queue::{Ask, Source};
use fairtail_raft::{Error as LogError, Reply};

use super::Granted;
use crate::Error;

pub(super) struct Waiter {
    pub ask: Ask,
    pub source: Source,
    pub until: Millis,
    /// How much of that is past its own time.
    pub outstayed: Millis,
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

#[derive(Default)]
pub(super) struct Waiters {
    by_source: BTreeMap<Source, BTreeMap<u64, Waiter>>,
    by_deadline: BTreeMap<(Millis, u64), Source>,
    by_request: BTreeMap<u64, (Millis, u64)>,
    /// The narrow sources that may have a message. Thousands of others can wait at no cost.
    awake: BTreeSet<Source>,
    common: u64,
    arrivals: u64,
}

impl Waiters {
    /// How many are of the fleet that tenants share.
    pub(super) fn common(&self) -> u64 {
        self.common
    }

    pub(super) fn has_narrow(&self) -> bool {
        self.by_deadline.len() as u64 > self.common
    }

    /// A retry takes the place of the receive that it repeats, whose connection may be half dead.
    pub(super) fn push(&mut self, waiter: Waiter) {
        self.arrivals += 1;
        let place = (waiter.until, self.arrivals);
        if waiter.ask.request != 0 {
            if let Some(earlier) =
                self.by_request.get(&waiter.ask.request).copied().and_then(|at| self.remove(at))
            {
                earlier.answer();
            }
            self.by_request.insert(waiter.ask.request, place);
        }
        if waiter.source.is_common() {
            self.common += 1;
        } else {
            self.awake.insert(waiter.source.clone());
        }
        self.by_deadline.insert(place, waiter.source.clone());
        self.by_source.entry(waiter.source.clone()).or_default().insert(self.arrivals, waiter);
    }

    /// A tenant has come to have a message, in whatever lane, or a lane has.
    pub(super) fn wake(&mut self, woken: &Source) {
        let is_concerned = |source: &&Source| match woken.tenant() {
            Some(tenant) => source.tenant() == Some(tenant),
            None => *source == woken && !source.is_common(),
        };
        let sources = self.by_source.range(woken..).map(|(source, _)| source);
        self.awake.extend(sources.take_while(is_concerned).cloned());
    }

    pub(super) fn next_awake(&self) -> Option<Source> {
        self.awake.first().cloned()
    }

    pub(super) fn put_to_sleep(&mut self, source: &Source) {
        self.awake.remove(source);
    }

    /// The longest waiting whose client is still there.
    pub(super) fn first(&mut self, source: &Source) -> Option<&Waiter> {
        while self.by_source.get(source)?.first_key_value()?.1.reply.is_abandoned() {
            self.pop(source);
        }
        self.by_source.get(source)?.values().next()
    }

    pub(super) fn pop(&mut self, source: &Source) -> Option<Waiter> {
        let (&arrival, first) = self.by_source.get(source)?.first_key_value()?;
        self.remove((first.until, arrival))
    }

    fn remove(&mut self, place: (Millis, u64)) -> Option<Waiter> {
        let source = self.by_deadline.remove(&place)?;
        let others = self.by_source.get_mut(&source)?;
        let waiter = others.remove(&place.1)?;
        if others.is_empty() {
            self.by_source.remove(&source);
            self.awake.remove(&source);
        }
        self.by_request.remove(&waiter.ask.request);
        self.common -= u64::from(source.is_common());
        Some(waiter)
    }

    pub(super) fn deadline(&self) -> Option<Millis> {
        self.by_deadline.keys().next().map(|&(until, _)| until)
    }

    pub(super) fn pop_expired(&mut self, now: Millis) -> Option<Waiter> {
        self.remove(*self.by_deadline.keys().next().filter(|&&(until, _)| until <= now)?)
    }
}
