use std::time::{Duration, Instant, SystemTime};

use fairtail_log::Millis;

/// The wall clock as it stood at the start, plus the time that has passed since. Setting the
/// system's clock therefore expires nothing on a running node.
#[derive(Debug, Clone, Copy)]
pub struct Clock {
    started: Instant,
    since_1970: Duration,
}

impl Clock {
    pub fn start() -> Self {
        #[expect(clippy::disallowed_methods, reason = "the one place that reads the wall clock")]
        let since_1970 = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
        Self { started: Instant::now(), since_1970: since_1970.unwrap_or_default() }
    }

    /// This clock, set ahead or back.
    pub(crate) fn shifted(self, millis: i64) -> Self {
        let since_1970 = (self.since_1970.as_millis() as u64).saturating_add_signed(millis);
        Self { since_1970: Duration::from_millis(since_1970), ..self }
    }

    pub fn now(&self) -> Millis {
        (self.since_1970 + self.started.elapsed()).as_millis() as Millis
    }
}
