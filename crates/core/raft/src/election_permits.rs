//! Bounds how many elections a driver runs at once.
//!
//! An election takes three fsyncs in a row. If thousands start together, each fsync waits behind
//! all the others, and so do those of the logs that have leaders.

use std::collections::BTreeMap;

use fairtail_log::LogId;
use foldhash::{HashMap, HashSet};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    /// Takes a permit even if none is free.
    Immediate,
    /// A client or a clean stop waits for the leader.
    High,
    Normal,
}

/// Orders the waiting logs: by urgency, and then by arrival.
type WaitingOrder = (Urgency, u64);

pub(crate) struct ElectionPermits {
    limit: usize,
    holders: HashSet<LogId>,
    waiting: BTreeMap<WaitingOrder, LogId>,
    positions: HashMap<LogId, WaitingOrder>,
    arrivals: u64,
}

impl ElectionPermits {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            holders: HashSet::default(),
            waiting: BTreeMap::new(),
            positions: HashMap::default(),
            arrivals: 0,
        }
    }

    /// Returns whether the log has a permit. If not, it waits for [`Self::grant_next`].
    pub(crate) fn acquire(&mut self, log: LogId, urgency: Urgency) -> bool {
        let is_free = self.holders.len() < self.limit && self.waiting.is_empty();
        if is_free || urgency == Urgency::Immediate || self.holders.contains(&log) {
            self.stop_waiting(log);
            self.holders.insert(log);
            return true;
        }
        if self.positions.get(&log).is_none_or(|&(queued_as, _)| urgency < queued_as) {
            self.stop_waiting(log);
            self.arrivals += 1;
            self.waiting.insert((urgency, self.arrivals), log);
            self.positions.insert(log, (urgency, self.arrivals));
        }
        false
    }

    pub(crate) fn release(&mut self, log: LogId) {
        self.holders.remove(&log);
    }

    pub(crate) fn stop_waiting(&mut self, log: LogId) {
        if let Some(position) = self.positions.remove(&log) {
            self.waiting.remove(&position);
        }
    }

    pub(crate) fn can_grant(&self) -> bool {
        self.holders.len() < self.limit && !self.waiting.is_empty()
    }

    /// Gives a free permit to the first log that waits. The caller must give that log a turn.
    pub(crate) fn grant_next(&mut self) -> Option<LogId> {
        let (_, log) = self.can_grant().then(|| self.waiting.pop_first())??;
        self.positions.remove(&log);
        self.holders.insert(log);
        Some(log)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn permits_go_by_urgency_and_then_by_arrival() {
        let mut permits = ElectionPermits::new(1);
        assert!(permits.acquire(LogId(1), Urgency::Normal));
        for log in [2, 3, 4, 2] {
            assert!(!permits.acquire(LogId(log), Urgency::Normal));
        }
        assert!(!permits.acquire(LogId(4), Urgency::High));
        assert!(permits.acquire(LogId(5), Urgency::Immediate));
        permits.release(LogId(5));
        let mut holder = LogId(1);
        for expected in [4, 2, 3] {
            assert_eq!(permits.grant_next(), None);
            permits.release(holder);
            holder = permits.grant_next().unwrap();
            assert_eq!(holder, LogId(expected));
        }
    }
}
