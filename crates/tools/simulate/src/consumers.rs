//! The shapes of consumer that a fleet can have, and one simulated process of each.

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;

use fairtail_queue::Lease;

/// The most that one receive returns.
pub(crate) const BATCH: usize = 10;
/// Celery's default `worker_prefetch_multiplier`.
const PREFETCH_PER_WORKER: usize = 4;
const MAX_SHAPES: usize = 64;

/// How workers get their messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Consumer {
    /// Each worker receives one message at a time.
    #[default]
    Single,
    /// Each worker receives up to ten, and does them one after another.
    Batch,
    /// One poller asks for as many as there are free workers, up to ten.
    Pool,
    /// One poller keeps four messages for each worker, which deletes a message after its job.
    Prefetch,
    /// The same, but a message is deleted as its job starts.
    DeleteFirst,
    /// Ten workers share a receive, and poll again when all its jobs are done.
    ParallelBatch,
    /// Ten workers wait until they have ten messages, and delete those together.
    FullBatch,
}

/// The shapes that share a fleet's workers equally. One can be named more than once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Consumers(pub Vec<Consumer>);

impl Consumer {
    pub const ALL: [Self; 7] = [
        Self::Single,
        Self::Batch,
        Self::Pool,
        Self::Prefetch,
        Self::DeleteFirst,
        Self::ParallelBatch,
        Self::FullBatch,
    ];

    /// Its name in a file or a flag, and a description for a table.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Single => ("single", "one message each"),
            Self::Batch => ("batch", "batches of ten"),
            Self::Pool => ("pool", "one poller"),
            Self::Prefetch => ("prefetch", "one poller that prefetches"),
            Self::DeleteFirst => ("delete-first", "one poller that prefetches, and deletes first"),
            Self::ParallelBatch => ("parallel-batch", "batches of ten at once"),
            Self::FullBatch => ("full-batch", "only full batches of ten"),
        }
    }

    fn max_workers(self) -> usize {
        match self {
            Self::Single | Self::Batch => 1,
            Self::ParallelBatch | Self::FullBatch => BATCH,
            Self::Pool | Self::Prefetch | Self::DeleteFirst => usize::MAX,
        }
    }
}

impl Consumers {
    pub(crate) fn description(&self) -> String {
        match self.0[..] {
            [only] => only.words().1.into(),
            _ => self.to_string(),
        }
    }

    /// How many jobs can be ahead of a message inside a consumer, for each of its workers.
    pub(crate) fn max_ahead(&self) -> u64 {
        let ahead = |shape: &Consumer| match shape {
            Consumer::Single | Consumer::Pool | Consumer::ParallelBatch => 0,
            _ => BATCH as u64 - 1,
        };
        self.0.iter().map(ahead).max().unwrap_or(0)
    }

    pub(crate) fn processes(&self, workers: usize) -> Vec<Process> {
        let mut processes = Vec::new();
        for (index, &shape) in self.0.iter().enumerate() {
            let mut left = (workers + self.0.len() - 1 - index) / self.0.len();
            while left > 0 {
                let workers = left.min(shape.max_workers());
                processes.push(Process { shape, workers, ..Process::default() });
                left -= workers;
            }
        }
        processes
    }
}

impl Default for Consumers {
    fn default() -> Self {
        Consumer::default().into()
    }
}

impl From<Consumer> for Consumers {
    fn from(shape: Consumer) -> Self {
        Self(vec![shape])
    }
}

impl FromStr for Consumers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let find = |name: &str| {
            Consumer::ALL
                .into_iter()
                .find(|shape| shape.words().0.eq_ignore_ascii_case(name.trim()))
        };
        let shapes: Option<Vec<_>> = text.split(',').map(find).collect();
        shapes.filter(|shapes| shapes.len() <= MAX_SHAPES).map(Self).ok_or_else(|| {
            let names = Consumer::ALL.map(|shape| shape.words().0).join(", ");
            format!("give one of {names}; or up to {MAX_SHAPES}, with commas between them")
        })
    }
}

impl fmt::Display for Consumers {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.iter().map(|shape| shape.words().0).collect::<Vec<_>>().join(","))
    }
}

impl serde::Serialize for Consumers {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What the queue sees as one consumer.
#[derive(Default)]
pub(crate) struct Process {
    pub shape: Consumer,
    workers: usize,
    pub busy: usize,
    /// Received, and not started.
    pub buffer: VecDeque<Lease>,
    /// Done, and waiting for the rest of their batch.
    pub done: Vec<Lease>,
    pub is_polling: bool,
}

impl Process {
    /// How many messages its next poll asks for. Zero if it does not poll now.
    pub(crate) fn wanted(&self) -> usize {
        let (held, buffered) = (self.busy + self.buffer.len(), self.buffer.len());
        let wanted = match self.shape {
            _ if self.is_polling => 0,
            Consumer::Single | Consumer::Batch | Consumer::ParallelBatch if held > 0 => 0,
            Consumer::Single | Consumer::ParallelBatch => self.workers,
            Consumer::Batch => BATCH,
            Consumer::Pool => self.workers - held,
            Consumer::Prefetch => PREFETCH_PER_WORKER * self.workers - held,
            Consumer::DeleteFirst => PREFETCH_PER_WORKER * self.workers - buffered,
            Consumer::FullBatch if self.busy > 0 => 0,
            Consumer::FullBatch => self.workers - buffered,
        };
        wanted.min(BATCH)
    }

    /// The messages that it starts now. With `is_last_batch`, no more will come for now.
    pub(crate) fn start(&mut self, is_last_batch: bool) -> Vec<Lease> {
        let awaits_batch = self.shape == Consumer::FullBatch
            && (self.busy > 0 || self.buffer.len() < self.workers && !is_last_batch);
        let count = if awaits_batch { 0 } else { self.buffer.len().min(self.workers - self.busy) };
        self.busy += count;
        self.buffer.drain(..count).collect()
    }
}
