//! The leases that hide a message now, and the indexes over them.

use std::collections::{BTreeMap, BTreeSet};

use fairtail_fair::DeliveryId;

use crate::collections::Timers;
use crate::ids::Millis;
use crate::proto::{Lease, MessageKey, MessageRun};

/// A lease, and the fleet's name for it while a consumer has its message.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub lease: Lease,
    pub delivery: Option<DeliveryId>,
}

#[derive(Default)]
pub(super) struct InFlight {
    leases: Timers<MessageKey, Entry>,
    /// The leases of the receives that can be retried.
    by_attempt_id: BTreeSet<(u64, MessageKey)>,
    /// How many messages consumers have from each lane, by the lane's number.
    by_lane: BTreeMap<u32, u64>,
    being_shed: usize,
}

impl InFlight {
    pub(super) fn len(&self) -> u64 {
        self.leases.len() as u64
    }

    pub(super) fn count_from_lane(&self, lane: u32) -> u64 {
        self.by_lane.get(&lane).copied().unwrap_or(0)
    }

    pub(super) fn being_shed(&self) -> usize {
        self.being_shed
    }

    pub(super) fn get(&self, message: MessageKey) -> Option<Lease> {
        self.entry(message).map(|entry| entry.lease)
    }

    pub(super) fn entry(&self, message: MessageKey) -> Option<Entry> {
        self.leases.get(message).copied()
    }

    pub(super) fn with_attempt_id(&self, id: u64) -> impl Iterator<Item = Lease> {
        let from_first = self.by_attempt_id.range((id, MessageKey::default())..);
        let messages = from_first.take_while(move |&&(next, _)| next == id);
        messages.filter_map(|&(_, message)| self.get(message))
    }

    pub(super) fn next_expiry(&self) -> Option<Millis> {
        self.leases.next_due()
    }

    /// Replaces the message's lease if it has one, and returns the new lease. Its delivery stays.
    pub(super) fn insert(&mut self, lease: Lease) -> Lease {
        self.insert_delivery(lease, self.entry(lease.message).and_then(|entry| entry.delivery))
    }

    pub(super) fn insert_delivery(&mut self, lease: Lease, delivery: Option<DeliveryId>) -> Lease {
        let entry = Entry { lease, delivery };
        if let Some(replaced) = self.leases.insert(lease.message, lease.hidden_until, entry) {
            self.unindex(&replaced.lease);
        }
        if lease.attempt_id != 0 {
            self.by_attempt_id.insert((lease.attempt_id, lease.message));
        }
        *self.by_lane.entry(lease.lane).or_default() += u64::from(lease.receive_id != 0);
        self.being_shed += usize::from(lease.is_shed);
        lease
    }

    pub(super) fn remove(&mut self, message: MessageKey) -> Option<Entry> {
        self.leases.remove(message).inspect(|entry| self.unindex(&entry.lease))
    }

    pub(super) fn pop_expired(&mut self, now: Millis) -> Option<Entry> {
        self.leases.pop_due(now).map(|(_, entry)| entry).inspect(|entry| self.unindex(&entry.lease))
    }

    pub(super) fn pop_in(&mut self, range: MessageRun) -> Option<Entry> {
        self.remove(self.leases.first_key_in(range.keys())?)
    }

    fn unindex(&mut self, lease: &Lease) {
        self.by_attempt_id.remove(&(lease.attempt_id, lease.message));
        *self.by_lane.entry(lease.lane).or_default() -= u64::from(lease.receive_id != 0);
        self.being_shed -= usize::from(lease.is_shed);
    }
}
