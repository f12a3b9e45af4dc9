//! What an operator does with one tenant's messages. No other tenant's are looked at.

use super::Dispatcher;
use crate::ledger::Ledger;
use crate::offset_set::OffsetSet;
pub use crate::proto::State;
use crate::{MessageKey, Millis, Offset, TenantId};

/// What the queue knows of a message, without its body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MessageInfo {
    pub offset: Offset,
    pub state: State,
    pub receives: u32,
}

impl Dispatcher {
    pub(crate) fn peek(&self, ledger: &Ledger, tenant: TenantId, most: usize) -> Vec<MessageInfo> {
        let info = |offset| {
            let in_flight = self.in_flight.get(offset);
            let state = match in_flight {
                Some(_) => State::InFlight,
                None if self.visible.contains(MessageKey { offset, tenant }) => State::Visible,
                None => State::Delayed,
            };
            let last = in_flight.as_ref().or_else(|| self.returned.get(&offset));
            MessageInfo { offset, state, receives: last.map_or(0, |lease| lease.attempt) }
        };
        ledger.tenants[&tenant].messages.iter().take(most).map(info).collect()
    }

    /// `gone` were all the tenant's messages below `bound`.
    pub(crate) fn purge(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        gone: &OffsetSet,
        bound: Offset,
        now: Millis,
    ) {
        self.visible.remove_below(ledger, tenant, bound, now);
        for run in self.delayed.remove_all(gone) {
            self.delayed_count -= run.end - run.start;
        }
        for lease in self.in_flight.remove_all(gone) {
            self.lease_ended(ledger, &lease, now);
        }
        for offset in gone.among(&self.returned) {
            self.returned.remove(&offset);
        }
    }
}
