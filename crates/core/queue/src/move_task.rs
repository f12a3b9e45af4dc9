//! A task that moves a dead-letter queue's messages back, and the steps of its life.

use crate::{Id, Millis, Offset, SettingsError};

const MAX_KEPT: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub enum TaskStatus {
    Running = 0,
    /// It ends when the messages that are on their way have arrived.
    Cancelling = 1,
    Cancelled = 2,
    Completed = 3,
    Failed = 4,
}

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct MoveTask {
    #[prost(message, required, tag = "1")]
    pub id: Id,
    #[prost(enumeration = "TaskStatus", tag = "2")]
    pub status: i32,
    /// A queue's name. With none, each message goes to the queue that it came from.
    #[prost(string, optional, tag = "3")]
    pub destination: Option<String>,
    /// Messages a second.
    #[prost(uint32, optional, tag = "4")]
    pub rate: Option<u32>,
    #[prost(uint64, tag = "5")]
    pub started: Millis,
    /// It moves the messages below this offset, which were so many when it started.
    #[prost(uint64, tag = "6")]
    pub end: Offset,
    #[prost(uint64, tag = "7")]
    pub to_move: u64,
    #[prost(uint64, tag = "8")]
    pub moved: u64,
    #[prost(string, optional, tag = "9")]
    pub failure: Option<String>,
    /// If there are any, messages may go back to these queues only.
    #[prost(string, repeated, tag = "10")]
    pub origins: Vec<String>,
    /// If there is one, only its messages move.
    #[prost(string, optional, tag = "11")]
    pub tenant: Option<String>,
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
