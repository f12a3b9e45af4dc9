//! A queue's state. Bodies stay in the log: here a message is its offset.
//!
//! The ledger is replicated, and changes only by committed [`Command`]s. The leader also has a
//! dispatcher, which knows what is visible and whose turn it is. It hands out messages at once
//! and returns the [`Lease`]s to log, from which the next leader builds its own.
//!
//! There is no I/O and no clock here: time arrives as an argument.

pub mod api;
mod command;
mod dedup_window;
mod dispatcher;
mod lane;
mod leading;
mod ledger;
pub mod machine;
mod move_task;
mod offset_set;
mod order;
mod parked;
mod policy;
mod proto;
mod rates;
mod report;
mod settings;
mod timetable;

pub use command::{Arrival, Command, Fingerprint, Id, Lease, MessageKey, Sends, TenantPurge};
pub use dedup_window::Original;
pub use dispatcher::{
    Ask, Counts, MessageInfo, Receipt, ShedTo, State, Throttled, VisibilityError,
};
pub use fairtail_fair::TenantId;
pub use lane::{Lane, Source, cell_of, is_tenant, shards_of};
pub use ledger::BadSnapshot;
pub use move_task::{MoveError, MoveTask, TaskStatus};
pub use parked::Parked;
pub use policy::{
    DEDICATED, ISOLATION, MAX_RETENTION_SECONDS, POLICY_KEYS, POLICY_PREFIX, SHED_TO, tenant_in_key,
};
pub use report::{Report, TenantReport, TenantStats, Traffic, WaitTotal, Waits};
pub use settings::{DeadLetters, MAX_TAGS, Settings, SettingsChange, SettingsError};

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
        self.ledger.dedup_window.original(key)
    }

    pub fn deduplication_ids(&self, now: Millis) -> usize {
        self.ledger.dedup_window.count(now)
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
        ledger.dedup_window.forget(time, command.forget_below);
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

    /// Changes no decision, and makes nothing visible. With many tenants, their stats may be
    /// cached ones.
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
}
