use fairtail_log::{Damage, LogId, Target};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] fairtail_log::Error),
    #[error("cannot {action} the object {key}: {source}")]
    Store { action: &'static str, key: String, source: Box<object_store::Error> },
    #[error("cannot {action} the object {key}: the store did not answer in time")]
    TimedOut { action: &'static str, key: String },
    #[error("the object {key} is damaged: {damage}")]
    Damaged { key: String, damage: Damage },
    #[error("log {log} should hold {target:?}, but neither the disk nor the store has it")]
    Missing { log: LogId, target: Target },
    #[error("{0}")]
    Unusable(String),
    #[error("the log has been deleted")]
    Closed,
}

impl Error {
    pub(crate) fn is_not_found(&self) -> bool {
        match self {
            Self::Disk(error) => error.is_not_found(),
            Self::Store { source, .. } => matches!(**source, object_store::Error::NotFound { .. }),
            _ => false,
        }
    }
}
