//! Measures the time that passes while a node is not running.

use fairtail_log::Millis;
use fairtail_log::envelope::Stored;

use crate::platform::Platform;
pub(crate) use crate::proto::ClockCheckpoint;

/// While a machine is off only its system's clock counts, and a step of that looks just like time
/// that has passed. So this much is believed, which covers a reboot and the longest delay that SQS allows.
const MAX_UNMEASURED_DOWNTIME: Millis = 15 * 60 * 1000;

impl Stored for ClockCheckpoint {
    const MAGIC: [u8; 4] = *b"FTCK";
}

impl ClockCheckpoint {
    /// Notes that the cluster's clock shows `time` now.
    pub(crate) fn now(platform: &dyn Platform, time: Millis) -> Self {
        Self { time, boot: platform.boot_id(), uptime: platform.uptime() }
    }

    /// A time that the clock has shown, on any machine.
    pub(crate) fn at_least(time: Millis) -> Self {
        Self { time, ..Self::default() }
    }

    /// What the clock should show now. `by_system` is that, if the system's clock has not stepped.
    pub(crate) fn resume(&self, platform: &dyn Platform, by_system: Millis) -> Millis {
        let is_same_boot = self.boot == platform.boot_id();
        match platform.uptime().checked_sub(self.uptime).filter(|_| is_same_boot) {
            Some(passed) => self.time.saturating_add(passed),
            None => by_system.clamp(self.time, self.time.saturating_add(MAX_UNMEASURED_DOWNTIME)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::OsPlatform;

    #[test]
    fn downtime_that_only_the_systems_clock_shows_is_believed_up_to_a_limit() {
        let (checkpoint, day) = (ClockCheckpoint::at_least(900_000_000), 86_400_000);
        let passed = |by_system| checkpoint.resume(&OsPlatform, by_system) - 900_000_000;
        assert_eq!(passed(900_060_000), 60_000);
        assert_eq!(passed(900_000_000 + 8 * day), MAX_UNMEASURED_DOWNTIME);
        assert_eq!(passed(900_000_000 - 8 * day), 0);
    }
}
