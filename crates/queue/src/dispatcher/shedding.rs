//! Takes the messages that are past their tenant's `max-age` out of the queue.

use super::Dispatcher;
use crate::ledger::Ledger;
use crate::{Command, Lease, Millis};

/// Bounds a command, and the time of one call.
const MOST_AT_ONCE: usize = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ShedTo {
    Nowhere,
    /// The queue with this id.
    Queue(u64),
    /// The queue that they are to go to does not exist, so they stay and are delivered.
    Missing,
}

impl Dispatcher {
    /// What is left over goes when these have been committed and have gone.
    pub(crate) fn shed(&mut self, ledger: &Ledger, to: ShedTo, command: &mut Command, now: Millis) {
        let is_missing = to == ShedTo::Missing;
        if std::mem::replace(&mut self.visible.ages.is_suspended, is_missing) != is_missing {
            self.reorder(ledger, now);
        }
        while self.being_shed < MOST_AT_ONCE
            && let Some(message) = self.visible.ages.pop_stale()
        {
            if let ShedTo::Queue(to) = to {
                command.leases.push(
                    self.depart(Lease { message, to, is_shed: true, ..Lease::default() }, now),
                );
            } else {
                self.returned.remove(&message.offset);
                self.hide(Lease {
                    message,
                    hidden_until: Millis::MAX,
                    is_shed: true,
                    ..Lease::default()
                });
                command.shed.push(message);
            }
        }
    }
}
