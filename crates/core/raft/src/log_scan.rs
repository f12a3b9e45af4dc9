//! Visits all of a driver's logs, a few in each turn.

use std::collections::BTreeSet;
use std::ops::Bound;

use fairtail_log::LogId;

/// A position in one pass over the logs, by id. Logs may come and go during the pass.
#[derive(Default)]
pub(crate) struct LogScan {
    last_visited: Option<LogId>,
}

impl LogScan {
    /// The next `count` logs. Fewer than that means that the pass is over.
    pub(crate) fn next_logs(&mut self, logs: &BTreeSet<LogId>, count: usize) -> Vec<LogId> {
        let start = self.last_visited.map_or(Bound::Unbounded, Bound::Excluded);
        let next: Vec<_> = logs.range((start, Bound::Unbounded)).take(count).copied().collect();
        self.last_visited = next.last().copied().or(self.last_visited);
        next
    }
}
