//! Takes the messages that are past their tenant's `max-age` out of the queue.

use std::collections::BTreeMap;

use super::Dispatcher;
use crate::ledger::{Ledger, Tenant};
use crate::policy::Policy;
use crate::{Command, Lease, Millis, Offset, Settings};

/// Bounds a command, and the time of one call.
const MAX_SHED_PER_COMMAND: usize = 2000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ShedTo {
    Nowhere,
    /// The queue with this id.
    Queue(u64),
    /// The queue that they are to go to does not exist, so they stay and are delivered.
    Missing,
}

impl Dispatcher {
    /// How many messages are past a `max-age` of `settings`, and would be dropped only because of
    /// them. It counts hidden ones too, which go when they become visible.
    pub(crate) fn dropped_by(&self, ledger: &Ledger, settings: &Settings, now: Millis) -> u64 {
        if settings.shed_to().is_some() {
            return 0;
        }
        let (policy, mut bounds) = (Policy::of(&settings.tags), BTreeMap::new());
        let dropped_before = ledger.settings.shed_to().is_none();
        let count = |tenant: &Tenant| {
            let age = policy.rules(&tenant.name).max_age?;
            let before = ledger.policy.rules(&tenant.name).max_age.filter(|_| dropped_before);
            before.is_none_or(|before| age < before).then(|| {
                let bound =
                    bounds.entry(age).or_insert_with(|| self.first_within(ledger, age, now));
                tenant.messages.count_below(*bound)
            })
        };
        // A change that names only some tenants does not walk all the others.
        if policy.usual.max_age.is_none()
            || dropped_before && policy.usual.max_age == ledger.policy.usual.max_age
        {
            let others = ledger.policy.by_tenant.keys();
            let named = others.filter(|name| !policy.by_tenant.contains_key(*name));
            let ids =
                named.chain(policy.by_tenant.keys()).filter_map(|name| ledger.tenant_id(name));
            return ids.map(|id| &ledger.tenants[&id]).filter_map(count).sum();
        }
        ledger.tenants.values().filter_map(count).sum()
    }

    /// The first offset that is no older than `age`.
    fn first_within(&self, ledger: &Ledger, age: Millis, now: Millis) -> Offset {
        let (mut low, mut high) = (ledger.oldest().unwrap_or(0), ledger.next_offset);
        while low < high {
            let middle = low.midpoint(high);
            if self.visible.ages.sent_by(ledger, middle) + age < now {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    /// What is left over goes when these have been committed and have gone.
    pub(crate) fn shed(&mut self, ledger: &Ledger, to: ShedTo, command: &mut Command, now: Millis) {
        let is_missing = to == ShedTo::Missing;
        if std::mem::replace(&mut self.visible.ages.is_suspended, is_missing) != is_missing {
            self.reorder(ledger, now);
        }
        while self.being_shed < MAX_SHED_PER_COMMAND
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
