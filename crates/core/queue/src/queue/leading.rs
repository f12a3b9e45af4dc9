//! What a queue does only while its replica leads: between [`Queue::lead`] and
//! [`Queue::step_down`]. At any other time a request is the caller's bug, and panics.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::state::Queue;
use crate::budget::Budget;
use crate::dispatcher::{
    Dispatcher, DropPreview, Loader, MessageInfo, ReceiveOptions, RedriveBatch, ShedTo, Throttled,
    VisibilityError,
};
use crate::ids::{Millis, Offset, TenantId};
use crate::lane::ReceiveScope;
use crate::ledger::Ledger;
use crate::parked::Parked;
use crate::proto::{
    Command, Counts, Lease, MoveTask, Receipt, SettingsChange, TenantReport, TenantStats,
};
use crate::settings::SettingsError;

impl Queue {
    /// Departures will get numbers above `min_departure`.
    pub fn lead(&mut self, min_departure: u64, now: Millis) {
        self.step_down();
        self.loader = Some(Box::new(Loader::new(&self.ledger, min_departure)));
        self.load(self.budget(), now);
    }

    pub fn step_down(&mut self) {
        let (loader, dispatcher) = (self.loader.take(), self.dispatcher.take());
        if loader.is_some() || dispatcher.is_some() {
            self.discard((loader, dispatcher));
        }
    }

    /// Whether a new leader is still building its dispatcher. A request or a command would finish
    /// that in one call, so a caller that limits its turns holds them back.
    pub fn is_loading(&self) -> bool {
        self.loader.is_some()
    }

    /// Renews the budget of steps, and goes on with the work that earlier turns left.
    pub fn begin_turn(&mut self, now: Millis) {
        let budget = self.budget();
        let Some(dispatcher) = &mut self.dispatcher else { return self.load(budget, now) };
        dispatcher.set_budget(budget);
        dispatcher.catch_up(&self.ledger, now);
        if dispatcher.stats.is_scanning() {
            self.tenant_stats(now);
        }
    }

    /// When time alone next gives the leader work. A time that has passed asks for another turn.
    pub fn next_deadline(&self) -> Option<Millis> {
        if self.is_loading() { Some(0) } else { self.dispatcher.as_ref()?.next_deadline() }
    }

    /// Whether this turn's receives have passed over as many tenants and dead letters as they may.
    /// A receive that got nothing should then try again in the next turn.
    pub fn is_receive_cut_short(&self) -> bool {
        self.dispatcher.as_ref().is_some_and(|dispatcher| dispatcher.visible.skips.is_spent())
    }

    fn load(&mut self, budget: Budget, now: Millis) {
        let Some(loader) = self.loader.take() else { return };
        match loader.advance(&self.ledger, budget, now) {
            Err(unfinished) => self.loader = Some(unfinished),
            Ok(mut dispatcher) => {
                dispatcher.set_budget(self.budget());
                dispatcher.catch_up(&self.ledger, now);
                self.dispatcher = Some(dispatcher);
            }
        }
    }

    pub(super) fn finish_loading(&mut self, now: Millis) {
        if self.is_loading() {
            self.load(Budget::UNLIMITED, now);
        }
    }

    fn leader(&mut self, now: Millis) -> (&mut Dispatcher, &Ledger) {
        self.finish_loading(now);
        (self.dispatcher.as_mut().expect("only a leader serves requests"), &self.ledger)
    }

    /// Also makes visible what is due by `now`.
    fn caught_up(&mut self, now: Millis) -> (&mut Dispatcher, &Ledger) {
        let (dispatcher, ledger) = self.leader(now);
        dispatcher.catch_up(ledger, now);
        (dispatcher, ledger)
    }

    pub fn counts(&mut self, scope: &ReceiveScope, now: Millis) -> Counts {
        let (dispatcher, ledger) = self.caught_up(now);
        dispatcher.counts(ledger, scope)
    }

    /// How many of `wanted` more messages can be delivered without exceeding `max_in_flight`.
    pub fn room(&mut self, wanted: usize, max_in_flight: u64, now: Millis) -> usize {
        let room = |leader: &Dispatcher| max_in_flight.saturating_sub(leader.in_flight()) as usize;
        // Time only makes room, so far from the limit there is no need to see what is due.
        if room(self.leader(now).0) >= wanted {
            wanted
        } else {
            room(self.caught_up(now).0).min(wanted)
        }
    }

    /// None until a scan of very many tenants has finished, which later turns go on with.
    pub fn tenant_stats(&mut self, now: Millis) -> Option<Arc<TenantStats>> {
        let steps = self.budget().left();
        let (dispatcher, ledger) = self.leader(now);
        dispatcher.stats.tenant_stats(ledger, &dispatcher.visible, steps, now)
    }

    /// Zeros for a tenant with no messages.
    pub fn tenant_report(&mut self, name: &str, now: Millis) -> TenantReport {
        let (dispatcher, ledger) = self.caught_up(now);
        let report = |id| dispatcher.visible.tenant_report(ledger, id, now);
        TenantReport { name: name.into(), ..ledger.tenant_id(name).map(report).unwrap_or_default() }
    }

    /// A tenant's oldest messages. This does not count as a receive.
    pub fn peek(&mut self, tenant: &str, max_messages: usize, now: Millis) -> Vec<MessageInfo> {
        let (dispatcher, ledger) = self.caught_up(now);
        let peek = |id| dispatcher.peek(ledger, id, max_messages);
        ledger.tenant_id(tenant).map(peek).unwrap_or_default()
    }

    /// Whether a tenant may send one more message. If so, the caller must log that send.
    pub fn admit(&mut self, tenant: &str, now: Millis) -> Result<(), Throttled> {
        let (dispatcher, ledger) = self.leader(now);
        dispatcher.admission.admit(ledger, &dispatcher.visible, tenant, now)
    }

    /// Has a command shed messages that are past their `max-age`. Such messages are delivered only
    /// while the last call said that the queue they should go to is missing.
    pub fn shed(&mut self, to: ShedTo, command: &mut Command, now: Millis) {
        let (dispatcher, ledger) = self.leader(now);
        dispatcher.shed(ledger, to, command, now);
    }

    /// Prepares to count the messages that a change of tags would drop. Nothing is changed.
    pub fn preview_drops(&self, change: &SettingsChange) -> Result<DropPreview, SettingsError> {
        self.settings().check_change(change)?;
        Ok(DropPreview::new(&self.ledger, change))
    }

    /// Counts for one turn. Returns the count once it is complete.
    pub fn advance_preview(&mut self, preview: &mut DropPreview, now: Millis) -> Option<u64> {
        let budget = self.budget();
        let (dispatcher, ledger) = self.leader(now);
        preview.advance(ledger, &dispatcher.visible, budget, now)
    }

    /// Says how many polls of [common](ReceiveScope::uses_shared_fleet) scopes wait. Call it before receives.
    pub fn polls_waiting(&mut self, polls: u64, now: Millis) {
        self.caught_up(now).0.visible.fleet.polls_waiting(polls, Duration::from_millis(now));
    }

    /// The lanes and tenants that have gained a message since the last call, if that call said to
    /// `keep_watching`.
    pub fn take_woken(&mut self, keep_watching: bool, now: Millis) -> BTreeSet<ReceiveScope> {
        let woken = &mut self.caught_up(now).0.visible.woken;
        std::mem::replace(woken, keep_watching.then(BTreeSet::new)).unwrap_or_default()
    }

    /// Leases messages in the policy's order. A tenant whose next message is not readable is
    /// parked, and others are served. Dead letters come among the leases, as departures.
    pub fn receive(
        &mut self,
        options: ReceiveOptions,
        scope: &ReceiveScope,
        now: Millis,
        mut is_readable: impl FnMut(Offset) -> bool,
    ) -> Vec<Lease> {
        let (dispatcher, ledger) = self.caught_up(now);
        dispatcher.receive(ledger, options, scope, &mut is_readable, now)
    }

    /// Renews the leases that an earlier receive with the same attempt id was given.
    pub fn retry_receive(&mut self, options: ReceiveOptions, now: Millis) -> Vec<Lease> {
        self.caught_up(now).0.retry_receive(options, now)
    }

    /// The messages that parked tenants are waiting for.
    pub fn parked(&self) -> Option<&Parked> {
        Some(&self.dispatcher.as_ref()?.visible.parked).filter(|parked| parked.lowest().is_some())
    }

    /// Whether a poll would get a message, if that message were readable.
    pub fn awaits_fetch(
        &mut self,
        scope: &ReceiveScope,
        is_last_chance: bool,
        now: Millis,
    ) -> bool {
        let (dispatcher, ledger) = self.caught_up(now);
        dispatcher.awaits_fetch(ledger, scope, is_last_chance, now)
    }

    /// These offsets are readable now.
    pub fn unpark(&mut self, offsets: Range<Offset>, now: Millis) {
        // A fetch may outlast the leadership that began it. No tenant is parked while loading.
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.visible.unpark(offsets);
            dispatcher.catch_up(&self.ledger, now);
        }
    }

    /// Hides a delivery for `timeout` from now, unless that makes more than `max_total` since it
    /// was received.
    pub fn change_visibility(
        &mut self,
        receipt: Receipt,
        timeout: Millis,
        max_total: Option<Millis>,
        now: Millis,
    ) -> Result<Lease, VisibilityError> {
        let (dispatcher, ledger) = self.caught_up(now);
        dispatcher.change_visibility(ledger, receipt, timeout, max_total, now)
    }

    /// Takes back a delivery that never reached its consumer.
    pub fn release(&mut self, lease: Lease, now: Millis) -> Option<Lease> {
        let (dispatcher, ledger) = self.caught_up(now);
        dispatcher.release(ledger, lease, now)
    }

    /// Whether a receipt may delete its message. If so, the caller must log the delete.
    pub fn allow_delete(&mut self, receipt: Receipt, now: Millis) -> Result<(), VisibilityError> {
        let (dispatcher, ledger) = self.caught_up(now);
        dispatcher.hold_for_delete(ledger, receipt)
    }

    /// Has up to `max_messages` depart for a move task, from the tenant `first` on.
    pub fn redrive(
        &mut self,
        task: &MoveTask,
        first: TenantId,
        max_messages: usize,
        to: u64,
        now: Millis,
    ) -> RedriveBatch {
        let (dispatcher, ledger) = self.caught_up(now);
        let tenants = match task.tenant.as_deref().map(|name| ledger.tenant_id(name)) {
            // A tenant's id is the offset of its first message.
            None => first..task.end,
            Some(Some(only)) => only..only + 1,
            Some(None) => return RedriveBatch::default(),
        };
        dispatcher.redrive(ledger, tenants, task.end, max_messages, to, now)
    }

    /// Cancels a departure, and makes its message visible again after `delay`.
    pub fn recall(&mut self, lease: Lease, delay: Millis, now: Millis) -> Option<Lease> {
        self.caught_up(now).0.recall(lease, now + delay)
    }
}
