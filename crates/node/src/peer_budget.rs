//! Bounds the Raft messages from other nodes that wait in one driver's inbox.
//!
//! A message that does not fit is refused, and not waited for. Waiting would stop the connection,
//! and with it the messages for every other driver.

use fairtail_raft::PeerMessage;
use fairtail_rpc::InboxFull;
use tokio::sync::OwnedSemaphorePermit;

use crate::budget::ByteBudget;

/// For appends and snapshots.
const DATA_BYTES: usize = 128 << 20;
/// A snapshot can be of any size, and must leave room for other logs' appends.
const MAX_DATA_CHARGE: usize = DATA_BYTES / 4;
/// For votes, heartbeats and responses, so that data never keeps them out.
const CONTROL_BYTES: usize = 256 << 20;

pub(crate) struct PeerBudget {
    data: ByteBudget,
    control: ByteBudget,
}

impl Default for PeerBudget {
    fn default() -> Self {
        Self {
            data: ByteBudget::new(DATA_BYTES).with_max_charge(MAX_DATA_CHARGE),
            control: ByteBudget::new(CONTROL_BYTES),
        }
    }
}

impl PeerBudget {
    /// The permit is to be held until the driver has taken the message.
    pub(crate) fn admit(
        &self,
        message: &PeerMessage,
        bytes: usize,
    ) -> Result<OwnedSemaphorePermit, InboxFull> {
        let budget = if message.is_bulk() { &self.data } else { &self.control };
        budget.try_acquire(bytes).ok_or(InboxFull)
    }
}

#[cfg(test)]
mod tests {
    use fairtail_raft::Wire;

    use super::*;

    fn message(kind: u32) -> PeerMessage {
        PeerMessage::from_wire(Wire { kind, from: 1, to: 2, term: 1, ..Wire::default() }).unwrap().1
    }

    #[test]
    fn appends_are_refused_past_the_bound_and_votes_are_not() {
        let (append, vote) = (message(1), message(3));
        let budget = PeerBudget::default();
        let huge = budget.admit(&append, 4 << 30).unwrap();
        let waiting: Vec<_> = std::iter::from_fn(|| budget.admit(&append, 1 << 20).ok()).collect();
        assert_eq!(waiting.len(), 96);
        assert!(budget.admit(&vote, 50).is_ok());
        drop(huge);
        assert!(budget.admit(&append, 1 << 20).is_ok());
    }
}
