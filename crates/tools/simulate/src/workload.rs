//! What a run plays: jobs, and the fleet that does them.

use std::str::FromStr;

use fairtail_queue::Millis;

use crate::Tags;

/// The most that one receive returns.
pub(crate) const BATCH: usize = 10;
pub(crate) const MAX_POLL: Millis = 20_000;

/// How workers get their messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Consumer {
    /// Each worker receives one message at a time.
    #[default]
    Single,
    /// Each worker receives up to ten, and does them one after another.
    Batch,
    /// One poller asks for as many as there are free workers, up to ten.
    Pool,
}

impl FromStr for Consumer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "single" => Ok(Self::Single),
            "batch" => Ok(Self::Batch),
            "pool" => Ok(Self::Pool),
            _ => Err("give single, batch or pool".into()),
        }
    }
}

/// The command line's options, which override a scenario's keys.
#[derive(Default)]
pub struct Options {
    pub workers: Option<u32>,
    pub consumer: Option<Consumer>,
    pub deadline: Option<Millis>,
    pub tolerance: Option<Millis>,
    pub seed: Option<u64>,
    pub tags: Vec<(String, String)>,
    /// A trace's noisy tenants, in place of those that its data shows.
    pub noisy: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Workload {
    pub(crate) name: String,
    pub(crate) about: String,
    pub(crate) workers: u32,
    pub(crate) consumer: Consumer,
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
