//! What a queue does only while its replica leads: between [`Queue::lead`] and
//! [`Queue::step_down`]. At any other time a request is the caller's bug, and panics.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::dispatcher::Dispatcher;
use crate::ledger::Ledger;
use crate::{
    Ask, Command, Counts, Lease, MessageInfo, Millis, MoveTask, Offset, Parked, Queue, Receipt,
    SettingsChange, SettingsError, ShedTo, Source, TenantId, TenantReport, Throttled,
    VisibilityError,
};

impl Queue {
    /// Its departures get numbers above `least_departure`.
    pub fn lead(&mut self, least_departure: u64, now: Millis) {
        self.dispatcher = Some(Box::new(Dispatcher::new(&self.ledger, least_departure, now)));
    }

    pub fn step_down(&mut self) {
        self.dispatcher = None;
    }

    /// Makes visible what is due by `now`, and returns the leader's parts.
    fn leading(&mut self, now: Millis) -> (&mut Dispatcher, &Ledger) {
        let dispatcher = self.dispatcher.as_mut().expect("only a leader serves requests");
        dispatcher.reveal(&self.ledger, now);
        (dispatcher, &self.ledger)
    }

    /// When time alone next changes what can be received.
    pub fn next_reveal(&self) -> Option<Millis> {
        self.dispatcher.as_ref()?.next_reveal()
    }

    pub fn counts(&mut self, source: &Source, now: Millis) -> Counts {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.counts(ledger, source)
    }

    /// How many of `wanted` more messages can go out, with `most` in flight.
    pub fn room(&mut self, wanted: usize, most: u64, now: Millis) -> usize {
        let room = |leader: &Dispatcher| most.saturating_sub(leader.in_flight()) as usize;
        // Time only makes room, so far from the limit there is no need to see what is due.
        match self.dispatcher.as_deref().map(room) {
            Some(room) if room >= wanted => wanted,
            _ => room(self.leading(now).0).min(wanted),
        }
    }

    /// Zeros for a tenant with no messages.
    pub fn tenant_report(&mut self, name: &str, now: Millis) -> TenantReport {
        let (dispatcher, ledger) = self.leading(now);
        let report = |id| dispatcher.visible.tenant_report(ledger, id, now);
        TenantReport { name: name.into(), ..ledger.tenant_id(name).map(report).unwrap_or_default() }
    }

    /// A tenant's oldest messages. It takes no turn, and counts as no receive.
    pub fn peek(&mut self, tenant: &str, most: usize, now: Millis) -> Vec<MessageInfo> {
        let (dispatcher, ledger) = self.leading(now);
        ledger.tenant_id(tenant).map(|id| dispatcher.peek(ledger, id, most)).unwrap_or_default()
    }

    /// Whether a tenant may send one more message. If so, that must be logged.
    pub fn admit(&mut self, tenant: &str, now: Millis) -> Result<(), Throttled> {
        let dispatcher = self.dispatcher.as_mut().expect("only a leader serves requests");
        dispatcher.admit(&self.ledger, tenant, now)
    }

    /// Has a command shed messages that are too old. They are delivered only if it has
    /// last been told that their queue is missing.
    pub fn shed(&mut self, to: ShedTo, command: &mut Command, now: Millis) {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.shed(ledger, to, command, now);
    }

    /// How many of its messages a change of tags would drop for their age. It changes nothing.
    pub fn dropped_by(
        &mut self,
        change: &SettingsChange,
        now: Millis,
    ) -> Result<u64, SettingsError> {
        let mut settings = self.settings().clone();
        settings.change(change, now)?;
        let (dispatcher, ledger) = self.leading(now);
        Ok(dispatcher.dropped_by(ledger, &settings, now))
    }

    /// Before receives: so many polls of [common](Source::is_common) sources wait.
    pub fn polls_waiting(&mut self, polls: u64, now: Millis) {
        self.leading(now).0.visible.fleet.polls_waiting(polls, Duration::from_millis(now));
    }

    /// The lanes and the tenants that have come to have a message since the last
    /// call that said to `keep_watching`.
    pub fn woken(&mut self, keep_watching: bool, now: Millis) -> BTreeSet<Source> {
        let woken = &mut self.leading(now).0.visible.woken;
        std::mem::replace(woken, keep_watching.then(BTreeSet::new)).unwrap_or_default()
    }

    /// Hands out messages, each in its turn, and hides them. A tenant whose next
    /// message is not at hand is parked, and others are served. Departures come among the leases.
    pub fn receive(
        &mut self,
        ask: Ask,
        source: &Source,
        now: Millis,
        mut is_at_hand: impl FnMut(Offset) -> bool,
    ) -> Vec<Lease> {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.receive(ledger, ask, source, &mut is_at_hand, now)
    }

    /// What an earlier receive with this request's id was given, hidden afresh.
    pub fn repeat(&mut self, ask: Ask, now: Millis) -> Vec<Lease> {
        self.leading(now).0.repeat(ask, now)
    }

    /// The messages that tenants are waiting for.
    pub fn parked(&self) -> Option<&Parked> {
        Some(&self.dispatcher.as_ref()?.visible.parked).filter(|parked| parked.lowest().is_some())
    }

    /// Whether a poll would get a message, were that at hand.
    pub fn awaits_fetch(&mut self, source: &Source, is_last_chance: bool, now: Millis) -> bool {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.awaits_fetch(ledger, source, is_last_chance, now)
    }

    /// These offsets are at hand now.
    pub fn unpark(&mut self, offsets: std::ops::Range<Offset>, now: Millis) {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.visible.unpark(ledger, offsets, now);
    }

    /// Hides a delivery for `timeout` from now.
    pub fn change_visibility(
        &mut self,
        receipt: Receipt,
        timeout: Millis,
        now: Millis,
    ) -> Result<Lease, VisibilityError> {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.change_visibility(ledger, receipt, timeout, now)
    }

    /// Takes back a delivery that never reached its consumer.
    pub fn release(&mut self, lease: Lease, now: Millis) -> Option<Lease> {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.release(ledger, lease, now)
    }

    /// Whether a receipt may delete its message. If so, the delete must be logged.
    pub fn allow_delete(&mut self, receipt: Receipt, now: Millis) -> Result<(), VisibilityError> {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.hold_for_delete(ledger, receipt)
    }

    /// Up to `most` departures for a move task, of its tenants from `first` on.
    pub fn redrive(
        &mut self,
        task: &MoveTask,
        first: TenantId,
        most: usize,
        to: u64,
        now: Millis,
    ) -> Vec<Lease> {
        let (dispatcher, ledger) = self.leading(now);
        let tenants = match task.tenant.as_deref().map(|name| ledger.tenant_id(name)) {
            None => first..=TenantId::MAX,
            Some(Some(only)) => only..=only,
            Some(None) => return Vec::new(),
        };
        dispatcher.redrive(ledger, tenants, task.end, most, to, now)
    }

    /// Calls a departure off, and shows its message again after `delay`.
    pub fn recall(&mut self, lease: Lease, delay: Millis, now: Millis) -> Option<Lease> {
        self.leading(now).0.recall(lease, now + delay)
    }
}
