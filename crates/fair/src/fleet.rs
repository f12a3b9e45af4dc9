//! Infers the consumers of a queue from their receives, and keeps some free of noisy tenants.
//!
//! A worker is a receive with a message still in flight, or a poll that waits. That holds for
//! batches too. A poller that feeds a pool shows only one poll however many slots are free, so
//! holding it could starve the pool. Two rules prevent that: no more is kept free than polls have
//! been seen waiting at once, and a poll that shows the fleet to be larger than was thought is
//! never held.

use std::time::Duration;

use foldhash::HashMap;

use crate::meter::{Peak, WINDOW};
use crate::{micros, trim};

/// Headroom takes this part of a fleet at most.
const LARGEST_PART: u64 = 8;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Headroom {
    /// As many workers as quiet tenants keep busy.
    #[default]
    Auto,
    Off,
    Workers(u32),
}

#[derive(Default)]
pub struct Fleet {
    /// How many messages of each receive are in flight.
    unfinished: HashMap<u32, u32>,
    size: Peak,
    polls: Peak,
    is_growing: bool,
}

impl Fleet {
    pub fn size(&self) -> u64 {
        self.size.get()
    }

    pub fn polls_waiting(&mut self, polls: u64, now: Duration) {
        let has_grown = self.size.set(self.unfinished.len() as u64 + polls, micros(now));
        self.is_growing = polls > 0 && (self.is_growing || has_grown);
        self.polls.set(polls, micros(now));
    }

    /// A message has gone out with this receive.
    pub fn start(&mut self, receive: u32) {
        *self.unfinished.entry(receive).or_default() += 1;
        self.is_growing = false;
    }

    /// A receive that it does not know is ignored.
    pub fn finish(&mut self, receive: u32) {
        let Some(left) = self.unfinished.get_mut(&receive) else { return };
        *left -= 1;
        if *left == 0 {
            self.unfinished.remove(&receive);
            trim(&mut self.unfinished);
        }
    }

    /// Whether the next poll is kept for quiet tenants, who keep so many workers busy.
    pub fn is_reserved(&self, headroom: Headroom, quiet_workers: u64) -> bool {
        let wanted = match headroom {
            Headroom::Off => 0,
            Headroom::Auto => quiet_workers.min(self.size() / LARGEST_PART),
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
