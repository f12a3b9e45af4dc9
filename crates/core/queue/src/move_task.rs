//! The life cycle of a move task, which redrives a dead-letter queue's messages.

use crate::proto::{MoveTask, TaskStatus};
use crate::settings::SettingsError;

const MAX_TASKS: usize = 10;

/// Why a message cannot be moved to another queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MoveError {
    /// The move will be retried.
    Unavailable,
    NoSuchQueue,
    /// The message names no queue that it may go back to.
    NoSource,
    Unreadable,
}

impl MoveError {
    /// How [`MoveTask::failure`] stores it.
    pub fn code(self) -> &'static str {
        match self {
            Self::Unavailable => "unavailable",
            Self::NoSuchQueue => "no-such-queue",
            Self::NoSource => "no-source",
            Self::Unreadable => "unreadable",
        }
    }

    pub fn from_code(code: &str) -> Option<Self> {
        let all = [Self::Unavailable, Self::NoSuchQueue, Self::NoSource, Self::Unreadable];
        all.into_iter().find(|error| error.code() == code)
    }
}

impl MoveTask {
    pub fn is_active(&self) -> bool {
        matches!(self.status(), TaskStatus::Running | TaskStatus::Cancelling)
    }
}

/// `tasks` are newest first. An update with the status `Running` starts a task, unless that task is
/// known already. Any other status cancels or ends the active task.
pub(crate) fn change(tasks: &mut Vec<MoveTask>, update: MoveTask) -> Result<(), SettingsError> {
    let is_known = tasks.iter().any(|task| task.id == update.id);
    let active = tasks.first_mut().filter(|task| task.is_active());
    match (update.status(), active) {
        (TaskStatus::Running, _) if is_known => {}
        (TaskStatus::Running, Some(_)) => return Err(SettingsError::TaskRunning),
        (TaskStatus::Running, None) => {
            tasks.truncate(MAX_TASKS - 1);
            tasks.insert(0, update);
        }
        (_, Some(task)) if task.id == update.id => {
            (task.status, task.failure) = (update.status, update.failure)
        }
        _ => {}
    }
    Ok(())
}
