//! A queue's state. Bodies stay in the log: here a message is its offset.
//!
//! The ledger is replicated, and changes only by committed [`Command`]s. The leader also has a
//! dispatcher, which knows what is visible and whose turn it is. It hands out messages at once
//! and returns the [`Lease`]s to log, from which the next leader builds its own.
//!
//! There is no I/O and no clock here: time arrives as an argument.

mod command;
mod dispatcher;
mod ledger;
mod offset_set;
mod order;
mod parked;
mod policy;
mod settings;
mod timetable;

pub use command::{Command, Lease, MessageKey, Sends};
pub use dispatcher::{Counts, Receipt, VisibilityError};
pub use fairtail_fair::TenantId;
pub use ledger::BadSnapshot;
pub use parked::Parked;
pub use settings::{MOST_TAGS, Settings, SettingsChange, SettingsError};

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

    /// How many tenants have messages.
    pub fn tenants(&self) -> usize {
        self.ledger.tenants.len()
    }

    pub fn has_tenant(&self, name: &str) -> bool {
        self.ledger.tenant_id(name).is_some()
    }

    /// When the oldest message outlives the retention period.
    pub fn next_expiry(&self) -> Option<Millis> {
        self.ledger.next_expiry()
    }

    /// The value for [`Command::drop_below`] that drops what has outlived it by `now`.
    pub fn expired_below(&self, now: Millis) -> Offset {
        self.ledger.expired_below(now)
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
        ledger.forget_past_delays(time);
        for sends in &command.sends {
            let run = ledger.add(sends, time);
            if let Some(dispatcher) = dispatcher {
                dispatcher.add(ledger, run, sends.due, now);
            }
        }
        for lease in &command.leases {
            ledger.lease(lease);
        }
        for &key in &command.deletes {
            if ledger.delete(key)
                && let Some(dispatcher) = dispatcher
            {
                dispatcher.delete(ledger, key, now);
            }
        }
        if command.drop_below > 0 {
            let tenants = ledger.drop_below(command.drop_below);
            if let Some(dispatcher) = dispatcher {
                dispatcher.drop_below(ledger, command.drop_below, &tenants, now);
            }
        }
        if let Some(change) = &command.change
            && ledger.configure(change, time)?
            && let Some(dispatcher) = dispatcher
        {
            dispatcher.reorder(ledger, now);
        }
        Ok(())
    }

    pub fn lead(&mut self, now: Millis) {
        self.dispatcher = Some(Box::new(Dispatcher::new(&self.ledger, now)));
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

    /// On the leader: when a hidden message next becomes visible.
    pub fn next_reveal(&self) -> Option<Millis> {
        self.dispatcher.as_ref()?.next_reveal()
    }

    /// On the leader.
    pub fn counts(&mut self, now: Millis) -> Counts {
        self.leading(now).0.counts()
    }

    /// On the leader: hands out up to `most` messages, each in its turn, and hides them for
    /// `timeout`. A tenant whose next message is not at hand is parked, and others are served.
    pub fn receive(
        &mut self,
        most: usize,
        timeout: Millis,
        now: Millis,
        mut is_at_hand: impl FnMut(Offset) -> bool,
    ) -> Vec<Lease> {
        let (dispatcher, ledger) = self.leading(now);
        (0..most).map_while(|_| dispatcher.receive(ledger, timeout, &mut is_at_hand, now)).collect()
    }

    /// On the leader: the messages that tenants are waiting for.
    pub fn parked(&self) -> Option<&Parked> {
        Some(&self.dispatcher.as_ref()?.visible.parked).filter(|parked| parked.lowest().is_some())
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
    pub fn take_back(&mut self, receipt: Receipt, now: Millis) -> Option<Lease> {
        let (dispatcher, ledger) = self.leading(now);
        dispatcher.take_back(ledger, receipt, now)
    }
}
