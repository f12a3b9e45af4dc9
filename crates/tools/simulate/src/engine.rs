//! Plays a workload against a real queue. Time jumps from one event to the next, and requests
//! take none.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use fairtail_queue::{
    Command, Lease, MessageKey, Millis, Queue, ReceiveOptions, ReceiveScope, ShedTo, TenantId,
};

use crate::outcome::Tally;
use crate::workload::BATCH;
use crate::{Consumer, Mode, Outcome, Workload};

/// The queue's time at the workload's start. To a queue, zero means none.
const START: Millis = 1_000_000;
/// Headroom looks back ten seconds, so after this long with no event it decides as before.
const SETTLED_AFTER: Millis = 30_000;

#[derive(Clone, Copy)]
struct WaitingPoll {
    since: Millis,
    most: usize,
}

/// A worker is done with a message.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct JobEnd {
    at: Millis,
    /// Only the last job of a batch frees its worker. This sorts that job last, even if the jobs
    /// take no time.
    frees_worker: bool,
    offset: u64,
    tenant: TenantId,
}

struct Engine<'a> {
    workload: &'a Workload,
    queue: Queue,
    now: Millis,
    next_job: usize,
    /// The job of each message, by its offset.
    jobs: Vec<usize>,
    /// Workers with neither a job nor a poll of their own.
    free: usize,
    polls: VecDeque<WaitingPoll>,
    finishes: BinaryHeap<Reverse<JobEnd>>,
    /// When a job was last sent, handed out or finished.
    changed_at: Millis,
    /// A poll has timed out empty since the last change, so other polls' timeouts can be skipped.
    is_poll_end_futile: bool,
    tally: Tally<'a>,
}

pub fn run(workload: &Workload, mode: Mode) -> Outcome {
    let mut queue = Queue::new(workload.tags.settings(mode).expect("the tags were checked"));
    queue.lead(0, START);
    let mut engine = Engine {
        workload,
        queue,
        now: START,
        next_job: 0,
        jobs: Vec::new(),
        free: workload.workers as usize,
        polls: VecDeque::new(),
        finishes: BinaryHeap::new(),
        changed_at: START,
        is_poll_end_futile: false,
        tally: Tally::new(workload),
    };
    // The fleet is waiting before the first job comes.
    engine.start_polls();
    while let Some(next) = engine.step() {
        engine.now = next;
    }
    engine.tally.outcome()
}

impl Engine<'_> {
    /// Handles everything that is due now, and returns the time of the next event.
    fn step(&mut self) -> Option<Millis> {
        self.finish_jobs();
        self.send_jobs();
        self.shed();
        // Serving a held poll sets a timer for every few seconds, however long jobs take.
        let deadline_if_settled = self.queue.next_deadline();
        self.serve();
        let is_settled = self.now - self.changed_at > SETTLED_AFTER;
        let deadline = if is_settled { deadline_if_settled } else { self.queue.next_deadline() };
        let send = self.workload.jobs.get(self.next_job).map(|job| START + job.sent);
        let finish = self.finishes.peek().map(|finish| finish.0.at);
        let deadline = deadline.filter(|_| self.queue.tenants() > 0).map(|at| at.max(self.now + 1));
        [send, finish, deadline, self.next_poll_end()].into_iter().flatten().min()
    }

    fn apply(&mut self, command: &Command) {
        self.queue.apply(command, self.now, self.now).expect("only settings can be refused");
    }

    fn note_change(&mut self) {
        (self.changed_at, self.is_poll_end_futile) = (self.now, false);
    }

    fn finish_jobs(&mut self) {
        let mut command = Command::default();
        while self.finishes.peek().is_some_and(|finish| finish.0.at <= self.now)
            && let Some(Reverse(JobEnd { frees_worker, offset, tenant, .. })) = self.finishes.pop()
        {
            // A failed job's message stays hidden until its visibility timeout.
            if !self.workload.jobs[self.jobs[offset as usize]].fails {
                command.deletes.push(MessageKey { offset, tenant });
            }
            self.free += usize::from(frees_worker);
            self.note_change();
        }
        if !command.deletes.is_empty() {
            self.apply(&command);
        }
    }

    /// A throttled send is not tried again.
    fn send_jobs(&mut self) {
        let workload = self.workload;
        let now = self.now;
        let mut command = Command::default();
        while let Some(job) = workload.jobs.get(self.next_job).filter(|job| START + job.sent <= now)
        {
            let tenant = &workload.tenants[job.tenant].name;
            if self.queue.admit(tenant, now).is_ok() {
                command.push_send(tenant, 0);
                self.jobs.push(self.next_job);
            } else {
                self.tally.throttled += u64::from(job.sent >= workload.warm_up);
            }
            self.next_job += 1;
        }
        if !command.sends.is_empty() {
            self.apply(&command);
            self.note_change();
        }
    }

    fn shed(&mut self) {
        loop {
            let mut command = Command::default();
            self.queue.shed(ShedTo::Nowhere, &mut command, self.now);
            if command.shed.is_empty() {
                return;
            }
            let sent = |key: &MessageKey| self.workload.jobs[self.jobs[key.offset as usize]].sent;
            self.tally.shed +=
                command.shed.iter().filter(|key| sent(key) >= self.workload.warm_up).count() as u64;
            self.apply(&command);
        }
    }

    fn start_polls(&mut self) {
        let poll = |most| WaitingPoll { since: self.now, most };
        let most = match self.workload.consumer {
            Consumer::Single => 1,
            Consumer::Batch => BATCH,
            Consumer::Pool => {
                if self.polls.is_empty() && self.free > 0 {
                    self.polls.push_back(poll(self.free.min(BATCH)));
                }
                return;
            }
        };
        self.polls.extend(std::iter::repeat_n(poll(most), std::mem::take(&mut self.free)));
    }

    /// Serves the polls, oldest first, until one gets nothing.
    fn serve(&mut self) {
        loop {
            self.start_polls();
            self.queue.polls_waiting(self.polls.len() as u64, self.now);
            let Some(&WaitingPoll { since, most }) = self.polls.front() else { return };
            // A poll that ends empty is made again at once.
            let is_last_chance =
                self.now > since && (self.now - since).is_multiple_of(self.workload.long_poll);
            let timeout = self.workload.visibility;
            let most_receives = Some(self.workload.attempts);
            let options = ReceiveOptions {
                max_messages: most,
                visibility_timeout: timeout,
                max_receives: most_receives,
                is_last_chance,
                ..ReceiveOptions::default()
            };
            let mut leases =
                self.queue.receive(options, &ReceiveScope::default(), self.now, |_| true);
            if leases.is_empty() {
                self.is_poll_end_futile |= is_last_chance;
                return;
            }
            self.note_change();
            let dead = leases.extract_if(.., |lease| lease.departure != 0);
            let deletes: Vec<_> = dead.map(|lease| lease.message).collect();
            if !deletes.is_empty() {
                self.apply(&Command { deletes, ..Command::default() });
            }
            if !leases.is_empty() {
                self.polls.pop_front();
                self.start_jobs(&leases);
            }
        }
    }

    fn start_jobs(&mut self, leases: &[Lease]) {
        let is_pool = self.workload.consumer == Consumer::Pool;
        let mut start = self.now;
        for (position, lease) in (1..).zip(leases) {
            let MessageKey { offset, tenant } = lease.message;
            let job = self.jobs[offset as usize];
            self.tally.attempt(job, start - START);
            let at = start + self.workload.jobs[job].takes;
            let frees_worker = is_pool || position == leases.len();
            self.finishes.push(Reverse(JobEnd { at, frees_worker, offset, tenant }));
            if is_pool {
                self.free -= 1;
            } else {
                start = at;
            }
        }
    }

    /// When the oldest poll times out. That matters only while visible messages are held back from
    /// it.
    fn next_poll_end(&mut self) -> Option<Millis> {
        let poll = self.polls.front().filter(|_| !self.is_poll_end_futile)?;
        let length = self.workload.long_poll;
        let end = self.now + length - (self.now - poll.since) % length;
        (self.queue.counts(&ReceiveScope::default(), self.now).visible > 0).then_some(end)
    }
}
