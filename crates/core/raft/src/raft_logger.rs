//! Passes the `raft` crate's `slog` records to `tracing`.

use std::sync::LazyLock;

use slog::{Drain, Level, Logger, Never, OwnedKVList};

pub(crate) static LOGGER: LazyLock<Logger> = LazyLock::new(|| Logger::root(Bridge, slog::o!()));

struct Bridge;

impl Drain for Bridge {
    type Ok = ();
    type Err = Never;

    fn log(&self, record: &slog::Record<'_>, _: &OwnedKVList) -> Result<(), Never> {
        // `raft-rs` writes several lines at "info" for each election, and every log holds one.
        if record.level().is_at_least(Level::Warning) {
            tracing::warn!(target: "raft", "{}", record.msg());
        } else {
            tracing::trace!(target: "raft", "{}", record.msg());
        }
        Ok(())
    }
}
