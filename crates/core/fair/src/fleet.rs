//! Infers the consumers of a queue from their receives, and keeps some free of noisy tenants.
//!
//! A worker is a receive with a message still in flight, or a poll that waits. That holds for
//! batches too. A poller that feeds a pool shows only one poll however many slots are free, so
//! holding it could starve the pool. Two rules prevent that: no more is kept free than polls have
//! been seen waiting at once, and a poll that shows the fleet to be larger than was thought is
//! never held.
//!
//! A worker may also drop a job and poll again, which leaves a receive in flight that nobody works
//! on. So one stops counting when it has taken twice as long as any that was finished of late.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::meter::{Peak, WINDOW};
use crate::{Micros, micros};

/// Headroom takes this part of a fleet at most.
const MAX_PART: u64 = 8;
/// A receive counts for at least this long.
const MIN_JOB_TIMEOUT: Micros = 3_000_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Headroom {
    /// As many workers as quiet tenants need.
    #[default]
    Auto,
    Off,
    Workers(u32),
}

#[derive(Default)]
pub struct Fleet {
    /// By their rising numbers: how many messages of each receive are in flight, and since when.
    unfinished: BTreeMap<u32, (u32, Micros)>,
    /// The longest that a consumer has lately taken to finish a message, and when that was.
    longest: (Micros, Micros),
    size: Peak,
    polls: Peak,
    is_growing: bool,
}

impl Fleet {
    pub fn size(&self) -> u64 {
        self.size.get()
    }

    pub fn polls_waiting(&mut self, polls: u64, now: Duration) {
        let (now, time_limit) = (micros(now), MIN_JOB_TIMEOUT.max(2 * self.longest.0));
        while self.unfinished.first_entry().is_some_and(|first| first.get().1 + time_limit < now) {
            self.unfinished.pop_first();
        }
        let has_grown = self.size.set(self.unfinished.len() as u64 + polls, now);
        self.is_growing = polls > 0 && (self.is_growing || has_grown);
        self.polls.set(polls, now);
    }

    /// A message has gone out with this receive.
    pub fn start(&mut self, receive: u32, now: Duration) {
        self.unfinished.entry(receive).or_insert((0, micros(now))).0 += 1;
        self.is_growing = false;
    }

    /// `took` is None if the message's time ran out.
    pub fn finish(&mut self, receive: u32, took: Option<Duration>, now: Duration) {
        let ((longest, seen_at), now) = (self.longest, micros(now));
        match took.map(micros) {
            Some(took) if took >= longest => self.longest = (took, now),
            Some(took) if seen_at + 4 * longest < now => {
                self.longest = (took.max(longest / 2), now)
            }
            _ => {}
        }
        let Some((left, _)) = self.unfinished.get_mut(&receive) else { return };
        *left -= 1;
        if *left == 0 {
            self.unfinished.remove(&receive);
        }
    }

    /// Whether the next poll is kept for quiet tenants, who need so many workers.
    pub fn is_reserved(&self, headroom: Headroom, quiet_workers: u64) -> bool {
        let wanted = match headroom {
            Headroom::Off => 0,
            Headroom::Auto => quiet_workers.min(self.size() / MAX_PART),
            Headroom::Workers(workers) => u64::from(workers).min(self.size().saturating_sub(1)),
        };
        let free = self.size().saturating_sub(self.unfinished.len() as u64).max(1);
        !self.is_growing && free <= wanted.min(self.polls.get())
    }

    /// When the recent past next changes by time alone.
    pub fn next_review(now: Duration) -> Duration {
        Duration::from_micros((micros(now) / WINDOW + 1) * WINDOW)
    }
}
