//! Sets aside the stale messages, which are visible but past their tenant's `max-age`, so that fresh
//! ones are served however long shedding takes.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::collections::{MessageSet, Timers};
use crate::ids::{Millis, Offset, Priority, TenantId};
use crate::ledger::Ledger;
use crate::proto::MessageKey;

/// The ledger knows a message's age to a second. The leader knows a recent message's to this.
const PRECISION: Millis = 10;
const PRECISE_FOR: Millis = 60_000;

struct RecentSends {
    offsets: Range<Offset>,
    sent_by: Millis,
}

#[derive(Default)]
pub(crate) struct MaxAge {
    /// Oldest first.
    recent: VecDeque<RecentSends>,
    /// When each tenant's oldest visible message turns stale.
    pub(super) timers: Timers<TenantId>,
    stale: BTreeMap<TenantId, MessageSet>,
    stale_count: u64,
    /// Set while messages have nowhere to be shed to, and so are delivered.
    pub(super) is_suspended: bool,
    /// The tenant to shed from next.
    cursor: TenantId,
}

impl MaxAge {
    pub(crate) fn stale_count(&self) -> u64 {
        self.stale_count
    }

    pub(crate) fn record_sends(&mut self, offsets: Range<Offset>, time: Millis) {
        let merged = self.recent.pop_back_if(|last| {
            last.offsets.end == offsets.start && last.sent_by / PRECISION == time / PRECISION
        });
        let start = merged.map_or(offsets.start, |last| last.offsets.start);
        self.recent.push_back(RecentSends { offsets: start..offsets.end, sent_by: time });
        while self.recent.pop_front_if(|first| first.sent_by + PRECISE_FOR < time).is_some() {}
    }

    /// For a queue that has no message left.
    pub(crate) fn forget_sends(&mut self) {
        self.recent.clear();
        self.recent.shrink_to(16);
    }

    pub(crate) fn sent_by(&self, ledger: &Ledger, offset: Offset) -> Millis {
        match self.recent.get(self.recent.partition_point(|sends| sends.offsets.end <= offset)) {
            Some(sends) if sends.offsets.start <= offset => sends.sent_by,
            _ => ledger.send_times.sent_by(offset),
        }
    }

    /// The offset below which every message is older than `age`.
    pub(crate) fn older_than(&self, ledger: &Ledger, age: Millis, now: Millis) -> Offset {
        let Some(time) = now.checked_sub(age + 1) else { return 0 };
        let count = self.recent.partition_point(|sends| sends.sent_by <= time);
        let precise = count.checked_sub(1).map_or(0, |last| self.recent[last].offsets.end);
        precise.max(ledger.send_times.end_at(time))
    }

    /// Takes the stale messages out of a tenant's visible ones, and returns how many they were.
    pub(super) fn set_aside(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        max_age: Option<Millis>,
        visible: &mut MessageSet,
        now: Millis,
    ) -> u64 {
        let Some(max_age) = max_age.filter(|_| !self.is_suspended) else {
            self.timers.remove(tenant);
            return 0;
        };
        let count_before = visible.len();
        loop {
            let Some(first) = visible.first() else {
                self.timers.remove(tenant);
                break;
            };
            let stale_at = self.sent_by(ledger, first) + max_age + 1;
            if stale_at > now {
                self.timers.insert(tenant, stale_at, ());
                break;
            }
            let stale = visible.split_below(self.older_than(ledger, max_age, now).max(first + 1));
            self.stale_count += stale.len();
            self.stale.entry(tenant).or_default().merge(stale);
        }
        count_before - visible.len()
    }

    pub(super) fn rank(&mut self, message: MessageKey, priority: Priority) {
        if let Some(stale) = self.stale.get_mut(&message.tenant) {
            stale.rank(message.offset, priority);
        }
    }

    /// Gives all of a tenant's stale messages back.
    pub(super) fn take_stale(&mut self, tenant: TenantId) -> MessageSet {
        let stale = self.stale.remove(&tenant).unwrap_or_default();
        self.stale_count -= stale.len();
        stale
    }

    /// Returns how many of the tenant's stale messages `remove` took.
    pub(super) fn remove(&mut self, tenant: TenantId, remove: impl FnOnce(&mut MessageSet)) -> u64 {
        let Some(stale) = self.stale.get_mut(&tenant) else { return 0 };
        let count_before = stale.len();
        remove(stale);
        let removed = count_before - stale.len();
        if stale.is_empty() {
            self.stale.remove(&tenant);
        }
        self.stale_count -= removed;
        removed
    }

    /// Goes round the tenants, so that one with much to shed holds up no other.
    pub(super) fn pop_stale(&mut self) -> Option<MessageKey> {
        let (&tenant, stale) =
            self.stale.range(self.cursor..).next().or(self.stale.first_key_value())?;
        let offset = stale.first()?;
        self.cursor = tenant + 1;
        self.remove(tenant, |stale| stale.remove(offset));
        Some(MessageKey { offset, tenant })
    }
}
