//! Gives messages to the receives that wait.
//!
//! A standard queue answers at once, and logs the leases with the next command. A FIFO queue logs
//! them first, so that no later leader gives the same group to another consumer.

use std::sync::Arc;

use fairtail_log::{LogId, Millis};
use fairtail_metadata::LogKind;
use fairtail_queue::{Ask, DeadLetters, Lane, Lease, ShedTo, Source};
use fairtail_raft::Reply;
use fairtail_tier::LogView;

use super::{Answer, QueueMachine, millis};
use crate::Error;
use crate::queue::calls::Receive;
use crate::queue::polls::Granted;
use crate::queue::waiters::Waiter;

/// A poll may run this long past its wait time while its messages are fetched from the store. An
/// empty answer would wrongly say that there are none.
const FETCH_GRACE: Millis = 10_000;
const GRACE_STEP: Millis = 100;
const TARGET_POLL_INTERVAL: Millis = 1000;
const MAX_LINGER: Millis = 1000;

/// A receive that has found dead letters waits for them to leave, so that its caller finds them in
/// the other queue, and their groups free.
pub(super) struct Lingering {
    pub waiter: Waiter,
    departure: u64,
    until: Millis,
}

impl QueueMachine {
    pub(super) fn receive(
        &mut self,
        receive: Receive,
        granted: Granted,
        reply: Reply<Result<Granted, Error>>,
        now: Millis,
    ) {
        let (Receive { poll, waited, scope }, settings) = (receive, self.queue.settings());
        let (is_fifo, most_in_flight) = (settings.is_fifo, self.broker.limits.in_flight);
        let wait = millis(poll.wait_seconds.unwrap_or(settings.wait_seconds));
        let timeout = millis(poll.visibility_seconds.unwrap_or(settings.visibility_seconds));
        let ask =
            Ask { most: poll.most as usize, timeout, request: poll.request, ..Ask::default() };
        let mut waiter = Waiter {
            ask,
            source: scope.source(),
            outstayed: 0,
            until: now + wait.saturating_sub(waited),
            has_lingered: false,
            granted,
            reply,
        };
        if !is_fifo && wait == 0 && self.room(1, now) == 0 {
            let cause = format!("{most_in_flight} messages of this queue are in flight");
            return waiter.reply.send(Err(Error::OverLimit(cause)));
        }
        let again = if ask.request == 0 { Vec::new() } else { self.queue.repeat(ask, now) };
        if again.is_empty() {
            return self.waiters.push(waiter);
        }
        self.draft.command.leases.extend(&again);
        waiter.granted.give_again(again);
        self.reply_to(waiter);
    }

    fn reply_to(&mut self, waiter: Waiter) {
        if self.queue.settings().is_fifo {
            self.draft.answers.push(Answer::Granted(waiter));
        } else {
            waiter.answer();
        }
    }

    /// The queue of this name, unless it is this one.
    fn other_queue(&self, name: &str, here: LogId) -> Option<u64> {
        self.broker.catalogue.find(LogKind::Queue, name).filter(|&id| id != here).map(|id| id.0)
    }

    /// While the target does not exist, or is this queue, messages stay here and are delivered.
    fn with_dead_letters(&self, ask: Ask, here: LogId) -> Ask {
        let DeadLetters { target, receives } = &self.queue.settings().dead_letters;
        let to = (!target.is_empty()).then(|| self.other_queue(target, here)).flatten();
        to.map_or(ask, |to| Ask { most_receives: Some(*receives), dead_letters_to: to, ..ask })
    }

    /// How many of `wanted` more messages may be in flight.
    fn room(&mut self, wanted: usize, now: Millis) -> usize {
        self.queue.room(wanted, self.broker.limits.in_flight, now)
    }

    pub(super) fn shed(&mut self, here: LogId, now: Millis) {
        self.look_for_target_at = None;
        if !self.queue.sheds() {
            return;
        }
        let to = self.queue.settings().shed_to().map_or(ShedTo::Nowhere, |name| {
            self.other_queue(name, here).map_or(ShedTo::Missing, ShedTo::Queue)
        });
        self.queue.shed(to, &mut self.draft.command, now);
        if to == ShedTo::Missing && self.queue.counts(&Source::default(), now).visible > 0 {
            self.look_for_target_at = Some(now + TARGET_POLL_INTERVAL);
        }
    }

    pub(super) fn serve_waiters(&mut self, view: &Arc<LogView>, now: Millis) {
        self.end_lingering(now);
        self.queue.polls_waiting(self.waiters.common(), now);
        for source in self.queue.woken(self.waiters.has_narrow(), now) {
            self.waiters.wake(&source);
        }
        let mut is_starved = false;
        // A lane's own fleet comes before the one that serves all.
        while let Some(source) = self.waiters.next_awake() {
            is_starved |= self.serve(&source, view, now);
            if self.room(1, now) == 0 {
                break;
            }
            self.waiters.put_to_sleep(&source);
        }
        is_starved |= self.serve(&Source::new(Some(Lane::Main), None), view, now);
        is_starved |= self.serve(&Source::default(), view, now);
        while let Some(waiter) = self.waiters.pop_expired(now) {
            is_starved |= self.end_wait(waiter, view, now);
        }
        self.backlog.fetch(view, self.queue.parked(), is_starved, now);
    }

    /// Returns whether a poll is left that waits for the store.
    fn serve(&mut self, source: &Source, view: &Arc<LogView>, now: Millis) -> bool {
        while let Some(&Waiter { ask, .. }) = self.waiters.first(source) {
            let leases = self.take(ask, source, view, now);
            let Some(waiter) = leases.first().and_then(|_| self.waiters.pop(source)) else {
                return self.queue.awaits_fetch(source, false, now) && self.room(1, now) > 0;
            };
            self.grant(waiter, leases, now);
        }
        false
    }

    fn take(&mut self, ask: Ask, source: &Source, view: &Arc<LogView>, now: Millis) -> Vec<Lease> {
        let most = self.room(ask.most, now);
        let ask = self.with_dead_letters(Ask { most, ..ask }, view.id());
        self.queue.receive(ask, source, now, |offset| self.backlog.serves(view, offset))
    }

    /// Returns whether it waits for the store.
    fn end_wait(&mut self, mut waiter: Waiter, view: &Arc<LogView>, now: Millis) -> bool {
        if waiter.reply.is_abandoned() {
            return false;
        }
        let leases =
            self.take(Ask { is_last_chance: true, ..waiter.ask }, &waiter.source, view, now);
        if !leases.is_empty() {
            self.grant(waiter, leases, now);
            return false;
        }
        let is_fetching =
            self.queue.awaits_fetch(&waiter.source, true, now) && self.room(1, now) > 0;
        if !is_fetching {
            waiter.answer();
        } else if self.backlog.outage().is_none() && waiter.outstayed < FETCH_GRACE {
            (waiter.until, waiter.outstayed) = (now + GRACE_STEP, waiter.outstayed + GRACE_STEP);
            self.waiters.push(waiter);
        } else {
            let cause = self.backlog.outage().unwrap_or("the object store is slow to answer");
            waiter.reply.send(Err(Error::Unavailable(cause.into())));
        }
        is_fetching
    }

    fn grant(&mut self, mut waiter: Waiter, mut leases: Vec<Lease>, now: Millis) {
        self.draft.command.leases.extend(&leases);
        let departure = leases.iter().map(|lease| lease.departure).max().unwrap_or(0);
        leases.retain(|lease| lease.departure == 0);
        waiter.granted.give(leases);
        // A second round could go on for as long as there are dead letters.
        let is_overdue = std::mem::replace(&mut waiter.has_lingered, true)
            && waiter.until - waiter.outstayed <= now;
        if departure == 0 || is_overdue {
            self.reply_to(waiter);
        } else {
            self.lingering.push_back(Lingering { waiter, departure, until: now + MAX_LINGER });
        }
    }

    fn end_lingering(&mut self, now: Millis) {
        while let Some(Lingering { waiter, .. }) = self
            .lingering
            .pop_front_if(|first| first.until <= now || self.queue.has_departed(first.departure))
        {
            if waiter.granted.leases().is_empty() {
                self.waiters.push(waiter);
            } else {
                self.reply_to(waiter);
            }
        }
    }

    pub(super) fn serving_deadline(&self) -> Option<Millis> {
        let polls = self.waiters.deadline();
        let retry = self.backlog.retry_at().filter(|&at| polls.is_some() && at > self.polled_at);
        [polls, retry, self.look_for_target_at, self.lingering.front().map(|first| first.until)]
            .into_iter()
            .flatten()
            .min()
    }
}
