use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash};

use fairtail_log::Millis;
use fairtail_tier::{Fault, Operation};
use object_store::memory::InMemory;
use object_store::path::Path;
use tokio::sync::oneshot;

/// How the store treats requests, and what it has seen.
pub(crate) struct StoreFaults {
    pub percent_failing: u8,
    /// These take a while, and some of them take effect only after they have failed.
    pub percent_slow: u8,
    /// The percentage of rounds in the middle of which the node dies.
    pub percent_crashing: u8,
    pub requests_before_death: Option<usize>,
    /// After this many, one request waits until the faults end.
    pub requests_before_stall: Option<usize>,
    pub stalled: Option<(Operation, Path)>,
    /// No key that contains this can be put.
    pub forbidden: Option<String>,
    /// The requests are a checker's, and none is harmed.
    pub is_watched: bool,
    pub requests: BTreeMap<Operation, u64>,
    pub trace: DefaultHasher,
    /// If set, gets a copy of the store from before each change.
    pub copies: Option<Vec<InMemory>>,
    rng: fastrand::Rng,
    now: Millis,
    held: Vec<(Millis, oneshot::Sender<()>)>,
}

impl StoreFaults {
    pub(crate) fn new(rng: fastrand::Rng) -> Self {
        Self {
            percent_failing: 0,
            percent_slow: 0,
            percent_crashing: 0,
            requests_before_death: None,
            requests_before_stall: None,
            stalled: None,
            forbidden: None,
            is_watched: false,
            requests: BTreeMap::new(),
            trace: DefaultHasher::default(),
            copies: None,
            rng,
            now: 0,
            held: Vec::new(),
        }
    }

    pub(crate) fn clear(&mut self) {
        (self.percent_failing, self.percent_slow, self.percent_crashing) = (0, 0, 0);
        (self.requests_before_stall, self.forbidden) = (None, None);
        self.held.iter_mut().for_each(|(until, _)| *until = 0);
    }

    /// Returns whether any request may now go on.
    pub(crate) fn release_until(&mut self, now: Millis) -> bool {
        self.now = now;
        self.held.extract_if(.., |(until, _)| *until <= now).count() > 0
    }

    fn hold(&mut self, time: Millis) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        self.held.push((self.now.saturating_add(time), sender));
        receiver
    }

    pub(crate) fn judge(
        &mut self,
        operation: Operation,
        key: &Path,
        objects: &InMemory,
    ) -> Option<Fault> {
        if self.is_watched {
            return None;
        }
        *self.requests.entry(operation).or_default() += 1;
        (self.now, operation, key).hash(&mut self.trace);
        if let (Some(copies), Operation::Put | Operation::Delete) = (&mut self.copies, operation) {
            copies.push(objects.fork());
        }
        if let Some(left) = self.requests_before_stall.filter(|_| operation != Operation::List) {
            self.requests_before_stall = left.checked_sub(1);
            if left == 0 {
                self.stalled = Some((operation, key.clone()));
                return Some(Fault::Stall(self.hold(Millis::MAX)));
            }
        }
        let is_forbidden = self.forbidden.as_ref().is_some_and(|part| key.as_ref().contains(part));
        if is_forbidden && operation == Operation::Put {
            return Some(Fault::Refuse);
        }
        match &mut self.requests_before_death {
            Some(0) => return Some(Fault::Refuse),
            Some(left) => *left -= 1,
            None if self.rng.u8(..100) < self.percent_slow => {
                let longest = if self.rng.u8(..4) == 0 { 8000 } else { 200 };
                let (time, is_late) = (self.rng.u64(..longest), self.rng.u8(..3) == 0);
                let fault = if is_late { Fault::Late } else { Fault::Stall };
                return Some(fault(self.hold(time)));
            }
            None => {}
        }
        let is_conflict = operation == Operation::Put && self.now.is_multiple_of(3);
        let refusal = if is_conflict { Fault::Conflict } else { Fault::Refuse };
        let fault = if self.rng.bool() { refusal } else { Fault::LoseReply };
        (self.rng.u8(..100) < self.percent_failing).then_some(fault)
    }
}
