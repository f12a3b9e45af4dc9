//! The promises of queues.

use std::collections::{BTreeMap, BTreeSet};

use crate::coverage::{Mark, mark, mark_if};
use crate::history::{Delivery, History, Send};
use crate::time::Millis;
use crate::violation::{Verdict, require};

/// A standard queue starts to commit a lease within 20 ms. The rest is for the disks and the network.
const LEASE_COMMIT_TIME: Millis = 200;
/// A leader that is cut off may take itself for the leader this long after another is elected.
const DEPOSED_LEADER_TIME: Millis = 3000;

pub(super) fn check(history: &History) -> Verdict {
    deliveries_are_what_was_sent(history)?;
    repeated_sends_are_stored_once(history)?;
    dead_letters_move_once(history)?;
    acknowledged_sends_are_kept_until_deleted(history)?;
    deleted_messages_are_not_delivered(history)?;
    messages_in_flight_stay_hidden(history)?;
    fifo_groups_keep_their_order(history)?;
    fifo_groups_have_one_consumer(history)
}

/// Each group is in the order in which its leases were granted.
fn group_by<'a, K: Ord>(
    deliveries: impl IntoIterator<Item = &'a Delivery>,
    key: impl Fn(&'a Delivery) -> K,
) -> Vec<Vec<&'a Delivery>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for delivery in deliveries {
        groups.entry(key(delivery)).or_default().push(delivery);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.iter_mut().for_each(|group| group.sort_by_key(|delivery| delivery.granted));
    groups
}

/// The deliveries of each message in each queue. A message that moves back has a new offset.
fn by_message(history: &History) -> Vec<Vec<&Delivery>> {
    group_by(&history.deliveries, |delivery| (delivery.queue, delivery.offset))
}

fn by_fifo_group(history: &History) -> Vec<Vec<&Delivery>> {
    let fifo = history.deliveries.iter().filter(|delivery| delivery.queue.is_fifo);
    group_by(fifo, |delivery| (delivery.queue, &delivery.tenant))
}

/// Each delivery, with each later one.
fn pairs<'a>(deliveries: &[&'a Delivery]) -> impl Iterator<Item = (&'a Delivery, &'a Delivery)> {
    let with_later = |(n, &earlier)| deliveries[n + 1..].iter().map(move |&later| (earlier, later));
    deliveries.iter().enumerate().flat_map(with_later)
}

impl Delivery {
    /// Whether the message is where it was sent to, and has never moved.
    fn is_original(&self) -> bool {
        !self.queue.holds_dead_letters && self.number.map(u128::from) == Some(self.id)
    }

    /// The earliest end of its lease, for a receive that is served at `time`.
    fn hidden_until(&self, time: Millis) -> Millis {
        let as_granted = self.granted + self.visibility;
        let Some(change) = self.change else { return as_granted };
        let as_changed = change.attempt.began + change.visibility;
        let is_changed = change.attempt.acknowledged.is_some_and(|at| at < time);
        if is_changed { as_changed } else { as_changed.min(as_granted) }
    }
}

fn deliveries_are_what_was_sent(history: &History) -> Verdict {
    let sends: BTreeMap<_, _> = history.sends.iter().map(|send| (send.number, send)).collect();
    for delivery in &history.deliveries {
        let is_its_send = |send: &&&Send| {
            send.tenant == delivery.tenant && send.queue.is_fifo == delivery.queue.is_fifo
        };
        let send = delivery.number.and_then(|number| sends.get(&number)).filter(is_its_send);
        require!(Integrity, send.is_some(), "nobody sent {delivery:?}");
        // The other checks rely on this time.
        let is_during_call = (delivery.call.start..=delivery.call.end).contains(&delivery.granted);
        require!(
            Integrity,
            is_during_call,
            "the lease did not begin during the call: {delivery:?}"
        );
        if let Some(send) = send.filter(|send| send.delay > 0) {
            mark(Mark::DelayedDelivery);
            let is_due = delivery.granted >= send.attempt.began + send.delay;
            require!(Delays, is_due, "{send:?} came early, in {delivery:?}");
        }
    }
    for (earlier, later) in by_message(history).iter().flat_map(|message| pairs(message)) {
        require!(Integrity, earlier.id == later.id, "one offset has {earlier:?} and {later:?}");
    }
    Ok(())
}

fn repeated_sends_are_stored_once(history: &History) -> Verdict {
    let acknowledged = history.sends.iter().filter_map(|send| Some((send.number, send.offset?)));
    let originals = history.deliveries.iter().filter(|delivery| delivery.is_original());
    let delivered = originals.filter_map(|delivery| Some((delivery.number?, delivery.offset)));
    let mut offsets = BTreeMap::new();
    for (number, offset) in acknowledged.chain(delivered) {
        let first = *offsets.entry(number).or_insert(offset);
        require!(Deduplication, first == offset, "message {number} is at {first} and at {offset}");
    }
    Ok(())
}

fn dead_letters_move_once(history: &History) -> Verdict {
    let dead = history.deliveries.iter().filter(|delivery| delivery.queue.holds_dead_letters);
    for letter in group_by(dead, |delivery| (delivery.queue, delivery.id)) {
        mark(Mark::DeadLetter);
        for (one, other) in pairs(&letter) {
            require!(DeadLetters, one.offset == other.offset, "it moved twice: {one:?}, {other:?}");
        }
    }
    // A redrive changes the id, so a second one shows only in what is left at the end.
    let left = history.deliveries.iter().filter(|delivery| delivery.is_read_back);
    for copies in group_by(left, |delivery| delivery.number) {
        mark_if(!copies[0].is_original() && !copies[0].queue.holds_dead_letters, Mark::Redriven);
        require!(DeadLetters, copies.len() == 1, "one message is left twice: {copies:?}");
    }
    Ok(())
}

/// Every queue is empty at the end of a run, so a consumer must have deleted each message.
fn acknowledged_sends_are_kept_until_deleted(history: &History) -> Verdict {
    let deletes = history.deliveries.iter().filter(|delivery| delivery.delete.is_some());
    let deleted: BTreeSet<_> = deletes.filter_map(|delivery| delivery.number).collect();
    for send in history.sends.iter().filter(|send| send.attempt.acknowledged.is_some()) {
        require!(Durability, deleted.contains(&send.number), "{send:?} is lost");
    }
    Ok(())
}

fn deleted_messages_are_not_delivered(history: &History) -> Verdict {
    for (earlier, later) in by_message(history).iter().flat_map(|message| pairs(message)) {
        let deleted = earlier.delete.and_then(|delete| delete.acknowledged);
        let came_back = deleted.is_some_and(|deleted| deleted < later.granted);
        require!(Deletion, !came_back, "{earlier:?} came back in {later:?}");
    }
    Ok(())
}

fn messages_in_flight_stay_hidden(history: &History) -> Verdict {
    for (earlier, later) in by_message(history).iter().flat_map(|message| pairs(message)) {
        let mut elections = (history.elections.iter())
            .filter(|election| election.log == history.queue_logs[earlier.queue.name])
            .filter(|election| election.at <= later.granted);
        let has_new_leader = elections.any(|e| earlier.granted <= e.at + DEPOSED_LEADER_TIME);
        mark(if has_new_leader { Mark::RedeliveryAfterElection } else { Mark::Redelivery });
        let is_excused = has_new_leader && may_be_uncommitted(history, earlier, later.granted);
        let is_due = later.granted >= earlier.hidden_until(later.granted);
        require!(Leases, is_due || is_excused, "{earlier:?} was in flight during {later:?}");
    }
    Ok(())
}

/// A standard queue answers a receive before it commits the lease, so a fault at that moment can
/// lose the lease with the leader.
fn may_be_uncommitted(history: &History, delivery: &Delivery, time: Millis) -> bool {
    let committing = delivery.granted..delivery.call.end + LEASE_COMMIT_TIME;
    let is_disrupted = (history.disruptions.iter())
        .any(|fault| fault.start <= committing.end && committing.start <= fault.end);
    let changed = delivery.change.and_then(|change| change.attempt.acknowledged);
    !delivery.queue.is_fifo && is_disrupted && changed.is_none_or(|at| time <= at)
}

fn fifo_groups_keep_their_order(history: &History) -> Verdict {
    for group in by_fifo_group(history) {
        for (earlier, later) in pairs(&group) {
            if earlier.is_original() && later.is_original() {
                let is_as_sent = earlier.offset.cmp(&later.offset) == earlier.id.cmp(&later.id);
                require!(FifoOrder, is_as_sent, "stored out of order: {earlier:?}, {later:?}");
            }
            if later.offset < earlier.offset {
                // A receive gives a run of the group, and whatever is not deleted comes again.
                let is_redelivery = earlier.receive != later.receive
                    && (group.iter()).any(|given| {
                        (given.receive, given.offset) == (earlier.receive, later.offset)
                    });
                require!(FifoOrder, is_redelivery, "{earlier:?} passed {later:?}");
            }
        }
    }
    Ok(())
}

fn fifo_groups_have_one_consumer(history: &History) -> Verdict {
    for group in by_fifo_group(history) {
        for (earlier, later) in pairs(&group).filter(|(a, b)| a.receive != b.receive) {
            mark(Mark::FifoGroupChangedHands);
            let is_deleted = earlier.delete.is_some_and(|delete| delete.began <= later.granted);
            let is_free = is_deleted || earlier.hidden_until(later.granted) <= later.granted;
            require!(FifoExclusion, is_free, "{earlier:?} held the group during {later:?}");
        }
    }
    Ok(())
}
