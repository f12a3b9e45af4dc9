//! The visible messages of a queue, and where each tenant stands in line. Within a tenant the
//! oldest always goes first; between tenants, the isolation mode decides. A tenant is out of line
//! while one of its limits holds it back, and a FIFO queue's group while an earlier message of it
//! is hidden.

mod ages;
mod lanes;
mod placing;
mod tenant_lanes;
mod tenant_stats;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use fairtail_fair::{Fleet, Scheduler};

pub(crate) use lanes::LaneId;
pub(crate) use turns::{Choice, Taken};

use crate::ledger::{Ledger, Run};
use crate::offset_set::OffsetSet;
use crate::parked::Parked;
use crate::policy::Isolation;
use crate::rates::Rates;
use crate::timetable::Timetable;
use crate::{Lane, Lease, MessageKey, Millis, Offset, Source, TenantId};
use ages::Ages;
use lanes::Lanes;
use tenant_lanes::{Depths, TenantLanes};

#[derive(Default)]
pub(crate) struct Visible {
    /// Only the tenants that have some.
    by_tenant: BTreeMap<TenantId, Waiting>,
    count: u64,
    depths: Depths,
    tenants_in_main: u64,
    /// No tenant is judged against a lane that is half there.
    is_filling: bool,
    /// It counts every tenant's work, and has in line those whose lanes are in fair order.
    scheduler: Scheduler,
    /// How many messages each tenant's own workers have.
    aside: BTreeMap<TenantId, u64>,
    lanes: Lanes,
    pub fleet: Fleet,
    pub parked: Parked,
    pub ages: Ages,
    receive_rates: Rates,
    /// Until their receive rates allow them another message.
    paused: Timetable<TenantId>,
    /// The sources that may have a message now, while anyone asks.
    pub woken: Option<BTreeSet<Source>>,
}

struct Waiting {
    offsets: OffsetSet,
    count: u64,
    tenant_lanes: TenantLanes,
    /// The first of them, unless an earlier message of its group is hidden.
    head: Option<Offset>,
    is_in_line: bool,
}

fn at(time: Millis) -> Duration {
    Duration::from_millis(time)
}

impl Visible {
    /// For one that has no messages yet.
    pub(crate) fn fill(
        &mut self,
        ledger: &Ledger,
        by_tenant: BTreeMap<TenantId, OffsetSet>,
        now: Millis,
    ) {
        self.is_filling = true;
        for (tenant, all) in by_tenant {
            self.edit(ledger, tenant, None, now, |offsets| {
                *offsets = all;
                offsets.len() as i64
            });
        }
        self.is_filling = false;
        if ledger.policy.isolation == Isolation::Overflow {
            for tenant in self.by_tenant.keys().copied().collect::<Vec<_>>() {
                self.review(ledger, tenant, now);
            }
        }
    }

    /// Starts the turns afresh. Returns the messages, to [`Self::fill`] it with again.
    pub(crate) fn clear(&mut self) -> BTreeMap<TenantId, OffsetSet> {
        let Self { by_tenant, fleet, mut ages, receive_rates, woken, .. } = std::mem::take(self);
        let mut all: BTreeMap<_, _> =
            by_tenant.into_iter().map(|(id, w)| (id, w.offsets)).collect();
        for (tenant, stale) in ages.clear() {
            let own = all.entry(tenant).or_default();
            stale.iter().for_each(|offset| own.insert(offset..offset + 1));
        }
        *self = Self { fleet, ages, receive_rates, woken, ..Self::default() };
        all
    }

    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    pub(crate) fn count_in(&self, lane: LaneId) -> u64 {
        self.depths.get(lane)
    }

    /// In one lane, or in all.
    pub(crate) fn count_of(&self, tenant: TenantId, lane: Option<LaneId>) -> u64 {
        let shares =
            self.by_tenant.get(&tenant).into_iter().flat_map(|w| w.tenant_lanes.shares(w.count));
        shares.filter(|share| lane.is_none_or(|lane| lane == share.0)).map(|share| share.1).sum()
    }

    pub(crate) fn contains(&self, key: MessageKey) -> bool {
        self.by_tenant.get(&key.tenant).is_some_and(|waiting| waiting.offsets.contains(key.offset))
    }

    pub(crate) fn running(&self, tenant: TenantId) -> u64 {
        self.scheduler.running(tenant) + self.aside.get(&tenant).unwrap_or(&0)
    }

    /// Whether the tenant may have another message now. If only time stands in the way, it is
    /// looked at again then.
    fn is_within_limits(&mut self, ledger: &Ledger, tenant: TenantId, now: Millis) -> bool {
        let rules = ledger.rules(tenant);
        let allowed = |rate| self.receive_rates.allows_at(ledger.name(tenant), rate);
        if let Some(until) = rules.receive_rate.map(allowed).filter(|&until| until > now) {
            self.paused.insert(tenant, until, tenant);
            return false;
        }
        rules.max_in_flight.is_none_or(|most| self.running(tenant) < most.into())
    }

    pub(crate) fn insert(&mut self, ledger: &Ledger, run: Run, now: Millis) {
        self.edit(ledger, run.tenant, None, now, |offsets| {
            offsets.insert(run.offsets());
            (run.end - run.start) as i64
        });
    }

    /// Returns false if the message was not visible.
    pub(crate) fn remove(&mut self, ledger: &Ledger, key: MessageKey, now: Millis) -> bool {
        let remove = |offsets: &mut OffsetSet| -i64::from(offsets.remove(key.offset));
        let was_stale = self.ages.remove(key.tenant, |stale| stale.remove(key.offset).into()) > 0;
        let was_visible = self.by_tenant.contains_key(&key.tenant)
            && self.edit(ledger, key.tenant, None, now, remove) < 0;
        was_stale || was_visible
    }

    pub(crate) fn remove_below(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        bound: Offset,
        now: Millis,
    ) {
        self.ages.remove(tenant, |stale| stale.remove_below(bound));
        self.edit(ledger, tenant, None, now, |offsets| -(offsets.remove_below(bound) as i64));
    }

    /// Something other than its messages may have changed where the tenant belongs.
    pub(crate) fn review(&mut self, ledger: &Ledger, tenant: TenantId, now: Millis) {
        if self.by_tenant.contains_key(&tenant) {
            self.edit(ledger, tenant, None, now, |_| 0);
        }
    }

    pub(crate) fn next_review(&self) -> Option<Millis> {
        let timers =
            [self.paused.next_due(), self.receive_rates.next_sweep(), self.ages.next_due()];
        timers.into_iter().flatten().min()
    }

    pub(crate) fn review_due(&mut self, ledger: &Ledger, now: Millis) {
        while let Some(tenant) = self.paused.pop_due(now) {
            self.review(ledger, tenant, now);
        }
        self.receive_rates.sweep(now);
        while let Some(tenant) = self.ages.pop_due(now) {
            self.review(ledger, tenant, now);
        }
    }

    fn oldest(&self, tenant: TenantId) -> Option<MessageKey> {
        Some(MessageKey { offset: self.by_tenant.get(&tenant)?.offsets.first()?, tenant })
    }

    /// The message that follows `taken` in its tenant, if it is visible.
    pub(crate) fn following(&self, ledger: &Ledger, taken: MessageKey) -> Option<MessageKey> {
        let next = ledger.tenants.get(&taken.tenant)?.messages.first_after(taken.offset);
        self.oldest(taken.tenant).filter(|key| next == Some(key.offset) || !ledger.settings.is_fifo)
    }

    /// The first message below `end` that may go out, of the tenants from `first` to `last`.
    pub(crate) fn first_from(
        &self,
        first: TenantId,
        last: TenantId,
        end: Offset,
    ) -> Option<MessageKey> {
        let mut heads =
            self.by_tenant.range(first..).take_while(|&(&tenant, _)| tenant <= last).filter_map(
                |(&tenant, waiting)| Some(MessageKey { offset: waiting.head?, tenant }),
            );
        heads.find(|key| key.offset < end)
    }

    pub(crate) fn unpark(&mut self, ledger: &Ledger, offsets: Range<Offset>, now: Millis) {
        while let Some(key) = self.parked.pop_within(offsets.clone()) {
            self.review(ledger, key.tenant, now);
        }
    }

    /// Counts work that no turn started. What a tenant's own workers do is no part of its share.
    pub(crate) fn work_resumed(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        is_dedicated_consumer: bool,
        now: Millis,
    ) {
        if is_dedicated_consumer {
            *self.aside.entry(tenant).or_default() += 1;
        } else {
            self.scheduler.resume(tenant, ledger.rules(tenant).weight, at(now));
        }
    }

    pub(crate) fn work_ended(&mut self, ledger: &Ledger, lease: &Lease, now: Millis) {
        let tenant = lease.message.tenant;
        if !lease.is_dedicated_consumer {
            let took = at(now.min(lease.hidden_until).saturating_sub(lease.received));
            self.scheduler.finish(tenant, took, at(now));
            self.fleet.finish(lease.receive, (now < lease.hidden_until).then_some(took), at(now));
        } else if let Some(left @ 1..) = self.aside.remove(&tenant).map(|held| held - 1) {
            self.aside.insert(tenant, left);
        }
        if ledger.rules(tenant).max_in_flight.is_some()
            || ledger.policy.isolation == Isolation::Overflow
        {
            self.review(ledger, tenant, now);
        }
    }
}

/// The tenant that a source is narrowed to, and the lane. None if it can have no message.
pub(crate) fn resolve(
    ledger: &Ledger,
    source: &Source,
) -> Option<(Option<TenantId>, Option<LaneId>)> {
    let tenant = match source.tenant() {
        Some(name) => Some(ledger.tenant_id(name)?),
        None => None,
    };
    match source.lane() {
        Some(Lane::Tenant(name)) => {
            let own = tenant.filter(|_| source.tenant() == Some(name)).map(LaneId::Own)?;
            (TenantLanes::of(ledger, tenant?) == TenantLanes::Whole(own))
                .then_some((tenant, Some(own)))
        }
        lane => Some((tenant, lane.and_then(LaneId::of))),
    }
}
