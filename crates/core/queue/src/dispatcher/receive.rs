//! Chooses the messages of one receive.

use std::time::Duration;

use fairtail_fair::Fleet;

use super::Dispatcher;
use crate::ledger::Ledger;
use crate::order::{Choice, Taken, resolve};
use crate::{Lease, MessageKey, Millis, Offset, Source};

const REPEATABLE_FOR: Millis = 5 * 60 * 1000;
const MAX_DEAD_LETTERS: usize = 1000;

#[derive(Debug, Clone, Copy, Default)]
pub struct Ask {
    pub most: usize,
    pub timeout: Millis,
    /// A hash of the id under which it can be repeated; zero for none.
    pub request: u64,
    /// A message that has been received this often departs instead.
    pub most_receives: Option<u32>,
    pub dead_letters_to: u64,
    /// Its time is up, so automatic headroom does not hold it.
    pub is_last_chance: bool,
}

impl Dispatcher {
    fn choice(
        &mut self,
        ledger: &Ledger,
        source: &Source,
        is_last_chance: bool,
        now: Millis,
    ) -> Option<Choice> {
        let (tenant, lane) = resolve(ledger, source)?;
        let is_quiet_only =
            source.is_common() && self.visible.is_reserved(ledger, is_last_chance, now);
        if is_quiet_only {
            self.review_at =
                Some(Fleet::next_review(Duration::from_millis(now)).as_millis() as Millis);
        }
        Some(Choice { tenant, lane, is_quiet_only })
    }

    pub(crate) fn awaits_fetch(
        &mut self,
        ledger: &Ledger,
        source: &Source,
        is_last_chance: bool,
        now: Millis,
    ) -> bool {
        self.visible.parked.lowest().is_some()
            && self.choice(ledger, source, is_last_chance, now).is_some_and(|choice| {
                !choice.is_quiet_only && self.visible.first_parked(choice).is_some()
            })
    }

    /// The departures come among the leases, and do not count towards `most`.
    pub(crate) fn receive(
        &mut self,
        ledger: &Ledger,
        ask: Ask,
        source: &Source,
        is_at_hand: &mut impl FnMut(Offset) -> bool,
        now: Millis,
    ) -> Vec<Lease> {
        let Some(choice) = self.choice(ledger, source, ask.is_last_chance, now) else {
            return Vec::new();
        };
        let (receive, is_dedicated_consumer) = (self.next_receive(), choice.tenant.is_some());
        let (mut leases, mut given) = (Vec::<Lease>::new(), 0);
        while given < ask.most && leases.len() - given < MAX_DEAD_LETTERS {
            // A FIFO queue gives as much of one group as it can, since the group is then locked.
            // Only other dead letters pass one that has not left yet.
            let last = leases.last().filter(|_| ledger.settings.is_fifo);
            let following = last.and_then(|last| {
                let next = self.visible.following(ledger, last.message)?;
                ((last.departure == 0 || self.is_dead(next, ask)) && is_at_hand(next.offset))
                    .then(|| self.visible.take_along(ledger, next, choice, now))?
            });
            let Some(Taken { message, lane, is_noisy }) =
                following.or_else(|| self.visible.take_next(ledger, choice, now, is_at_hand))
            else {
                break;
            };
            if self.is_dead(message, ask) {
                let lease = self
                    .depart(Lease { message, to: ask.dead_letters_to, ..Lease::default() }, now);
                self.visible.work_ended(ledger, &Lease { is_dedicated_consumer, ..lease }, now);
                leases.push(lease);
                continue;
            }
            let last = self.returned.remove(&message.offset);
            self.tally.traffic.received += 1;
            if last.is_none() {
                self.count_wait(ledger, message.offset, is_noisy, now);
            }
            leases.push(Lease {
                message,
                attempt: last.map_or(1, |last| last.attempt.saturating_add(1)),
                first_received: last.map_or(now, |last| last.first_received),
                received: now,
                hidden_until: now + ask.timeout,
                receive,
                lane: lane.number(),
                is_dedicated_consumer,
                ..Lease::default()
            });
            given += 1;
        }
        for (place, lease) in (0..).zip(leases.iter_mut().filter(|lease| lease.departure == 0)) {
            if ask.request != 0 {
                (lease.request, lease.place, lease.places) = (ask.request, place, given as u32);
            }
            if source.is_common() {
                self.visible.fleet.start(receive, Duration::from_millis(now));
            }
            self.hide(*lease);
        }
        leases
    }

    fn is_dead(&self, message: MessageKey, ask: Ask) -> bool {
        let has_had =
            |most| self.returned.get(&message.offset).is_some_and(|last| last.attempt >= most);
        ask.most_receives.is_some_and(has_had)
    }

    /// The leases of an earlier receive with this request's id, renewed, unless one has changed.
    pub(crate) fn repeat(&mut self, ask: Ask, now: Millis) -> Vec<Lease> {
        let offsets = self.requests.range((ask.request, 0)..=(ask.request, Offset::MAX));
        let mut leases: Vec<_> =
            offsets.filter_map(|&(_, offset)| self.in_flight.get(offset)).collect();
        let latest = leases.iter().map(|lease| lease.received).max();
        leases.retain(|lease| {
            Some(lease.received) == latest && now < lease.received + REPEATABLE_FOR
        });
        leases.sort_by_key(|lease| lease.place);
        if !(0..)
            .zip(&leases)
            .all(|(n, lease)| (lease.place, lease.places as usize) == (n, leases.len()))
        {
            return Vec::new();
        }
        let renew = |lease: Lease| {
            // It must differ, so that the first receive can no longer take it back.
            let hidden_until =
                now + ask.timeout + u64::from(now + ask.timeout == lease.hidden_until);
            self.hide(Lease { hidden_until, ..lease })
        };
        leases.into_iter().map(renew).collect()
    }
}
