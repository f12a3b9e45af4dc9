//! Finds the tenants that stand out. It changes nothing.
//!
//! It runs on the driver, so it reads each of two maps straight through, and looks up only the
//! tenants that have lately been served.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fairtail_fair::Usage;

use super::placing::MIN_FLOOD;
use super::tenant_lanes::TenantLanes;
use super::{LaneId, Visible, Waiting, at};
use crate::ledger::Ledger;
use crate::policy::{Isolation, Rules};
use crate::{Millis, Offset, TenantId, TenantReport, TenantStats};

const MAX_NOISY: usize = 20;
const MAX_BY_EACH_MEASURE: usize = 10;

/// The tenants with the highest scores, highest first. Of equals, the earliest come first.
#[derive(Default)]
struct Top<const MAX: usize>(Vec<(u64, Reverse<TenantId>)>);

impl<const MAX: usize> Top<MAX> {
    fn offer(&mut self, score: u64, id: TenantId) {
        let entry = (score, Reverse(id));
        if self.0.get(MAX - 1).is_none_or(|last| entry > *last) {
            self.0.truncate(MAX - 1);
            self.0.insert(self.0.partition_point(|kept| *kept > entry), entry);
        }
    }
}

impl Visible {
    pub(crate) fn tenant_stats(&self, ledger: &Ledger, now: Millis) -> TenantStats {
        let (mut noisy, mut noisiest) = (BTreeSet::new(), Top::<MAX_NOISY>::default());
        let [mut busiest, mut deepest, mut oldest] = <[Top<MAX_BY_EACH_MEASURE>; 3]>::default();
        let mut quiet_visible = self.count;
        let mut quiet_in_flight = self.scheduler.all_running() + self.aside.values().sum::<u64>();
        for (id, usage) in self.scheduler.usages(at(now)) {
            let worker_micros = usage.worker_time.as_micros() as u64;
            busiest.offer(worker_micros, id);
            if self.is_noisy(ledger, id, usage) {
                noisy.insert(id);
                noisiest.offer(worker_micros, id);
                quiet_visible -= self.count_of(id, None);
                quiet_in_flight -= self.running(id);
            }
        }
        let mut quiet_oldest = None;
        for (&id, waiting) in &self.by_tenant {
            let Some(first) = waiting.head.or_else(|| waiting.offsets.first()) else { continue };
            deepest.offer(waiting.count, id);
            oldest.offer(Offset::MAX - first, id);
            if quiet_oldest.is_none_or(|known| first < known) && !noisy.contains(&id) {
                quiet_oldest = Some(first);
            }
        }

        let quiet_oldest_age = self.age(ledger, quiet_oldest, now);
        let oldest_age = self.age(ledger, oldest.0.first().map(|top| Offset::MAX - top.0), now);
        let all = [noisiest.0, busiest.0, deepest.0, oldest.0].into_iter().flatten();
        let mut listed = BTreeSet::new();
        let ids = all.map(|(_, Reverse(id))| id).filter(|&id| listed.insert(id));
        TenantStats {
            taken_at: now,
            tenants: ledger.tenants.len() as u64,
            noisy_tenants: noisy.len() as u64,
            // An earlier message's age may be known less exactly.
            oldest_age: oldest_age.max(quiet_oldest_age),
            quiet_visible,
            quiet_in_flight,
            quiet_oldest_age,
            top: ids.map(|id| self.tenant_report(ledger, id, now)).collect(),
        }
    }

    pub(crate) fn tenant_report(&self, ledger: &Ledger, id: TenantId, now: Millis) -> TenantReport {
        let usage = self.scheduler.usage(id, at(now));
        let oldest = self.by_tenant.get(&id).and_then(|waiting| waiting.offsets.first());
        TenantReport {
            name: ledger.name(id).into(),
            visible: self.count_of(id, None),
            in_flight: self.running(id),
            oldest_age: self.age(ledger, oldest, now),
            worker_micros: usage.worker_time.as_micros() as u64,
            is_noisy: self.is_noisy(ledger, id, usage),
        }
    }

    /// Whether operators are told that a tenant is noisy, which the scheduler's test does not settle.
    pub(super) fn is_noisy(&self, ledger: &Ledger, id: TenantId, usage: Usage) -> bool {
        let Some(Waiting { tenant_lanes, count, .. }) = self.by_tenant.get(&id) else {
            return false;
        };
        let is_deep = *count >= MIN_FLOOD && count * self.by_tenant.len() as u64 >= self.count;
        if !usage.is_noisy {
            // A limit takes away a flood's worker time. Its waits are still no quiet tenant's.
            let is_limited = |r: &Rules| r.max_in_flight.is_some() || r.receive_rate.is_some();
            return is_deep && !usage.worker_time.is_zero() && is_limited(ledger.rules(id));
        }
        // In arrival order a flood gives its victims a backlog too, and then a run of worker time.
        let takes_turns = ledger.policy.isolation == Isolation::Fair
            || matches!(tenant_lanes, TenantLanes::Whole(LaneId::Own(_) | LaneId::Overflow));
        takes_turns || usage.stands_out || is_deep
    }

    fn age(&self, ledger: &Ledger, offset: Option<Offset>, now: Millis) -> Millis {
        offset.map_or(0, |offset| now.saturating_sub(self.ages.sent_by(ledger, offset)))
    }
}
