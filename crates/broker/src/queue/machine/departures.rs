//! The leader's part in moving messages to another queue: dead letters, and a move task's.
//!
//! A departure is logged here, written there, and then deleted here. Any later leader goes on from
//! the log, and the other queue drops what it has had already. So each message moves exactly once.

use fairtail_log::Millis;
use fairtail_metadata::LogKind;
use fairtail_queue::{Id, Lease, MoveTask, SettingsChange, TaskStatus, TenantId};
use fairtail_raft::Leader;

use super::{Answer, QueueMachine};
use crate::queue::mover::{self, MoveBatch, MoveError, Report};

const MESSAGES_AT_ONCE: usize = 32;
const FASTEST_TASK: u32 = 500;
const RETRY_AFTER: Millis = 500;
/// A message that cannot be read would otherwise be tried again by every receive.
const HIDE_UNREADABLE: Millis = 60_000;

#[derive(Default)]
pub(super) struct Moves {
    /// A mover is running, or a command that follows from one is not yet applied.
    is_busy: bool,
    not_before: Millis,
    /// The task that these two belong to, the tenant that it has got to, and its next step.
    task: Id,
    tenant: TenantId,
    step_at: Millis,
}

impl Moves {
    pub(super) fn finish(&mut self) {
        self.is_busy = false;
    }
}

impl QueueMachine {
    fn active_task(&self) -> Option<&MoveTask> {
        self.queue.settings().tasks.first().filter(|task| task.is_active())
    }

    pub(super) fn moves_deadline(&self) -> Option<Millis> {
        if self.moves.is_busy {
            return None;
        }
        if self.queue.departures().next().is_some() {
            return Some(self.moves.not_before);
        }
        let task = self.active_task()?;
        let is_paced = task.id == self.moves.task && task.status() == TaskStatus::Running;
        Some(if is_paced { self.moves.step_at } else { 0 })
    }

    pub(super) fn run_moves(&mut self, leader: &mut Leader<'_>) {
        if self.moves_deadline().is_none_or(|at| at > leader.now()) {
            return;
        }
        self.moves.is_busy = true;
        let leases: Vec<_> = self.queue.departures().take(MESSAGES_AT_ONCE).collect();
        if leases.is_empty() {
            self.step_task(leader);
            return self.draft.answers.push(Answer::Moved);
        }
        let move_batch = MoveBatch {
            term: leader.term(),
            view: leader.view().clone(),
            leases,
            is_fifo: self.queue.settings().is_fifo,
            origins: self
                .queue
                .settings()
                .tasks
                .first()
                .map(|task| task.origins.clone())
                .unwrap_or_default(),
        };
        self.broker.runtime.spawn(mover::run(self.broker.clone(), move_batch));
    }

    fn step_task(&mut self, leader: &mut Leader<'_>) {
        let (Some(task), now) = (self.active_task().cloned(), leader.now()) else { return };
        if task.status() == TaskStatus::Cancelling {
            return self.end_task(TaskStatus::Cancelled, None, leader);
        }
        if std::mem::replace(&mut self.moves.task, task.id) != task.id {
            (self.moves.tenant, self.moves.step_at) = (0, now);
        }
        let rate = u64::from(task.rate.unwrap_or(FASTEST_TASK).max(1));
        let most = (rate as usize / 10).clamp(1, MESSAGES_AT_ONCE);
        let find = |name: &String| self.broker.catalogue.find(LogKind::Queue, name).map(|id| id.0);
        let Some(to) = task.destination.as_ref().map_or(Some(0), find) else {
            return self.end_task(
                TaskStatus::Failed,
                Some(MoveError::NoSuchQueue.to_string()),
                leader,
            );
        };
        let leases = self.queue.redrive(&task, self.moves.tenant, most, to, now);
        let Some(last) = leases.last() else {
            return self.end_task(TaskStatus::Completed, None, leader);
        };
        self.moves.tenant = last.message.tenant;
        let is_last = task.moved + leases.len() as u64 >= task.to_move;
        self.moves.step_at =
            if is_last { now } else { now + (1000 * leases.len() as u64).div_ceil(rate) };
        self.draft.command.leases.extend(leases);
    }

    fn end_task(&mut self, status: TaskStatus, failure: Option<String>, leader: &mut Leader<'_>) {
        let task = self.active_task().map(|task| MoveTask {
            status: status.into(),
            failure,
            ..task.clone()
        });
        if task.is_some() {
            self.configure(Box::new(SettingsChange { task, ..SettingsChange::default() }), leader);
        }
    }

    pub(super) fn moved(
        &mut self,
        Report { term, arrived, stopped }: Report,
        leader: &mut Leader<'_>,
    ) {
        if term != leader.term() {
            return;
        }
        self.draft.command.deletes.extend(arrived.iter().map(|lease| lease.message));
        match stopped {
            None => {}
            Some((_, MoveError::Passing)) => self.moves.not_before = leader.now() + RETRY_AFTER,
            Some((first, move_error)) => {
                // All that would go the same way come back, so that a group stays in order.
                let is_alike = |lease: &Lease| {
                    let is_stopped_too = match move_error {
                        _ if first.is_redriven && lease.is_redriven => true,
                        MoveError::Unreadable => false,
                        _ => first.to != 0 && lease.to == first.to,
                    };
                    lease.departure == first.departure
                        || (lease.departure > first.departure && is_stopped_too)
                };
                let delay = if move_error == MoveError::Unreadable { HIDE_UNREADABLE } else { 0 };
                for lease in self.queue.departures().filter(is_alike).collect::<Vec<_>>() {
                    let delay = if lease == first { delay } else { 0 };
                    self.draft.command.leases.extend(self.queue.recall(lease, delay, leader.now()));
                }
                if first.is_redriven {
                    self.end_task(TaskStatus::Failed, Some(move_error.to_string()), leader);
                }
            }
        }
        self.draft.answers.push(Answer::Moved);
    }
}
