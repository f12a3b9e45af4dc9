//! Looks at every tenant once, to find those that stand out. It changes nothing.

use fairtail_fair::Usage;

use super::placing::LEAST_FLOOD;
use super::seats::Seat;
use super::{LaneId, Visible, Waiting, at};
use crate::ledger::Ledger;
use crate::policy::Isolation;
use crate::{Census, Millis, Offset, TenantId, TenantReport};

const MOST_NOISY: usize = 20;
const MOST_BY_EACH_MEASURE: usize = 10;

#[derive(Clone, Copy)]
struct Row {
    id: TenantId,
    visible: u64,
    in_flight: u64,
    oldest: Option<Offset>,
    worker_micros: u64,
    is_noisy: bool,
}

/// The rows with the highest scores, highest first. Of equals, the earliest stay.
#[derive(Default)]
struct Top<const MOST: usize>(Vec<(u64, Row)>);

impl<const MOST: usize> Top<MOST> {
    fn offer(&mut self, score: u64, row: Row) {
        if score > self.0.get(MOST - 1).map_or(0, |last| last.0) {
            self.0.truncate(MOST - 1);
            self.0.insert(self.0.partition_point(|kept| kept.0 >= score), (score, row));
        }
    }
}

impl Visible {
    pub(crate) fn census(&self, ledger: &Ledger, now: Millis) -> Census {
        let tenants = ledger.tenants.len() as u64;
        let mut census = Census { taken_at: now, tenants, ..Census::default() };
        let mut noisy = Top::<MOST_NOISY>::default();
        let [mut busiest, mut deepest, mut oldest] = <[Top<MOST_BY_EACH_MEASURE>; 3]>::default();
        let mut quiet_oldest = None;
        // Both are in the order of ids, which spares a search for each tenant.
        let mut all_waiting = self.by_tenant.iter().peekable();
        for &id in ledger.tenants.keys() {
            let waiting = all_waiting.next_if(|&(&next, _)| next == id);
            let row = self.row(ledger, id, waiting.map(|(_, waiting)| waiting), now);
            if row.is_noisy {
                census.noisy_tenants += 1;
                noisy.offer(row.worker_micros, row);
            } else {
                census.quiet_visible += row.visible;
                census.quiet_in_flight += row.in_flight;
                quiet_oldest = quiet_oldest.into_iter().chain(row.oldest).min();
            }
            busiest.offer(row.worker_micros, row);
            deepest.offer(row.visible, row);
            oldest.offer(row.oldest.map_or(0, |offset| Offset::MAX - offset), row);
        }

        let age = |offset| self.age(ledger, offset, now);
        census.quiet_oldest_age = age(quiet_oldest);
        // An earlier message's age may be known less exactly.
        census.oldest_age =
            age(oldest.0.first().and_then(|(_, row)| row.oldest)).max(census.quiet_oldest_age);
        let mut listed = Vec::new();
        for (_, row) in [noisy.0, busiest.0, deepest.0, oldest.0].into_iter().flatten() {
            if !listed.contains(&row.id) {
                listed.push(row.id);
                census.top.push(self.describe(ledger, row, now));
            }
        }
        census
    }

    pub(crate) fn tenant_report(&self, ledger: &Ledger, id: TenantId, now: Millis) -> TenantReport {
        self.describe(ledger, self.row(ledger, id, self.by_tenant.get(&id), now), now)
    }

    /// Whether operators are told that a tenant is noisy. In arrival order a flood gives its victims
    /// a backlog too, and then a run of worker time, so there it takes more than the scheduler asks.
    pub(super) fn is_noisy(
        &self,
        ledger: &Ledger,
        waiting: Option<&Waiting>,
        usage: Usage,
    ) -> bool {
        let Some(Waiting { seat, count, .. }) = waiting.filter(|_| usage.is_noisy) else {
            return false;
        };
        let takes_turns = ledger.policy.isolation == Isolation::Fair
            || matches!(seat, Seat::Whole(LaneId::Own(_) | LaneId::Overflow));
        let is_deep = *count >= LEAST_FLOOD && count * self.by_tenant.len() as u64 > self.count;
        takes_turns || usage.stands_out || is_deep
    }

    fn row(&self, ledger: &Ledger, id: TenantId, waiting: Option<&Waiting>, now: Millis) -> Row {
        let usage = self.scheduler.usage(id, at(now));
        Row {
            id,
            visible: waiting.map_or(0, |waiting| waiting.count),
            in_flight: self.running(id),
            oldest: waiting.and_then(|waiting| waiting.offsets.first()),
            worker_micros: usage.worker_time.as_micros() as u64,
            is_noisy: self.is_noisy(ledger, waiting, usage),
        }
    }

    fn describe(&self, ledger: &Ledger, row: Row, now: Millis) -> TenantReport {
        let Row { id, visible, in_flight, oldest, worker_micros, is_noisy } = row;
        let (name, oldest_age) = (ledger.name(id).into(), self.age(ledger, oldest, now));
        TenantReport { name, visible, in_flight, oldest_age, worker_micros, is_noisy }
    }

    fn age(&self, ledger: &Ledger, offset: Option<Offset>, now: Millis) -> Millis {
        offset.map_or(0, |offset| now.saturating_sub(self.ages.sent_by(ledger, offset)))
    }
}
