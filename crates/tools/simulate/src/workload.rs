//! What a run plays: jobs, and the fleet that does them.

use fairtail_queue::Millis;

use crate::{Consumers, Tags};

pub(crate) const MAX_POLL: Millis = 20_000;

/// The command line's options, which override a scenario's keys.
#[derive(Default)]
pub struct Options {
    pub workers: Option<u32>,
    pub consumer: Option<Consumers>,
    pub deadline: Option<Millis>,
    pub tolerance: Option<Millis>,
    pub seed: Option<u64>,
    pub tags: Vec<(String, String)>,
    /// A trace's noisy tenants, in place of those that its data shows.
    pub noisy: Vec<String>,
    /// The headings of a trace's time, tenant and duration, where they are not those words.
    pub columns: [Option<String>; 3],
}

#[derive(Debug, PartialEq)]
pub struct Workload {
    pub(crate) name: String,
    pub(crate) about: String,
    pub(crate) workers: u32,
    pub(crate) consumer: Consumers,
    pub(crate) deadline: Millis,
    /// A longer wait harms a tenant.
    pub(crate) tolerance: Millis,
    pub(crate) visibility: Millis,
    /// A message becomes a dead letter after this many receives.
    pub(crate) attempts: u32,
    /// The fleet's use is measured up to here. The run goes on until no job is left.
    pub(crate) duration: Millis,
    /// Jobs sent before this, and work done, are not measured.
    pub(crate) warm_up: Millis,
    /// How long a poll waits.
    pub(crate) long_poll: Millis,
    pub(crate) tags: Tags,
    pub(crate) tenants: Vec<Tenant>,
    /// How noisy tenants were told from quiet ones, as a sentence.
    pub(crate) quiet_means: String,
    /// In the order in which they are sent.
    pub(crate) jobs: Vec<Job>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Tenant {
    pub name: String,
    pub is_noisy: bool,
    /// A worker hides a failed job's message for this long. Otherwise it leaves it to time out.
    pub retry_after: Option<Millis>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Job {
    pub sent: Millis,
    pub tenant: usize,
    pub takes: Millis,
    /// Whether the job fails, which it then does on every attempt.
    pub fails: bool,
}

pub(crate) fn default_tolerance(deadline: Millis) -> Millis {
    deadline.div_ceil(10)
}
