//! Gives messages to the receives that wait.
//!
//! A standard queue answers at once, and logs the leases with the next command. A FIFO queue logs
//! them first, so that no later leader gives the same group to another consumer.

use std::sync::Arc;

use fairtail_cluster::Reply;
use fairtail_cluster::catalogue::LogKind;
use fairtail_log::{LogId, Millis};
use fairtail_queue::{Ask, DeadLetters, Lease};
use fairtail_tier::LogView;

use super::{Answer, QueueMachine, millis};
use crate::Error;
use crate::queue::calls::Receive;
use crate::queue::polls::{Granted, Waiter};

const FETCH_GRACE: Millis = 10_000;
const LONGEST_LINGER: Millis = 1000;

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
        let (Receive { poll, waited }, settings) = (receive, self.queue.settings());
        let (is_fifo, most_in_flight) = (settings.is_fifo, self.broker.limits.in_flight);
        let wait = millis(poll.wait_seconds.unwrap_or(settings.wait_seconds));
        let timeout = millis(poll.visibility_seconds.unwrap_or(settings.visibility_seconds));
        let ask =
            Ask { most: poll.most as usize, timeout, request: poll.request, ..Ask::default() };
        let mut waiter = Waiter {
            ask,
            until: now + wait.saturating_sub(waited),
            has_lingered: false,
            granted,
            reply,
        };
        if !is_fifo && wait == 0 && self.queue.counts(now).in_flight >= most_in_flight {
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

    /// While the target does not exist, or is this queue, messages stay here and are delivered.
    fn with_dead_letters(&self, ask: Ask, here: LogId) -> Ask {
        let DeadLetters { target, receives } = &self.queue.settings().dead_letters;
        let to = (!target.is_empty()).then(|| self.broker.catalogue.find(LogKind::Queue, target));
        to.flatten().filter(|&to| to != here).map_or(ask, |to| Ask {
            most_receives: Some(*receives),
            dead_letters_to: to.0,
            ..ask
        })
    }

    pub(super) fn serve_waiters(&mut self, view: &Arc<LogView>, now: Millis) {
        self.end_lingering(now);
        let mut is_starved = false;
        loop {
            let counts = self.queue.counts(now);
            let room =
                self.broker.limits.in_flight.saturating_sub(counts.in_flight).min(counts.visible);
            let Some(&Waiter { ask, .. }) = self.waiters.first().filter(|_| room > 0) else {
                break;
            };
            let ask =
                self.with_dead_letters(Ask { most: ask.most.min(room as usize), ..ask }, view.id());
            let leases = self.queue.receive(ask, now, |offset| self.backlog.serves(view, offset));
            is_starved = leases.is_empty();
            let Some(waiter) = (!is_starved).then(|| self.waiters.pop()).flatten() else { break };
            self.grant(waiter, leases, now);
        }
        self.backlog.fetch(view, self.queue.parked(), is_starved, now);
        while let Some(waiter) = self.waiters.pop_expired(now.saturating_sub(self.grace())) {
            if self.queue.parked().is_some() && is_starved {
                let cause = self.backlog.outage().unwrap_or("the object store is slow to answer");
                waiter.reply.send(Err(Error::Unavailable(cause.into())));
            } else {
                waiter.answer();
            }
        }
    }

    fn grant(&mut self, mut waiter: Waiter, mut leases: Vec<Lease>, now: Millis) {
        self.draft.command.leases.extend(&leases);
        let departure = leases.iter().map(|lease| lease.departure).max().unwrap_or(0);
        leases.retain(|lease| lease.departure == 0);
        waiter.granted.give(leases);
        // A second round could go on for as long as there are dead letters.
        let is_overdue = std::mem::replace(&mut waiter.has_lingered, true) && waiter.until <= now;
        if departure == 0 || is_overdue {
            self.reply_to(waiter);
        } else {
            self.lingering.push_back(Lingering { waiter, departure, until: now + LONGEST_LINGER });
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

    /// A poll outstays its time while messages are on their way from the store, since an empty
    /// answer would say that there are none.
    fn grace(&self) -> Millis {
        if self.queue.parked().is_some() && self.backlog.outage().is_none() {
            FETCH_GRACE
        } else {
            0
        }
    }

    pub(super) fn serving_deadline(&self) -> Option<Millis> {
        let polls = self.waiters.deadline().map(|until| until + self.grace());
        let retry = self.backlog.retry_at().filter(|&at| polls.is_some() && at > self.polled_at);
        [polls, retry, self.lingering.front().map(|first| first.until)].into_iter().flatten().min()
    }
}
