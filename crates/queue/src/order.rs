//! The visible messages of a queue, and which of them goes out next. Within a tenant it is
//! always the oldest; between tenants, the isolation mode decides.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fairtail_fair::Scheduler;

use crate::ledger::{Ledger, Run};
use crate::offset_set::OffsetSet;
use crate::policy::Isolation;
use crate::{Lease, MessageKey, Millis, Offset, TenantId};

pub(crate) struct Visible {
    /// Only the tenants that have some.
    by_tenant: BTreeMap<TenantId, OffsetSet>,
    count: u64,
    turns: Turns,
}

enum Turns {
    Fair(Scheduler),
    /// Each tenant's oldest visible message.
    Arrival(BTreeSet<(Offset, TenantId)>),
}

fn at(time: Millis) -> Duration {
    Duration::from_millis(time)
}

impl Visible {
    pub(crate) fn new(
        mut by_tenant: BTreeMap<TenantId, OffsetSet>,
        ledger: &Ledger,
        now: Millis,
    ) -> Self {
        by_tenant.retain(|_, offsets| offsets.first().is_some());
        let mut turns = match ledger.policy.isolation {
            Isolation::Fair => Turns::Fair(Scheduler::default()),
            Isolation::Shared => Turns::Arrival(BTreeSet::new()),
        };
        for (&tenant, offsets) in &by_tenant {
            turns.head_moved(ledger, tenant, None, offsets.first(), now);
        }
        Self { count: by_tenant.values().map(OffsetSet::len).sum(), by_tenant, turns }
    }

    /// Starts the turns afresh, under the ledger's policy.
    pub(crate) fn reorder(&mut self, ledger: &Ledger, now: Millis) {
        *self = Self::new(std::mem::take(&mut self.by_tenant), ledger, now);
    }

    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    /// `edit` returns by how many the set grew.
    fn edit(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        now: Millis,
        edit: impl FnOnce(&mut OffsetSet) -> i64,
    ) -> i64 {
        let offsets = self.by_tenant.entry(tenant).or_default();
        let before = offsets.first();
        let growth = edit(offsets);
        let after = offsets.first();
        if after.is_none() {
            self.by_tenant.remove(&tenant);
        }
        self.count = self.count.strict_add_signed(growth);
        self.turns.head_moved(ledger, tenant, before, after, now);
        growth
    }

    pub(crate) fn insert(&mut self, ledger: &Ledger, run: Run, now: Millis) {
        self.edit(ledger, run.tenant, now, |offsets| {
            offsets.insert(run.offsets());
            (run.end - run.start) as i64
        });
    }

    /// Returns false if the message was not visible.
    pub(crate) fn remove(&mut self, ledger: &Ledger, key: MessageKey, now: Millis) -> bool {
        self.edit(ledger, key.tenant, now, |offsets| -i64::from(offsets.remove(key.offset))) < 0
    }

    pub(crate) fn remove_below(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        bound: Offset,
        now: Millis,
    ) {
        self.edit(ledger, tenant, now, |offsets| -(offsets.remove_below(bound) as i64));
    }

    /// Takes the next message. Its work counts as started until [`Self::work_ended`].
    pub(crate) fn take_next(&mut self, ledger: &Ledger, now: Millis) -> Option<MessageKey> {
        let tenant = match &mut self.turns {
            Turns::Fair(scheduler) => scheduler.start_next(at(now))?,
            Turns::Arrival(heads) => heads.first()?.1,
        };
        let offset = self.by_tenant[&tenant].first().expect("a tenant in line has a message");
        let key = MessageKey { offset, tenant };
        self.remove(ledger, key, now);
        Some(key)
    }

    /// Counts work that [`Self::take_next`] did not start.
    pub(crate) fn work_resumed(&mut self, ledger: &Ledger, tenant: TenantId, now: Millis) {
        if let Turns::Fair(scheduler) = &mut self.turns {
            scheduler.resume(tenant, ledger.weight(tenant), at(now));
        }
    }

    pub(crate) fn work_ended(&mut self, lease: &Lease, now: Millis) {
        if let Turns::Fair(scheduler) = &mut self.turns {
            let took = now.min(lease.hidden_until).saturating_sub(lease.received);
            scheduler.finish(lease.message.tenant, at(took), at(now));
        }
    }
}

impl Turns {
    fn head_moved(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        from: Option<Offset>,
        to: Option<Offset>,
        now: Millis,
    ) {
        match (self, from, to) {
            (Self::Fair(scheduler), None, Some(_)) => {
                scheduler.backlogged(tenant, ledger.weight(tenant), at(now));
            }
            (Self::Fair(scheduler), Some(_), None) => scheduler.drained(tenant, at(now)),
            (Self::Arrival(heads), ..) if from != to => {
                if let Some(from) = from {
                    heads.remove(&(from, tenant));
                }
                heads.extend(to.map(|to| (to, tenant)));
            }
            _ => {}
        }
    }
}
