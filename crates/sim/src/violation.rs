//! How a run fails.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guarantee {
    /// What was acknowledged is there, also after a restore that follows a clean stop.
    Durability,
    /// What was deleted does not come back.
    Deletion,
    /// What is delivered is what was sent.
    Integrity,
    Delays,
    Leases,
    FifoOrder,
    /// One consumer at a time in a FIFO group.
    FifoExclusion,
    Deduplication,
    /// A message moves to a dead-letter queue, and back, exactly once.
    DeadLetters,
    StreamOrder,
    StoredOffsets,
    SingleActiveConsumer,
    /// Without faults, the cluster heals and serves in bounded time.
    Liveness,
    NoPanic,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    pub guarantee: Guarantee,
    pub evidence: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} is violated: {}", self.guarantee, self.evidence)
    }
}

pub(crate) type Verdict<T = ()> = Result<T, Violation>;

impl Guarantee {
    pub(crate) fn violated(self, evidence: impl Into<String>) -> Violation {
        Violation { guarantee: self, evidence: evidence.into() }
    }
}

/// Returns a violation of a guarantee from the function, unless the condition holds.
macro_rules! require {
    ($guarantee:ident, $condition:expr, $($evidence:tt)+) => {
        if !$condition {
            return Err($crate::violation::Guarantee::$guarantee.violated(format!($($evidence)+)));
        }
    };
}

pub(crate) use require;
