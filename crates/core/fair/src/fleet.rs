//! Infers the workers of a queue from their receives, and keeps some free of noisy tenants.
//!
//! A worker is a receive with a message still in flight, or a poll that waits. That holds for
//! batches too. A poller that feeds a pool shows only one poll however many slots are free, so
//! holding that poll could starve the pool. Two rules prevent this: no more workers are kept free
//! than polls have been seen waiting at once, and a poll that shows the fleet to be larger than was
//! thought is never held.
//!
//! A worker may also drop a job and poll again, which leaves a receive in flight that nobody works
//! on. So a receive stops counting as a worker after twice the longest recent job.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::meter::{RecentPeak, WINDOW};
use crate::units::{Micros, micros};

/// Automatic headroom is at most one worker in this many.
const WORKERS_PER_RESERVED: u64 = 8;
/// A receive counts as a worker for at least this long.
const MIN_JOB_TIMEOUT: Micros = 3_000_000;
/// Bounds the time of one call. Later calls forget the rest.
const MAX_TIMEOUTS_PER_CALL: usize = 4096;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Headroom {
    /// As many workers as the quiet tenants need.
    #[default]
    Auto,
    Off,
    Workers(u32),
}

struct BusyWorker {
    messages: u32,
    since: Micros,
}

#[derive(Default)]
pub struct Fleet {
    /// By the number of the worker's receive, so the oldest comes first.
    busy: BTreeMap<u32, BusyWorker>,
    /// The longest recent job, and when it ended.
    longest_job: Micros,
    longest_job_at: Micros,
    size: RecentPeak,
    polls: RecentPeak,
    is_growing: bool,
}

impl Fleet {
    pub fn size(&self) -> u64 {
        self.size.get()
    }

    pub fn polls_waiting(&mut self, polls: u64, now: Duration) {
        let now = micros(now);
        let job_timeout = MIN_JOB_TIMEOUT.max(2 * self.longest_job);
        for _ in 0..MAX_TIMEOUTS_PER_CALL {
            match self.busy.first_entry() {
                Some(oldest) if oldest.get().since + job_timeout < now => oldest.remove(),
                _ => break,
            };
        }
        let has_grown = self.size.set(self.busy.len() as u64 + polls, now);
        self.is_growing = polls > 0 && (self.is_growing || has_grown);
        self.polls.set(polls, now);
    }

    /// A message has been delivered by the receive with this number.
    pub fn start(&mut self, receive: u32, now: Duration) {
        let idle = BusyWorker { messages: 0, since: micros(now) };
        self.busy.entry(receive).or_insert(idle).messages += 1;
        self.is_growing = false;
    }

    /// `took` is None if the message's visibility timeout ran out.
    pub fn finish(&mut self, receive: u32, took: Option<Duration>, now: Duration) {
        let now = micros(now);
        let is_record_old = self.longest_job_at + 4 * self.longest_job < now;
        if let Some(took) = took.map(micros)
            && (took >= self.longest_job || is_record_old)
        {
            self.longest_job = took.max(self.longest_job / 2);
            self.longest_job_at = now;
        }
        let Some(worker) = self.busy.get_mut(&receive) else { return };
        worker.messages -= 1;
        if worker.messages == 0 {
            self.busy.remove(&receive);
        }
    }

    /// Every message in flight is gone. Returns what was known of them, for the caller to drop.
    pub fn finish_all(&mut self) -> impl Send + use<> {
        std::mem::take(&mut self.busy)
    }

    /// Whether the next poll is reserved for the quiet tenants, who need so many workers.
    pub fn is_reserved(&self, headroom: Headroom, quiet_workers: u64) -> bool {
        let wanted = match headroom {
            Headroom::Off => 0,
            Headroom::Auto => quiet_workers.min(self.size() / WORKERS_PER_RESERVED),
            Headroom::Workers(workers) => u64::from(workers).min(self.size().saturating_sub(1)),
        };
        let free = self.size().saturating_sub(self.busy.len() as u64).max(1);
        !self.is_growing && free <= wanted.min(self.polls.get())
    }

    /// When time alone can next change the answer of [`Self::is_reserved`].
    pub fn next_window(now: Duration) -> Duration {
        Duration::from_micros((micros(now) / WINDOW + 1) * WINDOW)
    }
}
