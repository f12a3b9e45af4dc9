//! Sets aside the visible messages that are past their tenant's `max-age`, so that fresh ones are
//! served however long those take to shed.

use std::collections::{BTreeMap, VecDeque};

use crate::ledger::Ledger;
use crate::offset_set::OffsetSet;
use crate::timetable::Timetable;
use crate::{MessageKey, Millis, Offset, TenantId};

/// The ledger knows a message's age to a second. The leader knows a recent one's to this.
const GRAIN: Millis = 10;
const FINE_FOR: Millis = 60_000;

#[derive(Default)]
pub(crate) struct Ages {
    /// Runs of offsets, and by when each was sent.
    recent: VecDeque<(Offset, Offset, Millis)>,
    /// When each tenant's oldest may be too old.
    due: Timetable<TenantId>,
    stale: BTreeMap<TenantId, OffsetSet>,
    stale_count: u64,
    /// Messages have nowhere to be shed to, and are delivered.
    pub is_suspended: bool,
    /// The tenant whose turn it is to be shed.
    cursor: TenantId,
}

impl Ages {
    /// Forgets all but when messages were sent, and returns those that it had set aside.
    pub(super) fn clear(&mut self) -> BTreeMap<TenantId, OffsetSet> {
        self.due = Timetable::default();
        self.stale_count = 0;
        std::mem::take(&mut self.stale)
    }

    pub(crate) fn stale_count(&self) -> u64 {
        self.stale_count
    }

    pub(crate) fn note_sent(&mut self, start: Offset, end: Offset, time: Millis) {
        let joined =
            self.recent.pop_back_if(|last| last.1 == start && last.2 / GRAIN == time / GRAIN);
        self.recent.push_back((joined.map_or(start, |last| last.0), end, time));
        while self.recent.pop_front_if(|first| first.2 + FINE_FOR < time).is_some() {}
    }

    /// For a queue that has no message left.
    pub(crate) fn forget_sends(&mut self) {
        self.recent.clear();
        self.recent.shrink_to(16);
    }

    pub(crate) fn sent_by(&self, ledger: &Ledger, offset: Offset) -> Millis {
        let run = self.recent.get(self.recent.partition_point(|run| run.1 <= offset));
        run.filter(|run| run.0 <= offset).map_or_else(|| ledger.sent_by(offset), |run| run.2)
    }

    /// Takes what is too old out of a tenant's visible messages, and returns how many.
    pub(super) fn set_aside(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        visible: &mut OffsetSet,
        now: Millis,
    ) -> u64 {
        let Some(max_age) = ledger.rules(tenant).max_age.filter(|_| !self.is_suspended) else {
            self.due.remove(tenant);
            return 0;
        };
        let stale_at = |offset| self.sent_by(ledger, offset) + max_age + 1;
        let old: Vec<_> = visible.iter().take_while(|&offset| stale_at(offset) <= now).collect();
        if let Some(last) = old.last() {
            visible.remove_below(last + 1);
        }
        match visible.first().map(stale_at) {
            Some(due) => self.due.insert(tenant, due, tenant),
            None => drop(self.due.remove(tenant)),
        }
        for run in old.chunk_by(|a, b| a + 1 == *b) {
            self.stale.entry(tenant).or_default().insert(run[0]..run[0] + run.len() as u64);
        }
        self.stale_count += old.len() as u64;
        old.len() as u64
    }

    pub(super) fn next_due(&self) -> Option<Millis> {
        self.due.next_due()
    }

    pub(super) fn pop_due(&mut self, now: Millis) -> Option<TenantId> {
        self.due.pop_due(now)
    }

    /// Returns what `remove` does: how many of the tenant's stale messages it removed.
    pub(super) fn remove(
        &mut self,
        tenant: TenantId,
        remove: impl FnOnce(&mut OffsetSet) -> u64,
    ) -> u64 {
        let Some(stale) = self.stale.get_mut(&tenant) else { return 0 };
        let removed = remove(stale);
        if stale.first().is_none() {
            self.stale.remove(&tenant);
        }
        self.stale_count -= removed;
        removed
    }

    /// Tenants take turns, so that one with much to shed holds up no other.
    pub(crate) fn pop_stale(&mut self) -> Option<MessageKey> {
        let (&tenant, stale) =
            self.stale.range(self.cursor..).next().or(self.stale.first_key_value())?;
        let offset = stale.first()?;
        self.cursor = tenant + 1;
        self.remove(tenant, |stale| stale.remove(offset).into());
        Some(MessageKey { offset, tenant })
    }
}
