//! Changes a tenant's visible messages, and puts the tenant where it then belongs.

use fairtail_fair::{Line, Weight};

use super::tenant_lanes::TenantLanes;
use super::{LaneId, Visible, Waiting, at};
use crate::ledger::Ledger;
use crate::offset_set::OffsetSet;
use crate::policy::Isolation;
use crate::{MessageKey, Millis, Offset, Source, TenantId};

/// A backlog is a flood from this many messages, and this many for each worker.
pub(super) const MIN_FLOOD: u64 = 50;
const FLOOD_A_WORKER: u64 = 10;
const MAIN: TenantLanes = TenantLanes::Whole(LaneId::Main);

/// Where a tenant stands.
#[derive(PartialEq)]
struct Standing {
    tenant_lanes: TenantLanes,
    is_waiting: bool,
    /// Its next message, if that may go out.
    next: Option<Offset>,
}

impl Standing {
    fn of(waiting: &Waiting) -> Self {
        let next = waiting.head.filter(|_| waiting.is_in_line);
        Self { tenant_lanes: waiting.tenant_lanes.clone(), is_waiting: waiting.count > 0, next }
    }

    /// None also in a lane of arrival order.
    fn fair_line(&self, ledger: &Ledger) -> Option<Line> {
        self.next?;
        match (ledger.policy.isolation, &self.tenant_lanes) {
            (Isolation::Fair, TenantLanes::Whole(LaneId::Own(_))) => Some(Line::Apart),
            (Isolation::Fair, _) | (_, TenantLanes::Whole(LaneId::Overflow)) => Some(Line::Common),
            _ => None,
        }
    }

    /// Its next message, in each lane of arrival order that it is in line for.
    fn heads(&self, ledger: &Ledger) -> impl Iterator<Item = (LaneId, Offset)> {
        let next = self.next.filter(|_| self.fair_line(ledger).is_none());
        self.tenant_lanes.shares(1).filter_map(move |(lane, _)| Some((lane, next?)))
    }
}

impl Visible {
    /// `edit` returns by how many they grew. `from` is the lane that one leaves.
    pub(super) fn edit(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        from: Option<LaneId>,
        now: Millis,
        edit: impl FnOnce(&mut OffsetSet) -> i64,
    ) -> i64 {
        let is_within_limits = self.is_within_limits(ledger, tenant, now);
        let waiting = self.by_tenant.entry(tenant).or_insert_with(|| {
            let (tenant_lanes, offsets) = (TenantLanes::of(ledger, tenant), OffsetSet::default());
            self.tenants_in_main += u64::from(tenant_lanes == MAIN);
            Waiting { offsets, count: 0, tenant_lanes, head: None, is_in_line: false }
        });
        let before = Standing::of(waiting);

        let growth = edit(&mut waiting.offsets);
        let stale = self.ages.set_aside(ledger, tenant, &mut waiting.offsets, now);
        for (growth, from) in [(growth, from), (-(stale as i64), None)] {
            waiting.count = waiting.count.strict_add_signed(growth);
            self.count = self.count.strict_add_signed(growth);
            self.depths.resize(&mut waiting.tenant_lanes, growth, from);
        }
        if ledger.policy.isolation == Isolation::Overflow
            && waiting.tenant_lanes == MAIN
            && !self.is_filling
        {
            let (count, depth) = (waiting.count, self.depths.get(LaneId::Main));
            let floods = count >= MIN_FLOOD.max(FLOOD_A_WORKER * self.fleet.size())
                && count * self.tenants_in_main.max(4) >= 2 * depth;
            if floods || self.scheduler.stands_out(tenant, at(now)) {
                waiting.tenant_lanes = TenantLanes::Whole(LaneId::Overflow);
                self.tenants_in_main -= 1;
                self.depths.change(LaneId::Main, -(count as i64));
                self.depths.change(LaneId::Overflow, count as i64);
            }
        }

        let is_oldest = |&first: &Offset| {
            ledger.tenants.get(&tenant).and_then(|t| t.messages.first()) == Some(first)
        };
        let head =
            waiting.offsets.first().filter(|first| !ledger.settings.is_fifo || is_oldest(first));
        if let Some(old) =
            std::mem::replace(&mut waiting.head, head).filter(|&old| Some(old) != head)
        {
            self.parked.remove(old);
        }
        waiting.is_in_line =
            is_within_limits && head.is_some_and(|head| !self.parked.contains(head));

        let after = Standing::of(waiting);
        if after != before {
            self.change_lines(ledger, tenant, &before, &after, now);
        }
        if after.next.is_some()
            && (before.next.is_none() || after.tenant_lanes != before.tenant_lanes)
        {
            self.wake(ledger, tenant, &after.tenant_lanes);
        }
        if !after.is_waiting {
            self.tenants_in_main -= u64::from(after.tenant_lanes == MAIN);
            self.by_tenant.remove(&tenant);
            self.paused.remove(tenant);
            self.scheduler.drained(tenant, at(now));
        }
        growth
    }

    fn change_lines(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        before: &Standing,
        after: &Standing,
        now: Millis,
    ) {
        let (line, weight) = (after.fair_line(ledger), || ledger.rules(tenant).weight);
        if after.is_waiting && (!before.is_waiting || line != before.fair_line(ledger)) {
            self.scheduler.backlogged(tenant, weight(), line, at(now));
        }
        for (lane, offset) in after.heads(ledger) {
            let weight = if lane == LaneId::Own(tenant) { weight() } else { Weight::ONE };
            self.lanes.enter(lane, MessageKey { offset, tenant }, weight);
        }
        let is_left = |head: &_| !after.heads(ledger).any(|kept| kept == *head);
        for (lane, offset) in before.heads(ledger).filter(is_left) {
            self.lanes.leave(lane, MessageKey { offset, tenant });
        }
    }

    fn wake(&mut self, ledger: &Ledger, tenant: TenantId, tenant_lanes: &TenantLanes) {
        let Some(woken) = &mut self.woken else { return };
        let lanes = tenant_lanes.shares(1).filter_map(|(lane, _)| lane.named());
        woken.extend(lanes.map(|lane| Source::new(Some(lane), None)));
        woken.extend(ledger.tenants.get(&tenant).map(|t| Source::new(None, Some(t.name.clone()))));
    }
}
