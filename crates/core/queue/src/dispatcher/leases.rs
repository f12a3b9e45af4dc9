//! What a consumer can do with a lease: change its visibility timeout, release it, or delete it.

use super::state::Dispatcher;
use crate::ids::Millis;
use crate::ledger::Ledger;
use crate::proto::{Lease, Receipt};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum VisibilityError {
    #[error("the message does not exist any more")]
    Gone,
    #[error("the message has been received again since")]
    Superseded,
    #[error("the delivery would stay hidden for too long in all")]
    TooLong,
    #[error("the receipt handle has expired")]
    Expired,
}

impl Dispatcher {
    /// Keeps a FIFO queue's message from its next consumer while its delete is committed.
    pub(crate) fn hold_for_delete(
        &mut self,
        ledger: &Ledger,
        receipt: Receipt,
    ) -> Result<(), VisibilityError> {
        if !ledger.settings.is_fifo || !ledger.contains(receipt.message) {
            return Ok(());
        }
        let lease = (self.in_flight.get(receipt.message))
            .filter(|lease| lease.receipt() == receipt && lease.departure == 0 && !lease.is_shed)
            .ok_or(VisibilityError::Expired)?;
        self.in_flight.insert(Lease { hidden_until: Millis::MAX, attempt_id: 0, ..lease });
        Ok(())
    }

    pub(crate) fn change_visibility(
        &mut self,
        ledger: &Ledger,
        receipt: Receipt,
        timeout: Millis,
        max_total: Option<Millis>,
        now: Millis,
    ) -> Result<Lease, VisibilityError> {
        let Receipt { message, receive_count, received } = receipt;
        let in_flight = self.in_flight.get(message);
        let is_leaving = in_flight.is_some_and(|lease| lease.hidden_until == Millis::MAX);
        if !ledger.contains(message) || is_leaving {
            return Err(VisibilityError::Gone);
        }
        // A receipt can be newer than any known lease, since a crash may lose the last ones granted.
        let last = in_flight.or_else(|| self.returned.get(&message).copied());
        if last.is_some_and(|last| (last.receive_count, last.received) > (receive_count, received))
        {
            return Err(VisibilityError::Superseded);
        }
        // The message's group may have gone to another consumer since.
        if ledger.settings.is_fifo && in_flight.is_none() {
            return Err(VisibilityError::Expired);
        }
        // In whole seconds, as clients count, so the longest timeout works right after a receive.
        let total = now.saturating_sub(received) / 1000 * 1000 + timeout;
        if max_total.is_some_and(|max| total > max) {
            return Err(VisibilityError::TooLong);
        }
        let mut receive = in_flight.map_or(0, |lease| lease.receive_id);
        let is_dedicated_consumer = last.is_some_and(|last| last.is_dedicated_consumer);
        if receive == 0 {
            receive = self.next_receive();
            self.visible.job_started(ledger, message.tenant, is_dedicated_consumer, now);
        }
        if in_flight.is_none() {
            self.remove_waiting(ledger, message, now);
        }
        Ok(self.in_flight.insert(Lease {
            message,
            receive_count,
            first_received: last.map_or(received, |last| last.first_received),
            received,
            hidden_until: now + timeout,
            receive_id: receive,
            is_dedicated_consumer,
            lane: last.map_or(0, |last| last.lane),
            ..Lease::default()
        }))
    }

    /// Does nothing if the lease has changed since it was granted.
    pub(crate) fn release(&mut self, ledger: &Ledger, lease: Lease, now: Millis) -> Option<Lease> {
        self.in_flight.get(lease.message).filter(|current| *current == lease)?;
        let ended = Lease {
            receive_count: lease.receive_count - 1,
            hidden_until: now,
            attempt_id: 0,
            ..lease
        };
        self.in_flight.insert(ended);
        self.catch_up(ledger, now);
        Some(ended)
    }
}
