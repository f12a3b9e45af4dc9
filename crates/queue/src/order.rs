//! The visible messages of a queue, and which of them goes out next. Within a tenant it is
//! always the oldest; between tenants, the isolation mode decides. A FIFO queue's group has no
//! turn while an earlier message of it is hidden.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use fairtail_fair::Scheduler;

use crate::ledger::{Ledger, Run};
use crate::offset_set::OffsetSet;
use crate::parked::Parked;
use crate::policy::Isolation;
use crate::{Lease, MessageKey, Millis, Offset, TenantId};

pub(crate) struct Visible {
    /// Only the tenants that have some.
    by_tenant: BTreeMap<TenantId, Waiting>,
    count: u64,
    turns: Turns,
    pub parked: Parked,
}

#[derive(Default)]
struct Waiting {
    offsets: OffsetSet,
    /// The first of them, if it may go out.
    head: Option<Offset>,
}

fn head_of(offsets: &OffsetSet, tenant: TenantId, ledger: &Ledger) -> Option<Offset> {
    let is_oldest = |&first: &Offset| {
        ledger.tenants.get(&tenant).and_then(|t| t.messages.first()) == Some(first)
    };
    offsets.first().filter(|first| !ledger.settings.is_fifo || is_oldest(first))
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
        let count = by_tenant.values().map(OffsetSet::len).sum();
        let line_up = |(tenant, offsets): (TenantId, OffsetSet)| {
            let head = head_of(&offsets, tenant, ledger);
            turns.head_moved(ledger, tenant, None, head, now);
            (tenant, Waiting { offsets, head })
        };
        let by_tenant = by_tenant.into_iter().map(line_up).collect();
        Self { count, by_tenant, turns, parked: Parked::default() }
    }

    /// Starts the turns afresh, under the ledger's policy.
    pub(crate) fn reorder(&mut self, ledger: &Ledger, now: Millis) {
        let by_tenant = std::mem::take(&mut self.by_tenant).into_iter();
        *self =
            Self::new(by_tenant.map(|(id, waiting)| (id, waiting.offsets)).collect(), ledger, now);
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
        let Waiting { offsets, head } = self.by_tenant.entry(tenant).or_default();
        let growth = edit(offsets);
        let after = head_of(offsets, tenant, ledger);
        let before = std::mem::replace(head, after);
        if after.is_none() && offsets.first().is_none() {
            self.by_tenant.remove(&tenant);
        }
        self.count = self.count.strict_add_signed(growth);
        if before != after {
            let in_line = before.filter(|&head| self.parked.remove(head).is_none());
            self.turns.head_moved(ledger, tenant, in_line, after, now);
        }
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

    /// A hidden message of the tenant is gone, which may free its group.
    pub(crate) fn review(&mut self, ledger: &Ledger, tenant: TenantId, now: Millis) {
        if ledger.settings.is_fifo {
            self.edit(ledger, tenant, now, |_| 0);
        }
    }

    /// The message that follows `taken` in its tenant, if it is visible.
    pub(crate) fn following(&self, ledger: &Ledger, taken: MessageKey) -> Option<MessageKey> {
        let offset = self.by_tenant.get(&taken.tenant)?.offsets.first()?;
        let next = ledger.tenants.get(&taken.tenant)?.messages.first_after(taken.offset);
        (next == Some(offset) || !ledger.settings.is_fifo).then_some(MessageKey { offset, ..taken })
    }

    /// The first message below `end` that may go out, of the tenants from `tenant` on.
    pub(crate) fn first_from(&self, tenant: TenantId, end: Offset) -> Option<MessageKey> {
        let mut heads = self
            .by_tenant
            .range(tenant..)
            .filter_map(|(&tenant, waiting)| Some(MessageKey { offset: waiting.head?, tenant }));
        heads.find(|key| key.offset < end)
    }

    /// Takes a message out of its turn. Its work counts as started too.
    pub(crate) fn take(&mut self, ledger: &Ledger, key: MessageKey, now: Millis) {
        self.work_resumed(ledger, key.tenant, now);
        self.remove(ledger, key, now);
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

    /// Takes the next message that `is_at_hand`, and parks the tenants whose next one is not.
    /// Its work counts as started until [`Self::work_ended`].
    pub(crate) fn take_next(
        &mut self,
        ledger: &Ledger,
        now: Millis,
        is_at_hand: &mut impl FnMut(Offset) -> bool,
    ) -> Option<MessageKey> {
        loop {
            let head =
                |tenant| self.by_tenant[&tenant].head.expect("a tenant in line has a message");
            let (tenant, is_taken) = match &mut self.turns {
                Turns::Fair(scheduler) => {
                    scheduler.start_next_if(at(now), |id| is_at_hand(head(id)))?
                }
                Turns::Arrival(heads) => {
                    // Arrival order lets nothing pass.
                    let is_oldest =
                        |offset| self.parked.lowest().is_none_or(|parked| offset < parked);
                    let &(offset, tenant) =
                        heads.first().filter(|&&(offset, _)| is_oldest(offset))?;
                    (tenant, is_at_hand(offset))
                }
            };
            let key = MessageKey { offset: head(tenant), tenant };
            if is_taken {
                self.remove(ledger, key, now);
                return Some(key);
            }
            self.parked.insert(key);
            self.turns.head_moved(ledger, tenant, Some(key.offset), None, now);
        }
    }

    pub(crate) fn unpark(&mut self, ledger: &Ledger, offsets: Range<Offset>, now: Millis) {
        while let Some(key) = self.parked.pop_within(offsets.clone()) {
            self.turns.head_moved(ledger, key.tenant, None, Some(key.offset), now);
        }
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
            (Self::Arrival(heads), ..) => {
                if let Some(from) = from {
                    heads.remove(&(from, tenant));
                }
                heads.extend(to.map(|to| (to, tenant)));
            }
            _ => {}
        }
    }
}
