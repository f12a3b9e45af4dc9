//! What one tenant has used, and has been charged in advance.

use crate::meter::Meter;
use crate::{Line, Micros, Weight};

/// Worker time over weight, in nanoseconds at a weight of one.
pub(crate) type Virtual = u128;

/// Added to every job, so that instant ones are not free.
pub(crate) const OVERHEAD: Micros = 100;

pub(crate) fn per_weight(time: Micros, thousandths: u64) -> Virtual {
    u128::from(time) * 1_000_000 / u128::from(thousandths)
}

pub(crate) struct Tenant {
    pub weight: Weight,
    /// Up to the meter's time. It never falls, so no refund can become a credit.
    pub used: Virtual,
    /// What is left of the advances for its running jobs.
    pub prepaid: Micros,
    pub meter: Meter,
    /// A moving mean of its finished jobs.
    pub typical: Option<Micros>,
    /// When a job last ended, or one started with none running.
    pub progress_at: Micros,
    pub backlog_since: Option<Micros>,
    /// As it was last judged.
    pub is_noisy: bool,
    /// While it is in a line: which, what it had been charged, and its arrival.
    pub line: Option<Line>,
    pub charged_then: Virtual,
    pub arrival: u64,
    pub left_line_at: Micros,
}

impl Tenant {
    pub(crate) fn new(weight: Weight, used: Virtual, now: Micros) -> Self {
        Self {
            weight,
            used,
            prepaid: 0,
            meter: Meter::default(),
            typical: None,
            progress_at: now,
            backlog_since: None,
            is_noisy: false,
            line: None,
            charged_then: 0,
            arrival: 0,
            left_line_at: now,
        }
    }

    pub(crate) fn virtual_time(&self, time: Micros) -> Virtual {
        per_weight(time, self.weight.thousandths())
    }

    pub(crate) fn settle(&mut self, now: Micros) {
        let consumed = self.meter.running.saturating_mul(now - self.meter.at);
        self.meter.advance(now);
        self.used += self.virtual_time(consumed);
        self.prepaid = self.prepaid.saturating_sub(consumed);
    }

    pub(crate) fn charged(&self) -> Virtual {
        self.used + self.virtual_time(self.prepaid)
    }

    pub(crate) fn start(&mut self, guess: Micros, now: Micros) {
        if self.meter.running == 0 {
            self.progress_at = now;
        }
        // Until one of its jobs ends, each costs more than the last: they may take any time,
        // and a worker cannot be taken back.
        let expected = self.typical.unwrap_or(guess.saturating_mul(self.meter.running + 1));
        // Jobs that run long raise the expectation before any of them ends.
        self.prepaid = self.prepaid.saturating_add(expected.max(now - self.progress_at));
        self.used += self.virtual_time(OVERHEAD);
        self.meter.start(OVERHEAD);
    }
}
