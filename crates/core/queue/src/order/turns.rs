//! Chooses the message that a poll gets next.

use fairtail_fair::{Headroom, Turn};

use super::tenant_lanes::TenantLanes;
use super::{LaneId, Visible, at};
use crate::ledger::Ledger;
use crate::policy::Isolation;
use crate::{MessageKey, Millis, Offset, TenantId};

const MAX_PARKED_LOOKED_AT: usize = 1000;

/// Which messages a poll may have.
#[derive(Clone, Copy)]
pub(crate) struct Choice {
    pub tenant: Option<TenantId>,
    pub lane: Option<LaneId>,
    pub is_quiet_only: bool,
}

pub(crate) struct Taken {
    pub message: MessageKey,
    pub lane: LaneId,
    /// As its tenant was before this message left its backlog.
    pub is_noisy: bool,
}

impl Choice {
    fn within(self, lane: LaneId) -> Self {
        Self { lane: Some(lane), ..self }
    }
}

impl Visible {
    /// The lowest offset that these polls could have, were it not being fetched.
    pub(crate) fn first_parked(&self, choice: Choice) -> Option<Offset> {
        let is_chosen = |tenant| self.lane_of(tenant, choice).is_some();
        if let Some(tenant) = choice.tenant {
            let head = self.by_tenant.get(&tenant)?.head;
            return head.filter(|&head| self.parked.contains(head) && is_chosen(tenant));
        }
        let mut parked = self.parked.keys().take(MAX_PARKED_LOOKED_AT);
        parked.find(|key| is_chosen(key.tenant)).map(|key| key.offset)
    }

    /// Whether the common fleet's next poll is kept for quiet tenants.
    pub(crate) fn is_reserved(
        &mut self,
        ledger: &Ledger,
        is_last_chance: bool,
        now: Millis,
    ) -> bool {
        let headroom = ledger.policy.headroom;
        // Unless its owner asks for that, no poll ends empty while messages are waiting.
        ledger.policy.isolation == Isolation::Fair
            && !(is_last_chance && headroom == Headroom::Auto)
            && self.fleet.is_reserved(headroom, self.scheduler.quiet_workers(at(now)))
    }

    /// Takes the next message that `is_at_hand`, and parks the tenants whose next one is not.
    /// Its work counts as started until [`Self::work_ended`].
    pub(crate) fn take_next(
        &mut self,
        ledger: &Ledger,
        choice: Choice,
        now: Millis,
        is_at_hand: &mut impl FnMut(Offset) -> bool,
    ) -> Option<Taken> {
        loop {
            let (key, lane, is_taken) = match self.next_by_arrival(ledger, choice) {
                Some((key, lane)) => {
                    let is_taken = is_at_hand(key.offset);
                    if is_taken {
                        self.work_resumed(ledger, key.tenant, choice.tenant.is_some(), now);
                    }
                    if is_taken && choice.lane.is_none() && choice.tenant.is_none() {
                        self.lanes.end_turn(lane);
                    }
                    (key, lane, is_taken)
                }
                None => self.start_next_fairly(ledger, choice, now, is_at_hand)?,
            };
            if is_taken {
                return Some(self.hand_out(ledger, key, lane, now));
            }
            self.parked.insert(key);
            self.review(ledger, key.tenant, now);
        }
    }

    /// Takes a FIFO group's next message along with the last, if its lane and its limits allow.
    pub(crate) fn take_along(
        &mut self,
        ledger: &Ledger,
        key: MessageKey,
        choice: Choice,
        now: Millis,
    ) -> Option<Taken> {
        let lane = self.lane_of(key.tenant, choice)?;
        if !self.is_within_limits(ledger, key.tenant, now) {
            return None;
        }
        self.work_resumed(ledger, key.tenant, choice.tenant.is_some(), now);
        Some(self.hand_out(ledger, key, lane, now))
    }

    fn hand_out(&mut self, ledger: &Ledger, key: MessageKey, lane: LaneId, now: Millis) -> Taken {
        let usage = self.scheduler.usage(key.tenant, at(now));
        let is_noisy = self.is_noisy(ledger, key.tenant, usage);
        if let Some(rate) = ledger.rules(key.tenant).receive_rate {
            self.receive_rates.spend(ledger.name(key.tenant), rate, now);
        }
        self.edit(ledger, key.tenant, Some(lane), now, |all| -i64::from(all.remove(key.offset)));
        Taken { message: key, lane, is_noisy }
    }

    fn lane_of(&self, tenant: TenantId, choice: Choice) -> Option<LaneId> {
        let waiting = self.by_tenant.get(&tenant)?;
        let mut lanes = waiting.tenant_lanes.shares(waiting.count).map(|(lane, _)| lane);
        lanes.find(|&lane| choice.lane.is_none_or(|wanted| wanted == lane))
    }

    fn next_by_arrival(&self, ledger: &Ledger, choice: Choice) -> Option<(MessageKey, LaneId)> {
        if let Some(tenant) = choice.tenant {
            let offset = self.by_tenant.get(&tenant).filter(|waiting| waiting.is_in_line)?.head?;
            return Some((MessageKey { offset, tenant }, self.lane_of(tenant, choice)?));
        }
        let first = |lane| {
            let key = self.lanes.first(lane)?;
            // Plain arrival order lets nothing pass a message that is being fetched.
            let passes = (ledger.policy.isolation, lane) == (Isolation::Shared, LaneId::Main)
                && self.first_parked(choice.within(lane)).is_some_and(|parked| parked < key.offset);
            (!passes).then_some((key, lane))
        };
        choice.lane.map_or_else(|| self.lanes.in_turn().find_map(first), first)
    }

    /// Says also whether the message was at hand, and so has started.
    fn start_next_fairly(
        &mut self,
        ledger: &Ledger,
        choice: Choice,
        now: Millis,
        is_at_hand: &mut impl FnMut(Offset) -> bool,
    ) -> Option<(MessageKey, LaneId, bool)> {
        let is_common_only = match (choice.tenant, choice.lane, ledger.policy.isolation) {
            (None, None, _) => false,
            (None, Some(LaneId::Main), Isolation::Fair)
            | (None, Some(LaneId::Overflow), Isolation::Overflow) => true,
            _ => return None,
        };
        let turn = Turn { is_common_only, is_quiet_only: choice.is_quiet_only };
        let mut found = None;
        let (tenant, is_taken) = self.scheduler.start_next(turn, at(now), |tenant| {
            let waiting = &self.by_tenant[&tenant];
            let offset = waiting.head.expect("a tenant in line has a message");
            if let TenantLanes::Whole(lane) = waiting.tenant_lanes {
                found = Some((offset, lane));
            }
            is_at_hand(offset)
        })?;
        let (offset, lane) = found.expect("a tenant in fair order has one lane");
        Some((MessageKey { offset, tenant }, lane, is_taken))
    }
}
