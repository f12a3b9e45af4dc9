//! Shows an operator one tenant's oldest messages.

use super::state::Dispatcher;
use crate::ids::{Offset, TenantId};
use crate::ledger::Ledger;
use crate::proto::{MessageKey, MessageState};

/// What the queue knows of a message, without its body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MessageInfo {
    pub offset: Offset,
    pub state: MessageState,
    pub receives: u32,
}

impl Dispatcher {
    pub(crate) fn peek(&self, ledger: &Ledger, tenant: TenantId, max: usize) -> Vec<MessageInfo> {
        let info = |offset| {
            let message = MessageKey { offset, tenant };
            let in_flight = self.in_flight.get(message);
            let state = match in_flight {
                Some(_) => MessageState::InFlight,
                None if self.visible.contains(message) => MessageState::Visible,
                None => MessageState::Delayed,
            };
            let last = in_flight.as_ref().or_else(|| self.returned.get(&message));
            MessageInfo { offset, state, receives: last.map_or(0, |lease| lease.receive_count) }
        };
        ledger.tenants[tenant].messages.iter().take(max).map(info).collect()
    }
}
