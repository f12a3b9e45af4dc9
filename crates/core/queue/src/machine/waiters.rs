//! Receives that wait for a message. Those of one source are served in the order of arrival, so
//! that no worker starves.

use std::collections::{BTreeMap, BTreeSet};

use fairtail_machine::RequestId;

use crate::{Lease, Millis, ReceiveOptions, Source};

pub(super) struct Waiter {
    pub id: RequestId,
    pub options: ReceiveOptions,
    pub source: Source,
    pub deadline: Millis,
    /// How far the deadline has been extended, to wait for the object store.
    pub extension: Millis,
    pub has_awaited_dead_letters: bool,
    pub leases: Vec<Lease>,
    /// The leases are those of an earlier receive with the same attempt id.
    pub is_repeat: bool,
}

#[derive(Default)]
pub(super) struct Waiters {
    by_id: BTreeMap<RequestId, Waiter>,
    by_source: BTreeMap<Source, BTreeSet<RequestId>>,
    by_deadline: BTreeSet<(Millis, RequestId)>,
    by_attempt: BTreeMap<u64, RequestId>,
    /// The narrow sources that may have a message. Thousands of others can wait at no cost.
    awake: BTreeSet<Source>,
    common: u64,
}

impl Waiters {
    /// How many belong to the fleet that all tenants share.
    pub(super) fn common(&self) -> u64 {
        self.common
    }

    /// Whether any waits for one lane or one tenant.
    pub(super) fn has_narrow(&self) -> bool {
        self.by_id.len() as u64 > self.common
    }

    /// Returns the earlier receive that this one is a retry of. Its connection may be half dead, so
    /// the retry replaces it.
    #[must_use]
    pub(super) fn push(&mut self, waiter: Waiter) -> Option<Waiter> {
        let mut replaced = None;
        if waiter.options.attempt_id != 0 {
            let earlier = self.by_attempt.get(&waiter.options.attempt_id).copied();
            replaced = earlier.and_then(|id| self.remove(id));
            self.by_attempt.insert(waiter.options.attempt_id, waiter.id);
        }
        if waiter.source.is_common() {
            self.common += 1;
        } else {
            self.awake.insert(waiter.source.clone());
        }
        self.by_deadline.insert((waiter.deadline, waiter.id));
        self.by_source.entry(waiter.source.clone()).or_default().insert(waiter.id);
        self.by_id.insert(waiter.id, waiter);
        replaced
    }

    /// Notes that a lane, or a tenant in any lane, now has a message.
    pub(super) fn wake(&mut self, woken: &Source) {
        let is_concerned = |source: &&Source| match woken.tenant() {
            Some(tenant) => source.tenant() == Some(tenant),
            None => *source == woken && !source.is_common(),
        };
        let sources = self.by_source.range(woken..).map(|(source, _)| source);
        self.awake.extend(sources.take_while(is_concerned).cloned());
    }

    pub(super) fn next_awake(&self) -> Option<Source> {
        self.awake.first().cloned()
    }

    pub(super) fn put_to_sleep(&mut self, source: &Source) {
        self.awake.remove(source);
    }

    /// The receive that has waited longest for a source.
    pub(super) fn first(&self, source: &Source) -> Option<&Waiter> {
        self.by_id.get(self.by_source.get(source)?.first()?)
    }

    pub(super) fn remove(&mut self, id: RequestId) -> Option<Waiter> {
        let waiter = self.by_id.remove(&id)?;
        self.by_deadline.remove(&(waiter.deadline, id));
        let others = self.by_source.get_mut(&waiter.source).expect("every waiter is indexed");
        others.remove(&id);
        if others.is_empty() {
            self.by_source.remove(&waiter.source);
            self.awake.remove(&waiter.source);
        }
        self.by_attempt.remove(&waiter.options.attempt_id);
        self.common -= u64::from(waiter.source.is_common());
        Some(waiter)
    }

    pub(super) fn deadline(&self) -> Option<Millis> {
        self.by_deadline.first().map(|&(deadline, _)| deadline)
    }

    pub(super) fn pop_expired(&mut self, now: Millis) -> Option<Waiter> {
        let &(_, id) = self.by_deadline.first().filter(|&&(deadline, _)| deadline <= now)?;
        self.remove(id)
    }
}
