//! The visible messages of a queue, and where each tenant stands in line. Within a tenant the
//! oldest always goes first; between tenants, the isolation mode decides. A tenant is out of line
//! while one of its limits holds it back, and a FIFO queue's group while an earlier message of it
//! is hidden.

mod ages;
mod lanes;
mod seats;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use fairtail_fair::{Fleet, Line, Scheduler, Weight};

pub(crate) use lanes::LaneId;
pub(crate) use turns::Choice;

use crate::ledger::{Ledger, Run};
use crate::offset_set::OffsetSet;
use crate::parked::Parked;
use crate::policy::Isolation;
use crate::rates::Rates;
use crate::timetable::Timetable;
use crate::{Lane, Lease, MessageKey, Millis, Offset, Source, TenantId};
use ages::Ages;
use lanes::Lanes;
use seats::{Depths, Seat};

/// A backlog is a flood from this many messages, and this many for each worker.
const LEAST_FLOOD: u64 = 50;
const FLOOD_A_WORKER: u64 = 10;

#[derive(Default)]
pub(crate) struct Visible {
    /// Only the tenants that have some.
    by_tenant: BTreeMap<TenantId, Waiting>,
    count: u64,
    depths: Depths,
    tenants_in_main: u64,
    /// It counts every tenant's work, and has in line those whose lanes are in fair order.
    scheduler: Scheduler,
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
    seat: Seat,
    /// The first of them, unless an earlier message of its group is hidden.
    head: Option<Offset>,
    is_in_line: bool,
}

fn at(time: Millis) -> Duration {
    Duration::from_millis(time)
}

/// None for a lane in arrival order.
fn fair_line(ledger: &Ledger, seat: &Seat) -> Option<Line> {
    match (ledger.policy.isolation, seat) {
        (Isolation::Fair, Seat::Whole(LaneId::Own(_))) => Some(Line::Apart),
        (Isolation::Fair, _) | (_, Seat::Whole(LaneId::Overflow)) => Some(Line::Common),
        _ => None,
    }
}

impl Visible {
    /// For one that has no messages yet.
    pub(crate) fn fill(
        &mut self,
        ledger: &Ledger,
        by_tenant: impl IntoIterator<Item = (TenantId, OffsetSet)>,
        now: Millis,
    ) {
        for (tenant, all) in by_tenant {
            self.edit(ledger, tenant, None, now, |offsets| {
                *offsets = all;
                offsets.len() as i64
            });
        }
    }

    /// Starts the turns afresh. Returns the messages, to [`Self::fill`] it with again.
    pub(crate) fn clear(&mut self) -> impl Iterator<Item = (TenantId, OffsetSet)> + use<> {
        let Self { by_tenant, fleet, ages, receive_rates, woken, .. } = std::mem::take(self);
        *self = Self { fleet, ages: ages.cleared(), receive_rates, woken, ..Self::default() };
        by_tenant.into_iter().map(|(tenant, waiting)| (tenant, waiting.offsets))
    }

    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    pub(crate) fn count_in(&self, lane: LaneId) -> u64 {
        self.depths.get(lane)
    }

    /// In one lane, or in all.
    pub(crate) fn count_of(&self, tenant: TenantId, lane: Option<LaneId>) -> u64 {
        let shares = self.by_tenant.get(&tenant).into_iter().flat_map(|w| w.seat.shares(w.count));
        shares.filter(|share| lane.is_none_or(|lane| lane == share.0)).map(|share| share.1).sum()
    }

    pub(crate) fn running(&self, tenant: TenantId) -> u64 {
        self.scheduler.running(tenant)
    }

    /// Changes a tenant's messages, and puts it where it then belongs. `edit` returns by how many
    /// they grew; `from` is the lane that one leaves.
    fn edit(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        from: Option<LaneId>,
        now: Millis,
        edit: impl FnOnce(&mut OffsetSet) -> i64,
    ) -> i64 {
        let (rules, main) = (ledger.rules(tenant), Seat::Whole(LaneId::Main));
        let is_within_limits = self.is_within_limits(ledger, tenant, now);
        let waiting = self.by_tenant.entry(tenant).or_insert_with(|| {
            let (seat, offsets) = (Seat::of(ledger, tenant), OffsetSet::default());
            self.tenants_in_main += u64::from(seat == main);
            Waiting { offsets, count: 0, seat, head: None, is_in_line: false }
        });
        let (old_seat, old_count) = (waiting.seat.clone(), waiting.count);
        let (old_first, old_head) = (waiting.offsets.first(), waiting.head);
        let old_place = old_head.filter(|_| waiting.is_in_line);

        let growth = edit(&mut waiting.offsets);
        waiting.count = old_count.strict_add_signed(growth);
        self.count = self.count.strict_add_signed(growth);
        self.depths.resize(&mut waiting.seat, growth, from);
        if ledger.policy.isolation == Isolation::Overflow && waiting.seat == main {
            let (count, depth) = (waiting.count, self.depths.get(LaneId::Main));
            let floods = count >= LEAST_FLOOD.max(FLOOD_A_WORKER * self.fleet.size())
                && count * self.tenants_in_main.max(4) >= 2 * depth;
            if floods || self.scheduler.stands_out(tenant, at(now)) {
                waiting.seat = Seat::Whole(LaneId::Overflow);
                self.tenants_in_main -= 1;
                self.depths.change(LaneId::Main, -(count as i64));
                self.depths.change(LaneId::Overflow, count as i64);
            }
        }

        let first = waiting.offsets.first();
        let is_oldest = |&first: &Offset| {
            ledger.tenants.get(&tenant).and_then(|t| t.messages.first()) == Some(first)
        };
        waiting.head = first.filter(|first| !ledger.settings.is_fifo || is_oldest(first));
        if let Some(old_head) = old_head.filter(|&old| Some(old) != waiting.head) {
            self.parked.remove(old_head);
        }
        if first != old_first && ledger.policy.sheds {
            self.ages.watch(ledger, tenant, first, rules.max_age, now);
        }
        let place = waiting.head.filter(|&head| {
            is_within_limits && !self.parked.contains(head) && !self.ages.is_overdue(tenant)
        });
        waiting.is_in_line = place.is_some();

        let line_of = |seat, place: Option<Offset>| place.and(fair_line(ledger, seat));
        let line = line_of(&waiting.seat, place);
        if waiting.count > 0 && (old_count == 0 || line != line_of(&old_seat, old_place)) {
            self.scheduler.backlogged(tenant, rules.weight, line, at(now));
        }
        if (place, &waiting.seat) != (old_place, &old_seat) {
            let heads = |seat: &Seat, count, place: Option<Offset>| -> Vec<_> {
                let Some(offset) = place.filter(|_| fair_line(ledger, seat).is_none()) else {
                    return Vec::new();
                };
                seat.shares(count).map(|(lane, _)| (lane, MessageKey { offset, tenant })).collect()
            };
            let new = heads(&waiting.seat, waiting.count, place);
            for &(lane, head) in &new {
                let weight = if lane == LaneId::Own(tenant) { rules.weight } else { Weight::ONE };
                self.lanes.enter(lane, head, weight);
            }
            let old = heads(&old_seat, old_count, old_place).into_iter();
            old.filter(|old| !new.contains(old))
                .for_each(|(lane, key)| self.lanes.leave(lane, key));
        }
        if let Some(woken) = &mut self.woken
            && place.is_some()
            && (old_place.is_none() || waiting.seat != old_seat)
        {
            let lanes = waiting.seat.shares(waiting.count).filter_map(|(lane, _)| lane.named());
            woken.extend(lanes.map(|lane| Source::new(Some(lane), None)));
            woken.extend(
                ledger.tenants.get(&tenant).map(|t| Source::new(None, Some(t.name.clone()))),
            );
        }
        if waiting.count == 0 {
            self.tenants_in_main -= u64::from(waiting.seat == main);
            self.by_tenant.remove(&tenant);
            self.paused.remove(tenant);
            self.scheduler.drained(tenant, at(now));
        }
        growth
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
        self.by_tenant.contains_key(&key.tenant)
            && self.edit(ledger, key.tenant, None, now, remove) < 0
    }

    pub(crate) fn remove_below(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        bound: Offset,
        now: Millis,
    ) {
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
            let (first, max_age) = (self.oldest(tenant), ledger.rules(tenant).max_age);
            self.ages.watch(ledger, tenant, first.map(|key| key.offset), max_age, now);
            self.review(ledger, tenant, now);
        }
    }

    pub(crate) fn oldest(&self, tenant: TenantId) -> Option<MessageKey> {
        Some(MessageKey { offset: self.by_tenant.get(&tenant)?.offsets.first()?, tenant })
    }

    /// The message that follows `taken` in its tenant, if it is visible.
    pub(crate) fn following(&self, ledger: &Ledger, taken: MessageKey) -> Option<MessageKey> {
        let next = ledger.tenants.get(&taken.tenant)?.messages.first_after(taken.offset);
        self.oldest(taken.tenant).filter(|key| next == Some(key.offset) || !ledger.settings.is_fifo)
    }

    /// The first message below `end` that may go out, of the tenants from `tenant` on.
    pub(crate) fn first_from(&self, tenant: TenantId, end: Offset) -> Option<MessageKey> {
        let mut heads = self
            .by_tenant
            .range(tenant..)
            .filter_map(|(&tenant, waiting)| Some(MessageKey { offset: waiting.head?, tenant }));
        heads.find(|key| key.offset < end)
    }

    pub(crate) fn unpark(&mut self, ledger: &Ledger, offsets: Range<Offset>, now: Millis) {
        while let Some(key) = self.parked.pop_within(offsets.clone()) {
            self.review(ledger, key.tenant, now);
        }
    }

    /// Counts work that no turn started.
    pub(crate) fn work_resumed(&mut self, ledger: &Ledger, tenant: TenantId, now: Millis) {
        self.scheduler.resume(tenant, ledger.rules(tenant).weight, at(now));
    }

    pub(crate) fn work_ended(&mut self, ledger: &Ledger, lease: &Lease, now: Millis) {
        let (tenant, took) = (lease.message.tenant, now.min(lease.hidden_until));
        self.scheduler.finish(tenant, at(took.saturating_sub(lease.received)), at(now));
        self.fleet.finish(lease.receive);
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
        Some(Lane::Tenant(name)) => Some((tenant, Some(LaneId::Own(ledger.tenant_id(name)?)))),
        lane => Some((tenant, lane.and_then(LaneId::of))),
    }
}
