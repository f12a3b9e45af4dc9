//! What the catalogue logs, and what comes of it.

use fairtail_log::LogId;

pub use crate::proto::command::Change;

pub(crate) use crate::proto::Move;
pub use crate::proto::{Assignment, Command, Creation, Link, Mark, Moves, Outcome, Verdict};

impl Change {
    pub fn is_of_users(&self) -> bool {
        matches!(
            self,
            Self::AddUser(_)
                | Self::EditUser(_)
                | Self::RemoveUser(_)
                | Self::DeclareUsers(_)
                | Self::Reencrypt(_)
        )
    }
}

impl Mark {
    pub fn new(log: LogId, number: u64) -> Self {
        Self { log: log.0, number }
    }
}

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.moves.is_empty()
    }
}
