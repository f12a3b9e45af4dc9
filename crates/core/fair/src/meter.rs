//! Sliding-window meters, which cover the current window of five seconds and the one before.
//! All windows start at the same times, so one meter can be subtracted from another exactly.

use crate::units::Micros;

pub(crate) const WINDOW: Micros = 5_000_000;

/// Counts running jobs, and the worker time that they have recently used.
#[derive(Clone, Copy, Default)]
pub(crate) struct Meter {
    pub running: u64,
    pub at: Micros,
    current: Micros,
    previous: Micros,
}

impl Meter {
    pub(crate) fn advance(&mut self, now: Micros) {
        let start = now - now % WINDOW;
        if self.at < start {
            let before = if start - self.at <= WINDOW { self.current } else { 0 };
            self.previous = before + self.running * (start - self.at).min(WINDOW);
            (self.current, self.at) = (0, start);
        }
        self.current += self.running * (now - self.at);
        self.at = now;
    }

    pub(crate) fn start(&mut self, cost: Micros) {
        self.running += 1;
        self.current += cost;
    }

    pub(crate) fn add_time(&mut self, time: Micros) {
        self.current += time;
    }

    pub(crate) fn recent(&self) -> Micros {
        self.previous + self.current
    }

    /// How many workers the recent work needs at 75% utilisation. Near 100%, jobs would queue for
    /// those workers.
    pub(crate) fn workers(&self) -> u64 {
        (4 * self.recent()).div_ceil(3 * (WINDOW + self.at % WINDOW))
    }

    /// Both meters must have been advanced to the same time.
    pub(crate) fn add(&mut self, part: &Self) {
        self.running += part.running;
        self.current += part.current;
        self.previous += part.previous;
    }

    pub(crate) fn remove(&mut self, part: &Self) {
        self.running -= part.running;
        self.current -= part.current;
        self.previous -= part.previous;
    }
}

/// The highest that a level has recently been.
#[derive(Default)]
pub(crate) struct RecentPeak {
    window: u64,
    level: u64,
    current: u64,
    previous: u64,
}

impl RecentPeak {
    pub(crate) fn get(&self) -> u64 {
        self.current.max(self.previous)
    }

    pub(crate) fn set(&mut self, level: u64, now: Micros) {
        let window = now / WINDOW;
        if window > self.window {
            self.previous = if window == self.window + 1 { self.current } else { self.level };
            (self.current, self.window) = (self.level, window);
        }
        (self.level, self.current) = (level, self.current.max(level));
    }
}

/// The longest of some recent times. It halves each time that it has stood for four times itself.
#[derive(Default)]
pub(crate) struct RecentMax {
    time: Micros,
    set_at: Micros,
}

impl RecentMax {
    pub(crate) fn get(&self) -> Micros {
        self.time
    }

    pub(crate) fn record(&mut self, time: Micros, now: Micros) {
        if time >= self.time || self.set_at + 4 * self.time < now {
            (self.time, self.set_at) = (time.max(self.time / 2), now);
        }
    }
}

pub(crate) fn moving_average(mean: Option<Micros>, sample: Micros) -> Micros {
    mean.map_or(sample, |mean| (7 * mean + sample) / 8)
}
