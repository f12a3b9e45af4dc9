//! Stats of the logs that a node answers for. Collecting them gives no log a turn, so an idle one
//! stays idle and holds no election.

use fairtail_histogram::Histogram;
use fairtail_log::Millis;
use fairtail_machine::NodeId;
use fairtail_tier::LogView;

/// A log that this node leads, or that has no leader and would elect this node first.
pub struct LogStats<'a, M> {
    pub machine: &'a mut M,
    pub view: &'a LogView,
    pub now: Millis,
    pub is_leader: bool,
    /// For a leader: the nodes whose replicas lag, and how many entries each lacks, if known.
    pub behind: Vec<(NodeId, Option<u64>)>,
}

/// Is shown a driver's logs over several turns, on the driver's thread.
pub trait StatsVisitor<M>: Send {
    fn visit(&mut self, log: LogStats<'_, M>);
    /// The arguments are as in [`DriverStats`].
    fn finish(self: Box<Self>, led: u64, commits: Histogram);
}

pub struct DriverStats<T> {
    pub logs: Vec<T>,
    /// How many logs this node leads.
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
