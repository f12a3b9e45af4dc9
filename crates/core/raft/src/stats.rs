//! Looks at the logs that a node answers for, in one pass on each driver. No log gets a turn from
//! it, so an idle one stays idle and none holds an election.

use fairtail_histogram::Histogram;
use fairtail_log::Millis;
use fairtail_tier::LogView;

use crate::NodeId;

/// A log that this node leads, or that has no leader and would elect this node first.
pub struct LogStats<'a, M> {
    pub machine: &'a mut M,
    pub view: &'a LogView,
    pub now: Millis,
    pub is_leader: bool,
    /// If it leads: the nodes whose replicas are not keeping up, and how many entries each lacks,
    /// where that is known.
    pub behind: Vec<(NodeId, Option<u64>)>,
}

pub struct DriverStats<T> {
    pub logs: Vec<T>,
    /// How many of them it leads.
    pub led: u64,
    /// From a leader's proposal to its commit, in whole milliseconds.
    pub commits: Histogram,
}

impl<T> Default for DriverStats<T> {
    fn default() -> Self {
        Self { logs: Vec::new(), led: 0, commits: Histogram::default() }
    }
}

impl<T> DriverStats<T> {
    pub fn add(&mut self, part: Self) {
        self.logs.extend(part.logs);
        self.led += part.led;
        self.commits.add(&part.commits);
    }
}
