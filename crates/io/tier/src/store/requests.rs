//! Counts the requests to the store, by what they did and how they ended.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::Error;

pub struct RequestCount {
    pub action: &'static str,
    pub outcome: &'static str,
    pub count: u64,
}

pub(crate) struct Requests(Mutex<BTreeMap<(&'static str, &'static str), u64>>);

impl Default for Requests {
    /// Starts every counter at zero, or Prometheus's `rate` would miss its first increment.
    fn default() -> Self {
        let actions = ["read", "write", "list", "delete"].into_iter();
        let keys = actions.flat_map(|action| [(action, "ok"), (action, "error")]);
        Self(Mutex::new(keys.chain([("read", "absent")]).map(|key| (key, 0)).collect()))
    }
}

impl Requests {
    pub(crate) fn count<T>(&self, action: &'static str, result: &Result<T, Error>) {
        let outcome = match result {
            Ok(_) => "ok",
            Err(Error::Absent(_)) => "absent",
            Err(_) => "error",
        };
        *self.0.lock().entry((action, outcome)).or_default() += 1;
    }

    pub(crate) fn all(&self) -> Vec<RequestCount> {
        let counts = self.0.lock();
        let each = |(&(action, outcome), &count)| RequestCount { action, outcome, count };
        counts.iter().map(each).collect()
    }
}
