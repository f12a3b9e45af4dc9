//! Finds the tenants whose oldest visible message is past their `max-age`.

use std::collections::{BTreeSet, VecDeque};

use crate::ledger::Ledger;
use crate::timetable::Timetable;
use crate::{Millis, Offset, TenantId};

/// The ledger knows a message's age to a second. The leader knows a recent one's to this.
const GRAIN: Millis = 10;
const FINE_FOR: Millis = 60_000;

#[derive(Default)]
pub(crate) struct Ages {
    /// Runs of offsets, and by when each was sent.
    recent: VecDeque<(Offset, Offset, Millis)>,
    /// When each tenant's oldest may be too old.
    due: Timetable<TenantId>,
    overdue: BTreeSet<TenantId>,
    /// Messages have nowhere to be shed to, and are delivered.
    pub is_suspended: bool,
    /// The tenant whose turn it is to be shed.
    cursor: TenantId,
}

impl Ages {
    pub(super) fn cleared(self) -> Self {
        Self { recent: self.recent, is_suspended: self.is_suspended, ..Self::default() }
    }

    pub(crate) fn note_sent(&mut self, start: Offset, end: Offset, time: Millis) {
        let joined =
            self.recent.pop_back_if(|last| last.1 == start && last.2 / GRAIN == time / GRAIN);
        self.recent.push_back((joined.map_or(start, |last| last.0), end, time));
        while self.recent.pop_front_if(|first| first.2 + FINE_FOR < time).is_some() {}
    }

    fn sent_by(&self, ledger: &Ledger, offset: Offset) -> Millis {
        let run = self.recent.get(self.recent.partition_point(|run| run.1 <= offset));
        run.filter(|run| run.0 <= offset).map_or_else(|| ledger.sent_by(offset), |run| run.2)
    }

    /// The tenant's oldest visible message is now `first`.
    pub(super) fn watch(
        &mut self,
        ledger: &Ledger,
        tenant: TenantId,
        first: Option<Offset>,
        max_age: Option<Millis>,
        now: Millis,
    ) {
        self.due.remove(tenant);
        self.overdue.remove(&tenant);
        let Some((first, max_age)) = first.zip(max_age) else { return };
        match self.sent_by(ledger, first).saturating_add(max_age + 1) {
            due if due > now => self.due.insert(tenant, due, tenant),
            _ => drop(self.overdue.insert(tenant)),
        }
    }

    pub(super) fn next_due(&self) -> Option<Millis> {
        self.due.next_due()
    }

    pub(super) fn pop_due(&mut self, now: Millis) -> Option<TenantId> {
        self.due.pop_due(now)
    }

    /// If so, it gets no turn until what is too old has been shed.
    pub(super) fn is_overdue(&self, tenant: TenantId) -> bool {
        !self.is_suspended && self.overdue.contains(&tenant)
    }

    pub(crate) fn overdue(&self) -> impl Iterator<Item = TenantId> {
        self.overdue.iter().copied()
    }

    /// They take turns, so that one with much to shed holds up no other.
    pub(crate) fn next_to_shed(&mut self) -> Option<TenantId> {
        let tenant = *self.overdue.range(self.cursor..).next().or(self.overdue.first())?;
        self.cursor = tenant + 1;
        Some(tenant)
    }
}
