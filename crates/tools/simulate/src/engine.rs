//! Plays a workload against a real queue. Time jumps from one event to the next, and requests
//! take none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use fairtail_queue::{
    Command, Lease, MessageKey, Millis, Queue, Receipt, ReceiveOptions, ReceiveScope, ShedTo,
};

use crate::consumers::Process;
use crate::outcome::Tally;
use crate::workload::Job;
use crate::{Consumer, Mode, Outcome, Workload};

/// The queue's time at the workload's start. To a queue, zero means none.
const START: Millis = 1_000_000;
/// Pacing has a timer every few seconds, however long jobs take. After this long with no event,
/// they are run ever more rarely.
const SETTLED_AFTER: Millis = 30_000;

#[derive(Clone, Copy)]
struct WaitingPoll {
    process: usize,
    options: ReceiveOptions,
    ends_at: Millis,
}

/// A worker is done with a message.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct JobEnd {
    at: Millis,
    /// Jobs that end together do so in the order of their start.
    number: u64,
}

struct Engine<'a> {
    workload: &'a Workload,
    queue: Queue,
    now: Millis,
    next_job: usize,
    /// The job of each message, by its offset.
    jobs: Vec<usize>,
    processes: Vec<Process>,
    /// The processes that hold part of a batch, and wait for the rest.
    awaiting_batch: Vec<usize>,
    /// By id, so the oldest comes first.
    polls: BTreeMap<u64, WaitingPoll>,
    /// By number: the process, and its message.
    running: BTreeMap<u64, (usize, Lease)>,
    finishes: BinaryHeap<Reverse<JobEnd>>,
    last_number: u64,
    /// When a job was last sent, handed out or finished.
    changed_at: Millis,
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
        processes: workload.consumer.processes(workload.workers as usize),
        awaiting_batch: Vec::new(),
        polls: BTreeMap::new(),
        running: BTreeMap::new(),
        finishes: BinaryHeap::new(),
        last_number: 0,
        changed_at: START,
        tally: Tally::new(workload),
    };
    // The fleet is waiting before the first job comes.
    (0..engine.processes.len()).for_each(|process| engine.poll(process));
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
        self.serve();
        // A poll that ends empty is made again at once, which matters only to pacing.
        let is_pacing = self.queue.is_pacing(self.now);
        if is_pacing {
            self.end_polls();
        } else if self.queue.counts(&ReceiveScope::default(), self.now).visible == 0 {
            std::mem::take(&mut self.awaiting_batch).into_iter().for_each(|at| self.work(at, true));
        }
        let poll_end = self.polls.values().next().filter(|_| is_pacing).map(|poll| poll.ends_at);
        let settled_for = (self.now - self.changed_at).saturating_sub(SETTLED_AFTER);
        let not_before = self.now + 1 + if is_pacing { settled_for / 8 } else { 0 };
        let timer = self.queue.next_deadline().into_iter().chain(poll_end).min();
        let timer = timer.filter(|_| self.queue.tenants() > 0).map(|at| at.max(not_before));
        let send = self.workload.jobs.get(self.next_job).map(|job| START + job.sent);
        let finish = self.finishes.peek().map(|finish| finish.0.at);
        [send, finish, timer].into_iter().flatten().min()
    }

    fn apply(&mut self, command: &Command) {
        self.queue.apply(command, self.now, self.now).expect("only settings can be refused");
    }

    fn job(&self, message: MessageKey) -> Job {
        self.workload.jobs[self.jobs[message.offset as usize]]
    }

    fn delete(&mut self, message: MessageKey) {
        self.apply(&Command { deletes: vec![message], ..Command::default() });
    }

    fn finish_jobs(&mut self) {
        while self.finishes.peek().is_some_and(|finish| finish.0.at <= self.now)
            && let Some(Reverse(JobEnd { number, .. })) = self.finishes.pop()
            && let Some((index, lease)) = self.running.remove(&number)
        {
            let process = &mut self.processes[index];
            process.busy -= 1;
            process.done.extend((process.shape != Consumer::DeleteFirst).then_some(lease));
            if process.shape != Consumer::FullBatch || process.busy == 0 {
                let done = std::mem::take(&mut process.done);
                done.into_iter().for_each(|lease| self.acknowledge(lease.receipt()));
            }
            self.changed_at = self.now;
            self.work(index, false);
        }
    }

    /// A failed job's message stays hidden until its visibility timeout, or its tenant's retry.
    fn acknowledge(&mut self, receipt: Receipt) {
        let job = self.job(receipt.message);
        if !job.fails {
            self.delete(receipt.message);
        } else if let Some(delay) = self.workload.tenants[job.tenant].retry_after {
            // The message may have timed out, and be another worker's by now.
            let _ = self.queue.change_visibility(receipt, delay, None, self.now);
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
            self.changed_at = now;
        }
    }

    fn shed(&mut self) {
        loop {
            let mut command = Command::default();
            self.queue.shed(ShedTo::Nowhere, &mut command, self.now);
            if command.shed.is_empty() {
                return;
            }
            let sent = |key: &MessageKey| self.job(*key).sent;
            self.tally.shed +=
                command.shed.iter().filter(|key| sent(key) >= self.workload.warm_up).count() as u64;
            self.apply(&command);
        }
    }

    fn poll(&mut self, process: usize) {
        let max_messages = self.processes[process].wanted();
        if max_messages == 0 {
            return;
        }
        let options = ReceiveOptions {
            max_messages,
            visibility_timeout: self.workload.visibility,
            max_receives: Some(self.workload.attempts),
            consumer: process as u64 + 1,
            is_long_poll: true,
            ..ReceiveOptions::default()
        };
        self.last_number += 1;
        self.processes[process].is_polling = true;
        let ends_at = self.now + self.workload.long_poll;
        self.polls.insert(self.last_number, WaitingPoll { process, options, ends_at });
        self.queue.add_poll(self.last_number, options, &ReceiveScope::default(), self.now);
    }

    /// Serves the polls in the queue's order, until none gets anything.
    fn serve(&mut self) {
        while let Some(next) = self.queue.next_polls(&ReceiveScope::default(), self.now)
            && next.into_iter().flatten().any(|id| self.try_poll(id, false))
        {}
    }

    fn end_polls(&mut self) {
        while let Some((&id, _)) =
            self.polls.first_key_value().filter(|(_, poll)| poll.ends_at <= self.now)
        {
            self.try_poll(id, true);
        }
        self.serve();
    }

    /// Returns whether the poll got anything, if only a dead letter.
    fn try_poll(&mut self, id: u64, is_last_chance: bool) -> bool {
        let WaitingPoll { process, options, .. } = self.polls[&id];
        let options = ReceiveOptions { is_last_chance, ..options };
        let mut leases = self.queue.receive(options, &ReceiveScope::default(), self.now, |_| true);
        let has_got_any = !leases.is_empty();
        let dead: Vec<_> = leases.extract_if(.., |lease| lease.departure != 0).collect();
        dead.into_iter().for_each(|lease| self.delete(lease.message));
        if has_got_any {
            self.changed_at = self.now;
        }
        if !leases.is_empty() || is_last_chance {
            self.polls.remove(&id);
            self.queue.remove_poll(id);
            self.processes[process].is_polling = false;
            self.processes[process].buffer.extend(leases);
            self.work(process, false);
        }
        has_got_any
    }

    /// Has a process start what it can, and poll if it wants more.
    fn work(&mut self, index: usize, is_last_batch: bool) {
        // A poller is quicker to ask again than its workers are to start.
        if self.processes[index].shape != Consumer::FullBatch {
            self.poll(index);
        }
        for lease in self.processes[index].start(is_last_batch) {
            self.tally.attempt(self.jobs[lease.message.offset as usize], self.now - START);
            self.last_number += 1;
            let at = self.now + self.job(lease.message).takes;
            self.finishes.push(Reverse(JobEnd { at, number: self.last_number }));
            self.running.insert(self.last_number, (index, lease));
            if self.processes[index].shape == Consumer::DeleteFirst {
                self.delete(lease.message);
            }
        }
        let process = &self.processes[index];
        if process.busy == 0 && !process.buffer.is_empty() && !self.awaiting_batch.contains(&index)
        {
            self.awaiting_batch.push(index);
        }
        self.poll(index);
    }
}
