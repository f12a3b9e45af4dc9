//! A queue's state. Bodies stay in the log: here a message is its offset.
//!
//! The ledger is replicated, and changes only by committed [`Command`]s. The leader also has a
//! dispatcher, which knows what is visible and whose turn it is. It hands out messages at once
//! and returns the [`Lease`]s to log, from which the next leader builds its own.
//!
//! There is no I/O and no clock here: time arrives as an argument.

mod command;
mod dispatcher;
mod lane;
mod ledger;
mod move_task;
mod offset_set;
mod order;
mod parked;
mod policy;
mod rates;
mod repeats;
mod report;
mod settings;
mod timetable;

pub use command::{Arrival, Command, Fingerprint, Id, Lease, MessageKey, Sends, TenantPurge};
pub use dispatcher::{Ask, Counts, Glimpse, Receipt, ShedTo, State, Throttled, VisibilityError};
pub use fairtail_fair::TenantId;
pub use lane::{Lane, Source, cell_of, is_tenant, shards_of};
pub use ledger::BadSnapshot;
pub use move_task::{MoveTask, TaskStatus};
pub use parked::Parked;
pub use policy::{
    DEDICATED, ISOLATION, LONGEST_RETENTION_SECONDS, POLICY_KEYS, POLICY_PREFIX, SHED_TO,
    tenant_in_key,
};
pub use repeats::Original;
pub use report::{Census, Report, TenantReport, Traffic, WaitTotal, Waits};
pub use settings::{DeadLetters, MOST_TAGS, Settings, SettingsChange, SettingsError};

use std::collections::BTreeSet;
use std::time::Duration;

use dispatcher::Dispatcher;
use ledger::Ledger;

/// Milliseconds since 1970.
pub type Millis = u64;
pub type Offset = u64;

#[derive(Default)]
pub struct Queue {
    ledger: Ledger,
    dispatcher: Option<Box<Dispatcher>>,
}

impl Queue {
    pub fn new(settings: Settings) -> Self {
        Self { ledger: Ledger::new(settings), dispatcher: None }
    }

    pub fn restore(snapshot: &[u8]) -> Result<Self, BadSnapshot> {
        Ok(Self { ledger: Ledger::restore(snapshot)?, dispatcher: None })
    }

    /// The replicated state. Replicas that applied the same commands give the same bytes.
    pub fn snapshot(&self) -> Vec<u8> {
        self.ledger.snapshot()
    }

    pub fn settings(&self) -> &Settings {
        &self.ledger.settings
    }

    pub fn isolation(&self) -> &'static str {
        self.ledger.policy.isolation.word()
    }

    /// The offset that the next message will get.
    pub fn next_offset(&self) -> Offset {
        self.ledger.next_offset
    }

    /// No message below this offset is left.
    pub fn needed_from(&self) -> Offset {
        self.ledger.oldest().unwrap_or(self.ledger.next_offset)
    }

    /// Every message that is left.
    pub fn offsets(&self) -> roaring::RoaringTreemap {
        let mut all = roaring::RoaringTreemap::new();
        self.ledger.tenants.values().for_each(|tenant| tenant.messages.add_to(&mut all));
        all
    }

    /// How many messages have been deleted or dropped.
    pub fn dead_messages(&self) -> u64 {
        self.ledger.next_offset - self.ledger.messages
    }

    /// How many messages have been shed since the queue was created.
    pub fn shed_messages(&self) -> u64 {
        self.ledger.shed
    }

    /// Whether any tenant has a `max-age`.
    pub fn sheds(&self) -> bool {
        self.ledger.policy.sheds
    }

    pub fn max_age(&self, tenant: &str) -> Option<Millis> {
        self.ledger.policy.rules(tenant).max_age
    }

    /// How many tenants have messages.
    pub fn tenants(&self) -> usize {
        self.ledger.tenants.len()
    }

    pub fn has_tenant(&self, name: &str) -> bool {
        self.ledger.tenant_id(name).is_some()
    }

    /// How many messages a purge would drop, were it applied next. A departure may still arrive.
    pub fn purged_by(&self, purge: &TenantPurge) -> u64 {
        let Some(id) = self.ledger.tenant_id(&purge.tenant) else { return 0 };
        let departing = (self.departures().map(|lease| lease.message))
            .filter(|message| message.tenant == id && message.offset < purge.below);
        self.ledger.tenants[&id].messages.count_below(purge.below) - departing.count() as u64
    }

    /// When the oldest message outlives the retention period.
    pub fn next_expiry(&self) -> Option<Millis> {
        self.ledger.next_expiry()
    }

    /// Has a command drop what has outlived it by `now`.
    pub fn expire(&self, command: &mut Command, now: Millis) {
        command.drop_below = command.drop_below.max(self.ledger.expired_below(now));
        command.drop_sent_before = now.saturating_sub(self.ledger.retention()).max(1);
    }

    pub fn longest_delay_seconds(&self) -> u32 {
        self.ledger.policy.longest_delay_seconds(self.settings().retention_seconds)
    }

    /// The message that first had a deduplication id, within the last five minutes.
    pub fn original(&self, key: Id) -> Option<&Original> {
        self.ledger.repeats.original(key)
    }

    pub fn deduplication_ids(&self, now: Millis) -> usize {
        self.ledger.repeats.count(now)
    }

    /// The committed departures, in the order in which they must arrive.
    pub fn departures(&self) -> impl Iterator<Item = Lease> {
        self.ledger.departures.values().map(|offset| self.ledger.leases[offset])
    }

    /// Whether the departures up to this number have all been committed, and have ended.
    pub fn has_departed(&self, departure: u64) -> bool {
        self.ledger.last_departure >= departure
            && self.ledger.departures.range(..=departure).next().is_none()
    }

    /// Applies a command that the leader logged at `time`. Only a change of settings can be
    /// refused, which leaves them as they were.
    pub fn apply(
        &mut self,
        command: &Command,
        time: Millis,
        now: Millis,
    ) -> Result<(), SettingsError> {
        let Self { ledger, dispatcher } = self;
        ledger.tidy(time);
        if let Some(purge) = &command.purge
            && let Some((tenant, gone)) = ledger.purge(purge)
            && let Some(dispatcher) = dispatcher
        {
            dispatcher.purge(ledger, tenant, &gone, purge.below, now);
        }
        for sends in &command.sends {
            let run = ledger.add(sends, time);
            if let Some(dispatcher) = dispatcher {
                dispatcher.add(ledger, sends, run, time, now);
            }
        }
        for lease in &command.leases {
            ledger.lease(lease);
        }
        ledger.shed += command.shed.iter().filter(|&&key| ledger.contains(key)).count() as u64;
        let mut deletes = (command.shed.iter().map(|&key| (key, false)))
            .chain(command.deletes.iter().map(|&key| (key, true)));
        while let Some((key, is_counted)) = deletes
            .next()
            .or_else(|| Some((ledger.pop_sent_before(command.drop_sent_before)?, false)))
        {
            if ledger.delete(key)
                && let Some(dispatcher) = dispatcher
            {
                dispatcher.delete(ledger, key, is_counted, now);
            }
        }
        ledger.repeats.forget(time, command.forget_below);
        if command.drop_below > 0 {
            let tenants = ledger.drop_below(command.drop_below);
            if let Some(dispatcher) = dispatcher {
                dispatcher.drop_below(ledger, command.drop_below, &tenants, now);
            }
        }
        if let Some(dispatcher) = dispatcher.as_mut().filter(|_| ledger.messages == 0) {
            dispatcher.emptied();
        }
        if let Some(change) = &command.change
            && ledger.configure(change, time)?
            && let Some(dispatcher) = dispatcher
        {
            dispatcher.reorder(ledger, now);
        }
        Ok(())
    }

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

    /// On the leader: when time alone next changes what can be received.
    pub fn next_reveal(&self) -> Option<Millis> {
        self.dispatcher.as_ref()?.next_reveal()
    }

    /// On the leader.
    pub fn counts(&mut self, source: &Source, now: Millis) -> Counts {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.counts(ledger, source)
    }

    /// On the leader: how many of `wanted` more messages can go out, with `most` in flight.
    pub fn room(&mut self, wanted: usize, most: u64, now: Millis) -> usize {
        let room = |leader: &Dispatcher| most.saturating_sub(leader.in_flight()) as usize;
        // Time only makes room, so far from the limit there is no need to see what is due.
        match self.dispatcher.as_deref().map(room) {
            Some(room) if room >= wanted => wanted,
            _ => room(self.leading(now).0).min(wanted),
        }
    }

    /// Changes no decision, and makes nothing visible. The census of many tenants may be an
    /// earlier one.
    pub fn report(&mut self, now: Millis) -> Report {
        match &mut self.dispatcher {
            Some(dispatcher) => dispatcher.report(&self.ledger, now),
            None => self.ledger.report(now),
        }
    }

    /// Zeros on a replica that does not lead.
    pub fn traffic(&self) -> Traffic {
        self.dispatcher.as_ref().map(|dispatcher| dispatcher.traffic()).unwrap_or_default()
    }

    /// On the leader. Zeros for a tenant with no messages.
    pub fn tenant_report(&mut self, name: &str, now: Millis) -> TenantReport {
        let (dispatcher, ledger) = self.leading(now);
        let report = |id| dispatcher.visible.tenant_report(ledger, id, now);
        TenantReport { name: name.into(), ..ledger.tenant_id(name).map(report).unwrap_or_default() }
    }

    /// On the leader: a tenant's oldest messages. It takes no turn, and counts as no receive.
    pub fn peek(&mut self, tenant: &str, most: usize, now: Millis) -> Vec<Glimpse> {
        let (dispatcher, ledger) = self.leading(now);
        ledger.tenant_id(tenant).map(|id| dispatcher.peek(ledger, id, most)).unwrap_or_default()
    }

    /// On the leader: whether a tenant may send one more message. If so, that must be logged.
    pub fn admit(&mut self, tenant: &str, now: Millis) -> Result<(), Throttled> {
        let dispatcher = self.dispatcher.as_mut().expect("only a leader serves requests");
        dispatcher.admit(&self.ledger, tenant, now)
    }

    /// On the leader: has a command shed messages that are too old. They are delivered only if it has
    /// last been told that their queue is missing.
    pub fn shed(&mut self, to: ShedTo, command: &mut Command, now: Millis) {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.shed(ledger, to, command, now);
    }

    /// On the leader, before receives: so many polls of [common](Source::is_common) sources wait.
    pub fn polls_waiting(&mut self, polls: u64, now: Millis) {
        self.leading(now).0.visible.fleet.polls_waiting(polls, Duration::from_millis(now));
    }

    /// On the leader: the lanes and the tenants that have come to have a message since the last
    /// call that said to `keep_watching`.
    pub fn woken(&mut self, keep_watching: bool, now: Millis) -> BTreeSet<Source> {
        let woken = &mut self.leading(now).0.visible.woken;
        std::mem::replace(woken, keep_watching.then(BTreeSet::new)).unwrap_or_default()
    }

    /// On the leader: hands out messages, each in its turn, and hides them. A tenant whose next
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

    /// On the leader: what an earlier receive with this request's id was given, hidden afresh.
    pub fn repeat(&mut self, ask: Ask, now: Millis) -> Vec<Lease> {
        self.leading(now).0.repeat(ask, now)
    }

    /// On the leader: the messages that tenants are waiting for.
    pub fn parked(&self) -> Option<&Parked> {
        Some(&self.dispatcher.as_ref()?.visible.parked).filter(|parked| parked.lowest().is_some())
    }

    /// On the leader: whether a poll would get a message, were that at hand.
    pub fn awaits_fetch(&mut self, source: &Source, is_last_chance: bool, now: Millis) -> bool {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.awaits_fetch(ledger, source, is_last_chance, now)
    }

    /// On the leader: these offsets are at hand now.
    pub fn unpark(&mut self, offsets: std::ops::Range<Offset>, now: Millis) {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.visible.unpark(ledger, offsets, now);
    }

    /// On the leader: hides a delivery for `timeout` from now.
    pub fn change_visibility(
        &mut self,
        receipt: Receipt,
        timeout: Millis,
        now: Millis,
    ) -> Result<Lease, VisibilityError> {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.change_visibility(ledger, receipt, timeout, now)
    }

    /// On the leader: takes back a delivery that never reached its consumer.
    pub fn take_back(&mut self, lease: Lease, now: Millis) -> Option<Lease> {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.take_back(ledger, lease, now)
    }

    /// On the leader: whether a receipt may delete its message. If so, the delete must be logged.
    pub fn allow_delete(&mut self, receipt: Receipt, now: Millis) -> Result<(), VisibilityError> {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.hold_for_delete(ledger, receipt)
    }

    /// On the leader: up to `most` departures for a move task, of its tenants from `first` on.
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

    /// On the leader: calls a departure off, and shows its message again after `delay`.
    pub fn recall(&mut self, lease: Lease, delay: Millis, now: Millis) -> Option<Lease> {
        self.leading(now).0.recall(lease, now + delay)
    }
}
