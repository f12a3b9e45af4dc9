//! What the groups of one driver share.

use std::sync::Arc;

use fairtail_histogram::Histogram;
use fairtail_log::{LogId, Millis};
use fairtail_machine::CatalogueView;
use fairtail_tier::ArchiveRound;

use crate::config::DriverLimits;
use crate::election_permits::ElectionPermits;
use crate::job::Job;
use crate::output::Output;
use crate::peers::Peers;

pub(crate) struct Context {
    pub now: Millis,
    pub rng: fastrand::Rng,
    pub peers: Arc<Peers>,
    pub limits: DriverLimits,
    pub is_disk_low: bool,
    pub catalogue: Box<dyn CatalogueView>,
    pub elections: ElectionPermits,
    /// The sum over all groups, as of each one's last turn.
    pub memory: MemoryUse,
    /// From a leader's proposal to its commit.
    pub commits: Histogram,
    pub outputs: Vec<Output>,
    /// How many jobs the current group has started. The driver takes this after each call to it.
    pub jobs_started: usize,
}

/// Bytes of records that are held in memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct MemoryUse {
    /// Waiting for the disk.
    pub unwritten: u64,
    /// Kept for followers.
    pub cached: u64,
}

impl MemoryUse {
    /// Updates a sum in which one part has changed.
    pub(crate) fn replace_part(&mut self, old: Self, new: Self) {
        self.unwritten = self.unwritten - old.unwritten + new.unwritten;
        self.cached = self.cached - old.cached + new.cached;
    }
}

impl Context {
    pub(crate) fn new(seed: u64, limits: DriverLimits, catalogue: Box<dyn CatalogueView>) -> Self {
        Self {
            now: 0,
            rng: fastrand::Rng::with_seed(seed),
            peers: Arc::default(),
            limits,
            is_disk_low: false,
            catalogue,
            elections: ElectionPermits::new(limits.concurrent_elections),
            memory: MemoryUse::default(),
            commits: Histogram::default(),
            outputs: Vec::new(),
            jobs_started: 0,
        }
    }

    pub(crate) fn start_job(&mut self, log: LogId, job: Job) {
        self.jobs_started += 1;
        self.outputs.push(Output::Run(log, job));
    }

    pub(crate) fn start_archiving(&mut self, round: ArchiveRound) {
        self.jobs_started += 1;
        self.outputs.push(Output::Archive(Box::new(round)));
    }

    pub(crate) fn drop_later(&mut self, value: impl Send + 'static) {
        self.outputs.push(Output::Drop(Box::new(value)));
    }
}
