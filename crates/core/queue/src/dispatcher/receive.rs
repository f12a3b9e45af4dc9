//! Leases the messages of one receive.

use std::time::Duration;

use fairtail_fair::Fleet;

use super::state::Dispatcher;
use crate::ids::{Millis, Offset};
use crate::lane::ReceiveScope;
use crate::ledger::Ledger;
use crate::order::{Selected, Selector};
use crate::proto::{Lease, MessageKey};

const RETRYABLE_FOR: Millis = 5 * 60 * 1000;
const MAX_DEAD_LETTERS_PER_RECEIVE: usize = 1000;

#[derive(Debug, Clone, Copy, Default)]
pub struct ReceiveOptions {
    pub max_messages: usize,
    pub visibility_timeout: Millis,
    /// A hash of the id with which the receive can be retried; zero for none.
    pub attempt_id: u64,
    /// A message that has been received this often departs to the dead-letter queue instead.
    pub max_receives: Option<u32>,
    pub dead_letter_queue: u64,
    /// The poll's wait time is up, so automatic headroom does not hold it.
    pub is_last_chance: bool,
}

impl Dispatcher {
    fn selector(
        &mut self,
        ledger: &Ledger,
        scope: &ReceiveScope,
        is_last_chance: bool,
        now: Millis,
    ) -> Option<Selector> {
        let selector = Selector::resolve(ledger, scope)?;
        let is_quiet_only =
            scope.uses_shared_fleet() && self.visible.is_reserved(ledger, is_last_chance, now);
        if is_quiet_only {
            let next_window = Fleet::next_window(Duration::from_millis(now));
            self.headroom_deadline = Some(next_window.as_millis() as Millis);
        }
        Some(Selector { is_quiet_only, ..selector })
    }

    pub(crate) fn awaits_fetch(
        &mut self,
        ledger: &Ledger,
        scope: &ReceiveScope,
        is_last_chance: bool,
        now: Millis,
    ) -> bool {
        self.visible.parked.lowest().is_some()
            && self.selector(ledger, scope, is_last_chance, now).is_some_and(|selector| {
                !selector.is_quiet_only && self.visible.first_parked(selector).is_some()
            })
    }

    /// Dead letters come among the leases as departures, and do not count towards `max_messages`.
    pub(crate) fn receive(
        &mut self,
        ledger: &Ledger,
        options: ReceiveOptions,
        scope: &ReceiveScope,
        is_readable: &mut impl FnMut(Offset) -> bool,
        now: Millis,
    ) -> Vec<Lease> {
        let Some(selector) = self.selector(ledger, scope, options.is_last_chance, now) else {
            return Vec::new();
        };
        let receive = self.next_receive();
        let is_dedicated_consumer = selector.tenant.is_some();
        let mut leases = Vec::<Lease>::new();
        let mut delivered = 0;
        while delivered < options.max_messages
            && leases.len() - delivered < MAX_DEAD_LETTERS_PER_RECEIVE
        {
            // A FIFO queue gives as much of one group as it can, since the group is then locked.
            // Only another dead letter may follow a dead letter that has not been moved yet.
            let last = leases.last().filter(|_| ledger.settings.is_fifo);
            let following = last.and_then(|last| {
                let next = self.visible.following(ledger, last.message)?;
                let may_follow = last.departure == 0 || self.is_dead_letter(next, options);
                (may_follow && is_readable(next.offset))
                    .then(|| self.visible.take_following(ledger, next, selector, now))?
            });
            let Some(Selected { message, lane, is_noisy }) =
                following.or_else(|| self.visible.take_next(ledger, selector, now, is_readable))
            else {
                break;
            };
            if self.is_dead_letter(message, options) {
                let to = options.dead_letter_queue;
                let lease = self.depart(Lease { message, to, ..Lease::default() }, now);
                self.visible.job_ended(ledger, &Lease { is_dedicated_consumer, ..lease }, now);
                leases.push(lease);
                if self.visible.skips.next(|| Some(())).is_none() {
                    break;
                }
                continue;
            }
            let last = self.returned.remove(&message);
            self.stats.traffic.received += 1;
            if last.is_none() {
                let wait = now.saturating_sub(self.visible.max_age.sent_by(ledger, message.offset));
                self.stats.count_wait(wait, is_noisy, now);
            }
            leases.push(Lease {
                message,
                receive_count: last.map_or(1, |last| last.receive_count.saturating_add(1)),
                first_received: last.map_or(now, |last| last.first_received),
                received: now,
                hidden_until: now + options.visibility_timeout,
                receive_id: receive,
                lane: lane.number(),
                is_dedicated_consumer,
                ..Lease::default()
            });
            delivered += 1;
        }
        for (position, lease) in (0..).zip(leases.iter_mut().filter(|lease| lease.departure == 0)) {
            if options.attempt_id != 0 {
                lease.attempt_id = options.attempt_id;
                lease.position = position;
                lease.batch_size = delivered as u32;
            }
            if scope.uses_shared_fleet() {
                self.visible.fleet.start(receive, Duration::from_millis(now));
            }
            self.in_flight.insert(*lease);
        }
        leases
    }

    fn is_dead_letter(&self, message: MessageKey, options: ReceiveOptions) -> bool {
        let has_had =
            |max| self.returned.get(&message).is_some_and(|last| last.receive_count >= max);
        options.max_receives.is_some_and(has_had)
    }

    /// Renews the leases of the last receive with this attempt id, unless any of them has changed.
    pub(crate) fn retry_receive(&mut self, options: ReceiveOptions, now: Millis) -> Vec<Lease> {
        let mut leases: Vec<_> = self.in_flight.with_attempt_id(options.attempt_id).collect();
        let latest = leases.iter().map(|lease| lease.received).max();
        leases
            .retain(|lease| Some(lease.received) == latest && now < lease.received + RETRYABLE_FOR);
        leases.sort_by_key(|lease| lease.position);
        let is_whole = (0..).zip(&leases).all(|(position, lease)| {
            lease.position == position && lease.batch_size as usize == leases.len()
        });
        if !is_whole {
            return Vec::new();
        }
        let renew = |lease: Lease| {
            // The lease must differ, so that the first receive can no longer release it.
            let wanted = now + options.visibility_timeout;
            let hidden_until = wanted + u64::from(wanted == lease.hidden_until);
            self.in_flight.insert(Lease { hidden_until, ..lease })
        };
        leases.into_iter().map(renew).collect()
    }
}
