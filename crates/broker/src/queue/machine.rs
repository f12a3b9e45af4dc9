//! Joins a queue's state to its log: gathers requests into commands, and answers them.

use std::sync::Arc;

use bytes::Bytes;
use fairtail_cluster::{Error as LogError, Leader, Machine, Pending, Reply};
use fairtail_log::{Damage, Millis, PayloadBuilder, Record};
use fairtail_queue::{
    Command, Lease, Queue, Receipt, Settings, SettingsChange, SettingsError, VisibilityError,
};
use fairtail_tier::{LogView, Offsets};
use prost::Message;

use super::backlog::{Backlog, Fetched};
use super::polls::{Granted, Waiter, Waiters};
use super::{Description, Hiding, Outgoing, Poll, Reason, Refusal};
use crate::{Broker, Error, Limits};

/// Fair order is not log order, and reading one message reads and checks its whole chunk.
const CHUNK_BYTES: usize = 64 * 1024;
const FETCH_GRACE: Millis = 10_000;

pub(crate) enum Request {
    Send(Outgoing, Reply<Vec<Refusal>>),
    /// It has waited so long at another leader already.
    Receive(Poll, Millis, Granted, Reply<Result<Granted, Error>>),
    TakeBack(Vec<Lease>, Reply<()>),
    Fetched(u64, Fetched),
    Delete(Vec<Receipt>, Reply<()>),
    ChangeVisibility(Vec<Hiding>, Reply<Vec<Refusal>>),
    Purge(Reply<()>),
    Describe(Reply<Description>),
    Configure(Box<SettingsChange>, Reply<Result<(), SettingsError>>),
}

/// An answer that waits for a command to be applied.
enum Answer {
    Partly(Reply<Vec<Refusal>>, Vec<Refusal>),
    Configured(Reply<Result<(), SettingsError>>),
    Done(Reply<()>),
}

impl Answer {
    fn send(self, configured: &Result<(), SettingsError>) {
        match self {
            Self::Partly(reply, refused) => reply.send(refused),
            Self::Configured(reply) => reply.send(configured.clone()),
            Self::Done(reply) => reply.send(()),
        }
    }

    fn fail(self, cause: LogError) {
        match self {
            Self::Partly(reply, _) => reply.fail(cause),
            Self::Configured(reply) => reply.fail(cause),
            Self::Done(reply) => reply.fail(cause),
        }
    }
}

/// The next record, and who waits for it.
#[derive(Default)]
struct Draft {
    command: Command,
    payload: PayloadBuilder,
    answers: Vec<Answer>,
}

pub(crate) struct QueueMachine {
    queue: Queue,
    limits: Limits,
    draft: Draft,
    pending: Pending<Vec<Answer>>,
    waiters: Waiters,
    backlog: Backlog,
    polled_at: Millis,
    /// Retention has asked for the messages below this offset to be dropped.
    expiring_below: u64,
}

impl QueueMachine {
    pub(crate) fn new(broker: &Arc<Broker>) -> Self {
        let (fetcher, runtime) = (broker.clone(), tokio::runtime::Handle::current());
        let start_fetch = Box::new(move |view: Arc<LogView>, offset| {
            let broker = fetcher.clone();
            runtime.spawn(async move {
                let fetched = broker.host.tier.warm(&view, offset).await;
                broker.queues.submit(view.id(), Request::Fetched(offset, fetched));
            });
        });
        let (queue, draft, pending, waiters) = Default::default();
        let backlog = Backlog::new(broker.host.tier.clone(), start_fetch);
        Self {
            queue,
            limits: broker.limits,
            draft,
            pending,
            waiters,
            backlog,
            polled_at: 0,
            expiring_below: 0,
        }
    }

    fn propose(&mut self, leader: &mut Leader<'_>) {
        if self.draft.answers.is_empty() && self.draft.command.is_empty() {
            return;
        }
        let Draft { command, payload, answers } = std::mem::take(&mut self.draft);
        self.pending.push(leader.propose(&command.encode_to_vec(), payload.finish()), answers);
    }

    fn send(&mut self, outgoing: &Outgoing, leader: &mut Leader<'_>) -> Vec<Refusal> {
        let (mut refused, mut rest) = (Vec::new(), outgoing.encoded.len());
        for (n, (message, encoded)) in outgoing.iter().enumerate() {
            let Settings { delay_seconds, max_message_bytes, .. } = *self.queue.settings();
            let delay = message.delay_seconds.unwrap_or(delay_seconds);
            if message.size > max_message_bytes {
                let cause =
                    format!("a message of this queue has at most {max_message_bytes} bytes");
                refused.push(Refusal::new(n, Reason::TooLarge, cause));
            } else if self.queue.tenants() as u64 >= self.limits.tenants
                && !self.queue.has_tenant(&message.tenant)
            {
                let cause =
                    format!("{} tenants already have messages in this queue", self.limits.tenants);
                refused.push(Refusal::new(n, Reason::TooManyTenants, cause));
            } else {
                if !self.draft.payload.has_room(1, encoded.len(), CHUNK_BYTES) {
                    self.propose(leader);
                }
                if self.draft.payload.is_empty() {
                    self.draft
                        .payload
                        .reserve((rest + 4 * outgoing.messages.len()).min(CHUNK_BYTES));
                }
                self.draft.payload.push_body(encoded);
                let due = if delay == 0 { 0 } else { leader.now() + millis(delay) };
                self.draft.command.push_send(&message.tenant, due);
            }
            rest -= encoded.len();
        }
        refused
    }

    fn receive(&mut self, waiter: Waiter, now: Millis) {
        let is_short = waiter.until <= now;
        if is_short && self.queue.counts(now).in_flight >= self.limits.in_flight {
            let cause = format!("{} messages of this queue are in flight", self.limits.in_flight);
            return waiter.reply.send(Err(Error::OverLimit(cause)));
        }
        self.waiters.push(waiter);
    }

    /// A receive is answered at once, and logged with the next command.
    fn serve_waiters(&mut self, view: &Arc<LogView>, now: Millis) {
        let mut is_starved = false;
        loop {
            let counts = self.queue.counts(now);
            let room = self.limits.in_flight.saturating_sub(counts.in_flight).min(counts.visible);
            let Some(&Waiter { poll, .. }) = self.waiters.first().filter(|_| room > 0) else {
                break;
            };
            let seconds =
                poll.visibility_seconds.unwrap_or(self.queue.settings().visibility_seconds);
            let is_at_hand = |offset| self.backlog.serves(view, offset);
            let leases = self.queue.receive(
                room.min(poll.most.into()) as usize,
                millis(seconds),
                now,
                is_at_hand,
            );
            is_starved = leases.is_empty();
            let Some(waiter) = (!is_starved).then(|| self.waiters.pop()).flatten() else { break };
            self.draft.command.leases.extend(&leases);
            waiter.answer(leases);
        }
        self.backlog.fetch(view, self.queue.parked(), is_starved, now);
        while let Some(waiter) = self.waiters.pop_expired(now.saturating_sub(self.grace())) {
            if self.queue.parked().is_some() && is_starved {
                let cause = self.backlog.outage().unwrap_or("the object store is slow to answer");
                waiter.reply.send(Err(Error::Unavailable(cause.into())));
            } else {
                waiter.answer(Vec::new());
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

    fn change_visibility(&mut self, changes: Vec<Hiding>, now: Millis) -> Vec<Refusal> {
        let mut refused = Vec::new();
        for (n, Hiding { receipt, seconds }) in changes.into_iter().enumerate() {
            match self.queue.change_visibility(receipt, millis(seconds), now) {
                Ok(lease) => self.draft.command.leases.push(lease),
                Err(error) => {
                    let reason = match error {
                        VisibilityError::Gone => Reason::Gone,
                        VisibilityError::Superseded => Reason::Superseded,
                        VisibilityError::TooLong => Reason::HiddenTooLong,
                    };
                    refused.push(Refusal::new(n, reason, error));
                }
            }
        }
        refused
    }

    fn drop_below(&mut self, bound: u64) {
        self.draft.command.drop_below = self.draft.command.drop_below.max(bound);
    }

    /// Whether messages are past retention, and their removal is not yet committed.
    fn is_expiring(&self) -> bool {
        self.queue.needed_from() < self.expiring_below
    }
}

fn millis(seconds: u32) -> Millis {
    1000 * Millis::from(seconds)
}

impl Machine for QueueMachine {
    type Request = Request;

    fn restore(&mut self, state: Bytes) -> Result<(), Damage> {
        self.queue = Queue::restore(&state)
            .map_err(|_| Damage::Invalid("a queue's snapshot cannot be decoded"))?;
        Ok(())
    }

    fn snapshot(&self) -> Bytes {
        self.queue.snapshot().into()
    }

    fn apply(&mut self, record: &Record, now: Millis) -> Result<(), Damage> {
        let configured = self.queue.apply(&Command::decode(&record.command[..])?, record.time, now);
        if self.queue.next_offset() != record.next_offset() {
            return Err(Damage::Invalid("a command does not describe its record's messages"));
        }
        for answer in self.pending.pop(record.index).into_iter().flatten() {
            answer.send(&configured);
        }
        Ok(())
    }

    fn lead(&mut self, now: Millis) {
        self.queue.lead(now);
    }

    fn step_down(&mut self, cause: &LogError) {
        self.queue.step_down();
        self.backlog.step_down();
        self.expiring_below = 0;
        let unproposed = std::mem::take(&mut self.draft).answers;
        for answer in self.pending.take_all().flatten().chain(unproposed) {
            answer.fail(cause.clone());
        }
        while let Some(waiter) = self.waiters.pop() {
            // It has been given nothing, so it can wait on at the next leader.
            waiter.reply.fail(LogError::NotLeader { leader: None });
        }
    }

    fn request(&mut self, request: Request, leader: &mut Leader<'_>) {
        let now = leader.now();
        let answer = match request {
            Request::Send(outgoing, reply) => Answer::Partly(reply, self.send(&outgoing, leader)),
            Request::Receive(poll, waited, granted, reply) => {
                let wait = millis(poll.wait_seconds.unwrap_or(self.queue.settings().wait_seconds));
                let until = now + wait.saturating_sub(waited);
                return self.receive(Waiter { poll, until, granted, reply }, now);
            }
            Request::TakeBack(leases, reply) => {
                let undone =
                    leases.iter().filter_map(|lease| self.queue.take_back(lease.receipt(), now));
                self.draft.command.leases.extend(undone);
                return reply.send(());
            }
            Request::Fetched(offset, fetched) => {
                return self.queue.unpark(self.backlog.fetched(offset, fetched, now), now);
            }
            Request::Delete(receipts, reply) => {
                self.draft.command.deletes.extend(receipts.iter().map(|receipt| receipt.message));
                Answer::Done(reply)
            }
            Request::ChangeVisibility(changes, reply) => {
                Answer::Partly(reply, self.change_visibility(changes, now))
            }
            Request::Purge(reply) => {
                self.drop_below(self.queue.next_offset());
                Answer::Done(reply)
            }
            Request::Describe(reply) => {
                let (counts, settings) = (self.queue.counts(now), self.queue.settings().clone());
                return reply.send(Description { settings, counts });
            }
            Request::Configure(change, reply) => {
                if self.draft.command.change.is_some() {
                    self.propose(leader);
                }
                self.draft.command.change = Some(change);
                Answer::Configured(reply)
            }
        };
        self.draft.answers.push(answer);
    }

    fn refuse(request: Request, cause: LogError) {
        match request {
            Request::Send(_, reply) => reply.fail(cause),
            Request::Receive(.., reply) => reply.fail(cause),
            Request::Fetched(..) => {}
            Request::TakeBack(_, reply) | Request::Delete(_, reply) | Request::Purge(reply) => {
                reply.fail(cause)
            }
            Request::ChangeVisibility(_, reply) => reply.fail(cause),
            Request::Describe(reply) => reply.fail(cause),
            Request::Configure(_, reply) => reply.fail(cause),
        }
    }

    fn is_read(request: &Request) -> bool {
        matches!(request, Request::Receive(..) | Request::Describe(_))
    }

    fn poll(&mut self, leader: &mut Leader<'_>) {
        let now = leader.now();
        self.polled_at = now;
        if !self.is_expiring() && self.queue.next_expiry().is_some_and(|at| at <= now) {
            self.expiring_below = self.queue.expired_below(now);
            self.drop_below(self.expiring_below);
        }
        if !self.is_expiring() {
            self.serve_waiters(leader.view(), now);
        }
        if !leader.is_syncing() {
            self.propose(leader);
        }
    }

    fn deadline(&self) -> Option<Millis> {
        if self.is_expiring() {
            return None;
        }
        let polls = self.waiters.deadline().map(|until| until + self.grace());
        let retry = self.backlog.retry_at().filter(|&at| polls.is_some() && at > self.polled_at);
        [polls, retry, self.queue.next_reveal(), self.queue.next_expiry()]
            .into_iter()
            .flatten()
            .min()
    }

    fn needed(&self) -> Option<Offsets> {
        Some(self.queue.offsets())
    }

    fn dead_messages(&self) -> u64 {
        self.queue.dead_messages()
    }

    fn rest(&mut self) {
        self.pending.shrink();
    }
}
