//! A task that moves a dead-letter queue's messages back, and the steps of its life.

use crate::SettingsError;
pub use crate::proto::{MoveTask, TaskStatus};

const MAX_KEPT: usize = 10;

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

/// `tasks` are newest first. A running task that is not among them starts; any other status ends
/// or cancels the active one.
pub(crate) fn change(tasks: &mut Vec<MoveTask>, told: MoveTask) -> Result<(), SettingsError> {
    let is_known = tasks.iter().any(|task| task.id == told.id);
    let active = tasks.first_mut().filter(|task| task.is_active());
    match (told.status(), active) {
        (TaskStatus::Running, _) if is_known => {}
        (TaskStatus::Running, Some(_)) => return Err(SettingsError::TaskRunning),
        (TaskStatus::Running, None) => {
            tasks.truncate(MAX_KEPT - 1);
            tasks.insert(0, told);
        }
        (_, Some(task)) if task.id == told.id => {
            (task.status, task.failure) = (told.status, told.failure)
        }
        _ => {}
    }
    Ok(())
}
