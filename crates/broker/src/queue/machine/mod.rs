//! Joins a queue's state to its log: gathers requests into commands, and answers them.

mod departures;
mod intake;
mod serving;

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use fairtail_log::{Damage, Millis, PayloadBuilder, Record};
use fairtail_queue::{
    Command, Id, Lease, MessageInfo, Queue, Receipt, SettingsChange, SettingsError, Source,
    TenantPurge, TenantReport, TenantStats, VisibilityError,
};
use fairtail_raft::{Capture, EncodedState, Error as LogError, Leader, Machine, Pending, Reply};
use fairtail_tier::LogView;
use prost::Message;

use super::backlog::{Backlog, Fetched};
use super::calls::Receive;
use super::mover::Report;
use super::polls::Granted;
use super::waiters::{Waiter, Waiters};
use super::{Description, Outgoing, Reason, Refusal, Sent, VisibilityChange};
use crate::{Broker, Error, QueueMetrics};

const MAX_LEASE_COMMIT_DELAY: Millis = 20;

pub(crate) enum Request {
    Send(Outgoing, Reply<Result<Sent, Error>>),
    Receive(Receive, Granted, Reply<Result<Granted, Error>>),
    Release(Vec<Lease>, Reply<()>),
    Fetched(u64, Fetched),
    Moved(Report),
    Delete(Vec<Receipt>, Reply<Vec<Refusal>>),
    ChangeVisibility(Vec<VisibilityChange>, Reply<Vec<Refusal>>),
    Purge(Reply<()>),
    Describe(Source, Reply<Description>),
    TenantStats(Reply<Arc<TenantStats>>),
    DescribeTenant(String, Reply<TenantReport>),
    Peek(String, usize, Reply<Vec<MessageInfo>>),
    PurgeTenant(String, Reply<u64>),
    Configure(Box<SettingsChange>, Reply<Result<(), SettingsError>>),
    Preview(Box<SettingsChange>, Reply<Result<u64, SettingsError>>),
}

/// An answer that waits for a command to be applied.
enum Answer {
    /// With the deduplication key of each message that a FIFO queue has taken.
    Sent(Reply<Result<Sent, Error>>, Vec<Refusal>, Vec<Id>),
    Partly(Reply<Vec<Refusal>>, Vec<Refusal>),
    Granted(Waiter),
    Configured(Reply<Result<(), SettingsError>>),
    Done(Reply<()>),
    Purged(Reply<u64>),
    /// The departures that were last moved are deleted now.
    Moved,
}

impl Answer {
    fn fail(self, cause: LogError) {
        match self {
            Self::Sent(reply, ..) => reply.fail(cause),
            Self::Partly(reply, _) => reply.fail(cause),
            Self::Granted(waiter) => waiter.send_on(),
            Self::Configured(reply) => reply.fail(cause),
            Self::Done(reply) => reply.fail(cause),
            Self::Purged(reply) => reply.fail(cause),
            Self::Moved => {}
        }
    }
}

/// The next record, and who waits for it.
#[derive(Default)]
struct Draft {
    command: Command,
    payload: PayloadBuilder,
    answers: Vec<Answer>,
    /// The deadline for batching its leases with the next write.
    due: Option<Millis>,
}

impl Draft {
    /// Leases that no client waits for are not worth a sync of their own, if a delete or a send
    /// is about to need one.
    fn waits(&mut self, now: Millis) -> bool {
        self.answers.is_empty()
            && self.command.only_leases()
            && now < *self.due.get_or_insert(now + MAX_LEASE_COMMIT_DELAY)
    }
}

pub(crate) struct QueueMachine {
    broker: Arc<Broker>,
    queue: Queue,
    draft: Draft,
    pending: Pending<Vec<Answer>>,
    waiters: Waiters,
    /// Receives that wait for their dead letters to leave, oldest first.
    lingering: VecDeque<serving::Lingering>,
    backlog: Backlog,
    moves: departures::Moves,
    polled_at: Millis,
    /// The queue that messages are shed to does not exist.
    look_for_target_at: Option<Millis>,
    /// Messages that this replica has refused for a tenant's limits, since the node started.
    throttled: u64,
    /// Messages are past retention, and their removal is not yet committed.
    is_expiring: bool,
}

impl QueueMachine {
    pub(crate) fn new(broker: &Arc<Broker>) -> Self {
        let fetcher = broker.clone();
        let start_fetch = Box::new(move |view: Arc<LogView>, offset| {
            let broker = fetcher.clone();
            fetcher.runtime.spawn(async move {
                let fetched = broker.host.tier.warm(&view, offset).await;
                broker.queues.submit(view.id(), Request::Fetched(offset, fetched));
            });
        });
        let (broker, backlog) =
            (broker.clone(), Backlog::new(broker.host.tier.clone(), start_fetch));
        Self {
            broker,
            queue: Queue::default(),
            draft: Draft::default(),
            pending: Pending::default(),
            waiters: Waiters::default(),
            lingering: VecDeque::new(),
            backlog,
            moves: departures::Moves::default(),
            polled_at: 0,
            look_for_target_at: None,
            throttled: 0,
            is_expiring: false,
        }
    }

    pub(crate) fn metrics(&mut self, now: Millis) -> QueueMetrics {
        let (shed, throttled) = (self.queue.shed_messages(), self.throttled);
        QueueMetrics {
            report: self.queue.report(now),
            isolation: self.queue.isolation(),
            shed,
            throttled,
        }
    }

    fn propose(&mut self, leader: &mut Leader<'_>) {
        if self.draft.answers.is_empty() && self.draft.command.is_empty() {
            return;
        }
        let Draft { command, payload, answers, .. } = std::mem::take(&mut self.draft);
        self.pending.push(leader.propose(&command.encode_to_vec(), payload.finish()), answers);
    }

    fn configure(&mut self, change: Box<SettingsChange>, leader: &mut Leader<'_>) {
        if self.draft.command.change.is_some() {
            self.propose(leader);
        }
        self.draft.command.change = Some(change);
    }

    fn purge_tenant(&mut self, tenant: String, leader: &mut Leader<'_>) {
        if self.draft.command.purge.is_some() {
            self.propose(leader);
        }
        let below = self.queue.next_offset();
        self.draft.command.purge = Some(Box::new(TenantPurge { tenant, below }));
    }

    fn delete(&mut self, receipts: Vec<Receipt>, now: Millis) -> Vec<Refusal> {
        refusals(receipts.into_iter().map(|receipt| {
            self.queue
                .allow_delete(receipt, now)
                .map(|()| self.draft.command.deletes.push(receipt.message))
        }))
    }

    fn change_visibility(&mut self, changes: Vec<VisibilityChange>, now: Millis) -> Vec<Refusal> {
        refusals(changes.into_iter().map(|VisibilityChange { receipt, seconds }| {
            let changed = self.queue.change_visibility(receipt, millis(seconds), now);
            changed.map(|lease| self.draft.command.leases.push(lease))
        }))
    }

    fn answer(&mut self, answer: Answer, configured: &Result<(), SettingsError>, purged: u64) {
        match answer {
            Answer::Sent(reply, refusals, keys) => reply.send(Ok(self.sent(refusals, &keys))),
            Answer::Partly(reply, refusals) => reply.send(refusals),
            Answer::Granted(waiter) => waiter.answer(),
            Answer::Configured(reply) => reply.send(configured.clone()),
            Answer::Done(reply) => reply.send(()),
            Answer::Purged(reply) => reply.send(purged),
            Answer::Moved => self.moves.finish(),
        }
    }
}

fn refusals(outcomes: impl Iterator<Item = Result<(), VisibilityError>>) -> Vec<Refusal> {
    let refuse = |(n, outcome): (usize, Result<(), VisibilityError>)| {
        let error = outcome.err()?;
        let reason = match error {
            VisibilityError::Gone | VisibilityError::Expired => Reason::Gone,
            VisibilityError::Superseded => Reason::Superseded,
            VisibilityError::TooLong => Reason::HiddenTooLong,
        };
        Some(Refusal::new(n, reason, error))
    };
    outcomes.enumerate().filter_map(refuse).collect()
}

fn millis(seconds: u32) -> Millis {
    1000 * Millis::from(seconds)
}

impl Machine for QueueMachine {
    type Request = Request;
    type State = Queue;

    fn decode(bytes: Bytes) -> Result<Queue, Damage> {
        Queue::restore(&bytes).map_err(|_| Damage::Invalid("a queue's snapshot cannot be decoded"))
    }

    fn restore(&mut self, queue: Queue) -> Queue {
        std::mem::replace(&mut self.queue, queue)
    }

    fn capture(&mut self) -> Capture {
        let bytes = self.queue.snapshot().into();
        let state = EncodedState { bytes, needed: Some(self.queue.offsets()) };
        Capture::new(|| state)
    }

    fn apply(&mut self, record: &Record, now: Millis) -> Result<(), Damage> {
        let command = Command::decode(&record.command[..])?;
        let purged = command.purge.as_ref().map_or(0, |purge| self.queue.purged_by(purge));
        let configured = self.queue.apply(&command, record.time, now);
        if self.queue.next_offset() != record.next_offset() {
            return Err(Damage::Invalid("a command does not describe its record's messages"));
        }
        self.is_expiring &= command.drop_sent_before == 0;
        for answer in self.pending.pop(record.index).into_iter().flatten() {
            self.answer(answer, &configured, purged);
        }
        Ok(())
    }

    fn lead(&mut self, now: Millis) {
        // A restore can bring back an older count here than the queues that it moved to have seen.
        self.queue.lead(u64::from(self.broker.generation) << 48, now);
    }

    fn step_down(&mut self, cause: &LogError) {
        self.queue.step_down();
        self.backlog.step_down();
        self.moves = departures::Moves::default();
        self.is_expiring = false;
        let unproposed = std::mem::take(&mut self.draft).answers;
        for answer in self.pending.take_all().flatten().chain(unproposed) {
            answer.fail(cause.clone());
        }
        self.lingering.drain(..).for_each(|lingering| lingering.waiter.send_on());
        while let Some(waiter) = self.waiters.pop_expired(Millis::MAX) {
            waiter.send_on();
        }
    }

    fn request(&mut self, request: Request, leader: &mut Leader<'_>) {
        let now = leader.now();
        let answer = match request {
            Request::Send(outgoing, reply) => match self.send(&outgoing, leader) {
                Ok((refusals, keys)) => Answer::Sent(reply, refusals, keys),
                Err(error) => return reply.send(Err(error)),
            },
            Request::Receive(receive, granted, reply) => {
                return self.receive(receive, granted, reply, now);
            }
            Request::Release(leases, reply) => {
                let undone = leases.into_iter().filter_map(|lease| self.queue.release(lease, now));
                self.draft.command.leases.extend(undone);
                return reply.send(());
            }
            Request::Fetched(offset, fetched) => {
                return self.queue.unpark(self.backlog.fetched(offset, fetched, now), now);
            }
            Request::Moved(report) => return self.moved(report, leader),
            Request::Delete(receipts, reply) => Answer::Partly(reply, self.delete(receipts, now)),
            Request::ChangeVisibility(changes, reply) => {
                Answer::Partly(reply, self.change_visibility(changes, now))
            }
            Request::Purge(reply) => {
                let (command, end) = (&mut self.draft.command, self.queue.next_offset());
                (command.drop_below, command.forget_below) = (end, end);
                Answer::Done(reply)
            }
            Request::Describe(source, reply) => {
                return reply.send(Description {
                    counts: self.queue.counts(&source, now),
                    settings: self.queue.settings().clone(),
                    shed: self.queue.shed_messages(),
                    throttled: self.throttled,
                    traffic: self.queue.traffic(),
                    taken_at: now,
                });
            }
            Request::TenantStats(reply) => return reply.send(self.queue.report(now).tenant_stats),
            Request::DescribeTenant(tenant, reply) => {
                return reply.send(self.queue.tenant_report(&tenant, now));
            }
            Request::Peek(tenant, most, reply) => {
                return reply.send(self.queue.peek(&tenant, most, now));
            }
            Request::PurgeTenant(tenant, reply) => {
                self.purge_tenant(tenant, leader);
                Answer::Purged(reply)
            }
            Request::Configure(change, reply) => {
                self.configure(change, leader);
                Answer::Configured(reply)
            }
            Request::Preview(change, reply) => {
                return reply.send(self.queue.dropped_by(&change, now));
            }
        };
        self.draft.answers.push(answer);
    }

    fn refuse(request: Request, cause: LogError) {
        match request {
            Request::Send(_, reply) => reply.fail(cause),
            Request::Receive(.., reply) => reply.fail(cause),
            Request::Fetched(..) | Request::Moved(_) => {}
            Request::Release(_, reply) | Request::Purge(reply) => reply.fail(cause),
            Request::Delete(_, reply) | Request::ChangeVisibility(_, reply) => reply.fail(cause),
            Request::Describe(_, reply) => reply.fail(cause),
            Request::TenantStats(reply) => reply.fail(cause),
            Request::DescribeTenant(_, reply) => reply.fail(cause),
            Request::Peek(.., reply) => reply.fail(cause),
            Request::PurgeTenant(_, reply) => reply.fail(cause),
            Request::Configure(_, reply) => reply.fail(cause),
            Request::Preview(_, reply) => reply.fail(cause),
        }
    }

    fn is_read(request: &Request) -> bool {
        use Request::{Describe, DescribeTenant, Peek, Preview, Receive, TenantStats};
        matches!(
            request,
            Receive(..)
                | Describe(..)
                | TenantStats(_)
                | DescribeTenant(..)
                | Peek(..)
                | Preview(..)
        )
    }

    fn poll(&mut self, leader: &mut Leader<'_>) {
        let now = leader.now();
        self.polled_at = now;
        if !self.is_expiring && self.queue.next_expiry().is_some_and(|at| at <= now) {
            self.is_expiring = true;
            self.queue.expire(&mut self.draft.command, now);
        }
        if !self.is_expiring {
            self.shed(leader.view().id(), now);
            self.serve_waiters(leader.view(), now);
            self.run_moves(leader);
        }
        if !self.draft.waits(now) && !leader.is_syncing() {
            self.propose(leader);
        }
    }

    fn flush(&mut self, leader: &mut Leader<'_>) {
        self.propose(leader);
    }

    fn deadline(&self) -> Option<Millis> {
        let timers = [
            self.draft.due.filter(|&at| at > self.polled_at),
            self.serving_deadline(),
            self.moves_deadline(),
            self.queue.next_reveal(),
            self.queue.next_expiry(),
        ];
        timers.into_iter().flatten().min().filter(|_| !self.is_expiring)
    }

    fn dead_messages(&self) -> u64 {
        self.queue.dead_messages()
    }

    fn rest(&mut self) {
        self.pending.shrink();
    }
}
