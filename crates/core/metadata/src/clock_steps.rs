//! Turns the cluster's monotonic time into the timestamps that clients see, and back.
//!
//! Records hold monotonic time. Each step of the members' system clocks is noted here, so new
//! timestamps follow a corrected clock, old ones stay as they were, and no message's age changes.

use fairtail_log::Millis;

pub use crate::proto::{ClockStep, ClockSteps};

const MAX_STEPS: usize = 1024;

impl ClockSteps {
    /// A smaller difference is no step, since nodes measure it at different moments.
    pub const TOLERANCE: Millis = 1000;

    /// The current offset.
    pub fn offset(&self) -> i64 {
        self.offset_before(self.steps.len())
    }

    /// The monotonic time of the last step, or zero.
    pub fn last_at(&self) -> Millis {
        self.steps.last().map_or(0, |last| last.at)
    }

    fn offset_before(&self, n: usize) -> i64 {
        n.checked_sub(1).map_or(0, |n| self.steps[n].offset)
    }

    /// Returns false if the step changes nothing, as when two nodes report the same step.
    pub(crate) fn push(&mut self, step: ClockStep) -> bool {
        if step.offset.abs_diff(self.offset()) <= Self::TOLERANCE {
            return false;
        }
        if self.steps.len() == MAX_STEPS {
            let size = |&n: &usize| self.steps[n].offset.abs_diff(self.offset_before(n));
            let smallest = (0..MAX_STEPS).min_by_key(size).expect("there are steps");
            self.steps.remove(smallest);
        }
        self.steps.push(ClockStep { at: step.at.max(self.last_at()), ..step });
        true
    }

    pub fn timestamp(&self, time: Millis) -> Millis {
        let later = self.steps.partition_point(|step| step.at <= time);
        time.saturating_add_signed(self.offset_before(later))
    }

    /// The monotonic time at which the clocks last showed `timestamp`, stepped over it, or will show it.
    pub fn time_of(&self, timestamp: Millis, now: Millis) -> Millis {
        let period = |n: usize| {
            let start = n.checked_sub(1).map_or(0, |n| self.steps[n].at);
            let end = self.steps.get(n).map_or(now.saturating_add(1), |next| next.at);
            (start..end, timestamp.saturating_sub_signed(self.offset_before(n)))
        };
        let periods = || (0..=self.steps.len()).map(period);
        let (period, time) = (periods().rfind(|(period, time)| period.contains(time)))
            .or_else(|| periods().rfind(|(period, time)| period.start <= *time))
            .expect("the first period starts at zero");
        if period.end > now { time } else { time.min(period.end) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(all: &[(Millis, i64)]) -> ClockSteps {
        let mut steps = ClockSteps::default();
        all.iter().for_each(|&(at, offset)| _ = steps.push(ClockStep { at, offset }));
        steps
    }

    #[test]
    fn a_step_changes_only_later_timestamps() {
        let steps = steps(&[(10_000, 50_000), (10_001, 50_900), (20_000, -5000)]);
        let times = [9999, 10_000, 19_999, 20_000];
        assert_eq!(times.map(|time| steps.timestamp(time)), [9999, 60_000, 69_999, 15_000]);
    }

    #[test]
    fn a_seek_passes_over_a_period_in_which_the_clock_was_ahead() {
        let steps = steps(&[(10_000, 900_000), (11_000, 0)]);
        let seek = |timestamp| steps.time_of(timestamp, 30_000);
        assert_eq!([5000, 10_500, 20_000].map(seek), [5000, 10_000, 20_000]);
        assert_eq!(seek(910_500), 10_500);
        assert_eq!([30_500, 2_000_000].map(seek), [30_500, 2_000_000]);
    }

    #[test]
    fn past_the_limit_the_smallest_step_is_forgotten() {
        let small = (1..2000).map(|n| (10_000 + n, 900_000 + 2000 * n as i64));
        let steps = steps(&[(10_000, 900_000)].into_iter().chain(small).collect::<Vec<_>>());
        assert_eq!(steps.steps.len(), MAX_STEPS);
        assert_eq!((steps.timestamp(10_000), steps.offset()), (910_000, 900_000 + 2000 * 1999));
    }
}
