use std::collections::BTreeMap;

use fairtail_tier::{Fault, Operation};
use object_store::memory::InMemory;

/// How the store treats requests, and what it has seen.
pub(crate) struct Weather {
    pub rng: fastrand::Rng,
    pub percent_failing: u8,
    /// The percentage of rounds in the middle of which the node dies.
    pub percent_crashing: u8,
    pub requests_before_death: Option<usize>,
    pub requests: BTreeMap<Operation, u64>,
    /// If set, gets a copy of the store from before each change.
    pub copies: Option<Vec<InMemory>>,
}

impl Weather {
    pub(crate) fn judge(&mut self, operation: Operation, objects: &InMemory) -> Option<Fault> {
        *self.requests.entry(operation).or_default() += 1;
        if let (Some(copies), Operation::Put | Operation::Delete) = (&mut self.copies, operation) {
            copies.push(objects.fork());
        }
        match &mut self.requests_before_death {
            Some(0) => return Some(Fault::Refuse),
            Some(left) => *left -= 1,
            None => {}
        }
        let fault = if self.rng.bool() { Fault::Refuse } else { Fault::LoseReply };
        (self.rng.u8(..100) < self.percent_failing).then_some(fault)
    }
}
