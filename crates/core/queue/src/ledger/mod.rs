//! The replicated state of a queue: which messages exist, and their delays and leases.
//!
//! Every replica applies the same commands and must reach the same state, so time is the
//! leader's stamp and no hash map's order is read.

mod snapshot;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

pub use snapshot::BadSnapshot;

use crate::dedup_window::DedupWindow;
use crate::offset_set::OffsetSet;
use crate::policy::{Policy, Rules};
pub(crate) use crate::proto::Run;
use crate::proto::{Aged, Mark};
use crate::timetable::Timetable;
use crate::{
    Lease, MessageKey, Millis, MoveTask, Offset, Sends, Settings, SettingsChange, SettingsError,
    TenantId, TenantPurge, move_task,
};

#[derive(Default)]
pub(crate) struct Ledger {
    pub settings: Settings,
    pub policy: Policy,
    pub next_offset: Offset,
    pub messages: u64,
    /// Only those that have messages.
    pub tenants: BTreeMap<TenantId, Tenant>,
    ids: HashMap<Arc<str>, TenantId>,
    /// Each tenant's oldest message.
    heads: BTreeSet<(Offset, TenantId)>,
    pub delayed: Timetable<Run>,
    pub leases: BTreeMap<Offset, Lease>,
    /// One for each second in which a message was sent, from the oldest that is left.
    marks: VecDeque<Mark>,
    pub dedup_window: DedupWindow,
    /// Some may have been deleted.
    aged: BTreeSet<Aged>,
    /// The leases that are departures, by their numbers.
    pub departures: BTreeMap<u64, Offset>,
    pub last_departure: u64,
    /// How many messages have been shed, to nowhere or to another queue.
    pub shed: u64,
}

impl Aged {
    fn key(&self) -> MessageKey {
        MessageKey { offset: self.offset, tenant: self.tenant }
    }
}

pub(crate) struct Tenant {
    pub name: Arc<str>,
    pub messages: OffsetSet,
}

impl Run {
    pub(crate) fn of(message: MessageKey) -> Self {
        Self { tenant: message.tenant, start: message.offset, end: message.offset + 1 }
    }

    pub(crate) fn offsets(&self) -> Range<Offset> {
        self.start..self.end
    }
}

impl Ledger {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { policy: Policy::of(&settings.tags), settings, ..Self::default() }
    }

    pub(crate) fn tenant_id(&self, name: &str) -> Option<TenantId> {
        self.ids.get(name).copied()
    }

    /// Empty for one whose last message has just gone.
    pub(crate) fn name(&self, tenant: TenantId) -> &str {
        self.tenants.get(&tenant).map_or("", |tenant| &tenant.name)
    }

    pub(crate) fn rules(&self, tenant: TenantId) -> &Rules {
        // Most queues name no tenant, and are spared the search for this one's name.
        if self.policy.by_tenant.is_empty() {
            &self.policy.usual
        } else {
            self.policy.rules(self.name(tenant))
        }
    }

    pub(crate) fn count_of(&self, tenant: TenantId) -> u64 {
        self.tenants.get(&tenant).map_or(0, |tenant| tenant.messages.len())
    }

    pub(crate) fn contains(&self, key: MessageKey) -> bool {
        self.tenants.get(&key.tenant).is_some_and(|tenant| tenant.messages.contains(key.offset))
    }

    pub(crate) fn oldest(&self) -> Option<Offset> {
        self.heads.first().map(|&(offset, _)| offset)
    }

    /// None for a repeat.
    pub(crate) fn add(&mut self, sends: &Sends, time: Millis) -> Option<Run> {
        let start = self.next_offset;
        self.next_offset += u64::from(sends.count);
        if !self.dedup_window.admit(sends, start, time) {
            return None;
        }
        self.messages += u64::from(sends.count);
        let tenant = self.tenant_id(&sends.tenant).unwrap_or(start);
        let run = Run { tenant, start, end: self.next_offset };
        match self.tenants.get_mut(&tenant) {
            Some(known) => known.messages.insert(run.offsets()),
            None => {
                let mut messages = OffsetSet::default();
                messages.insert(run.offsets());
                self.insert_tenant(tenant, &sends.tenant, messages);
            }
        }
        if sends.due > 0 {
            self.delayed.insert(start, sends.due, run);
        }
        self.marks.pop_back_if(|mark| mark.time / 1000 == time / 1000);
        self.marks.push_back(Mark { end: run.end, time });
        if sends.first_sent > 0 {
            self.aged.insert(Aged { first_sent: sends.first_sent, offset: start, tenant });
        }
        Some(run)
    }

    fn insert_tenant(&mut self, id: TenantId, name: &str, messages: OffsetSet) {
        let Some(head) = messages.first() else { return };
        let name = Arc::<str>::from(name);
        self.heads.insert((head, id));
        self.ids.insert(name.clone(), id);
        self.tenants.insert(id, Tenant { name, messages });
    }

    /// Lets go of what no longer matters at `time`.
    pub(crate) fn tidy(&mut self, time: Millis) {
        while self.delayed.pop_due(time).is_some() {}
        self.dedup_window.forget(time, 0);
        if self.aged.len() as u64 > 2 * self.messages {
            let mut aged = std::mem::take(&mut self.aged);
            aged.retain(|aged| self.contains(aged.key()));
            self.aged = aged;
        }
    }

    pub(crate) fn pop_sent_before(&mut self, time: Millis) -> Option<MessageKey> {
        self.aged.first().filter(|aged| aged.first_sent < time)?;
        self.aged.pop_first().map(|aged| aged.key())
    }

    pub(crate) fn lease(&mut self, lease: &Lease) {
        if !self.contains(lease.message) {
            return;
        }
        undelay(&mut self.delayed, lease.message.offset);
        self.end_lease(lease.message.offset);
        if lease.departure > 0 {
            self.departures.insert(lease.departure, lease.message.offset);
            self.last_departure = self.last_departure.max(lease.departure);
        }
        if lease.attempt > 0 || lease.departure > 0 {
            self.leases.insert(lease.message.offset, *lease);
        }
    }

    fn end_lease(&mut self, offset: Offset) -> Option<Lease> {
        self.leases.remove(&offset).inspect(|lease| _ = self.departures.remove(&lease.departure))
    }

    /// Returns false if there is no such message.
    pub(crate) fn delete(&mut self, key: MessageKey) -> bool {
        let is_deleted =
            self.remove_from(key.tenant, |messages| messages.remove(key.offset).into()) > 0;
        if is_deleted {
            let lease = self.end_lease(key.offset).unwrap_or_default();
            self.shed += u64::from(lease.is_shed);
            if lease.is_redriven
                && let Some(task) = self.settings.tasks.first_mut()
            {
                task.moved += 1;
            }
            undelay(&mut self.delayed, key.offset);
        }
        is_deleted
    }

    /// Returns the tenants that lost messages. `bound` is never inside a run of sends.
    pub(crate) fn drop_below(&mut self, bound: Offset) -> Vec<TenantId> {
        let tenants: Vec<_> = self.heads.range(..(bound, 0)).map(|&(_, id)| id).collect();
        for &tenant in &tenants {
            self.remove_from(tenant, |messages| messages.remove_below(bound));
        }
        self.leases = self.leases.split_off(&bound);
        self.departures.retain(|_, offset| *offset >= bound);
        while self.delayed.pop_below(bound).is_some() {}
        tenants
    }

    /// Returns the tenant and the messages that it lost. The bound is never inside a run of sends.
    pub(crate) fn purge(&mut self, purge: &TenantPurge) -> Option<(TenantId, OffsetSet)> {
        let id = self.tenant_id(&purge.tenant)?;
        let gone = self.tenants[&id].messages.below(purge.below);
        self.remove_from(id, |messages| messages.remove_below(purge.below));
        for offset in gone.among(&self.leases) {
            self.end_lease(offset);
        }
        self.delayed.remove_all(&gone);
        Some((id, gone))
    }

    /// Returns what `remove` does: how many messages it removed.
    fn remove_from(&mut self, id: TenantId, remove: impl FnOnce(&mut OffsetSet) -> u64) -> u64 {
        let Some(tenant) = self.tenants.get_mut(&id) else { return 0 };
        let head = tenant.messages.first().expect("a tenant has messages");
        let removed = remove(&mut tenant.messages);
        self.messages -= removed;
        match tenant.messages.first() {
            Some(same) if same == head => return removed,
            Some(next) => drop(self.heads.insert((next, id))),
            None => {
                self.ids.remove(&tenant.name);
                self.tenants.remove(&id);
                fairtail_fair::trim(&mut self.ids);
            }
        }
        self.heads.remove(&(head, id));
        let oldest = self.oldest().unwrap_or(self.next_offset);
        while self.marks.pop_front_if(|mark| mark.end <= oldest).is_some() {}
        removed
    }

    /// Returns whether the order of turns has changed.
    pub(crate) fn configure(
        &mut self,
        change: &SettingsChange,
        time: Millis,
    ) -> Result<bool, SettingsError> {
        if let Some(task) = change.task.clone() {
            let own = |name| self.tenant_id(name).map_or(0, |id| self.count_of(id));
            let to_move = task.tenant.as_deref().map_or(self.messages, own);
            let task = MoveTask { started: time, end: self.next_offset, to_move, ..task };
            return move_task::change(&mut self.settings.tasks, task).map(|()| false);
        }
        self.settings.change(change, time)?;
        let before = std::mem::replace(&mut self.policy, Policy::of(&self.settings.tags));
        Ok(!before.orders_like(&self.policy))
    }

    pub(crate) fn retention(&self) -> Millis {
        1000 * Millis::from(self.settings.retention_seconds)
    }

    pub(crate) fn next_expiry(&self) -> Option<Millis> {
        let oldest = self.marks.front().map(|mark| mark.time);
        // Dead letters expire a second's worth at a time, like the others.
        let aged = self.aged.first().map(|aged| aged.first_sent.saturating_add(1000));
        Some(oldest.into_iter().chain(aged).min()?.saturating_add(self.retention()))
    }

    /// Up to a second later than the message was sent.
    pub(crate) fn sent_by(&self, offset: Offset) -> Millis {
        let mark = self.marks.get(self.marks.partition_point(|mark| mark.end <= offset));
        mark.map_or(0, |mark| mark.time)
    }

    pub(crate) fn expired_below(&self, now: Millis) -> Offset {
        let expired = self.marks.partition_point(|mark| mark.time + self.retention() <= now);
        expired.checked_sub(1).map_or(0, |last| self.marks[last].end)
    }
}

/// Takes one message out of its delayed run, and says whether it was in one. That happens only
/// when a clock has gone back since the message was delivered.
pub(crate) fn undelay(delayed: &mut Timetable<Run>, offset: Offset) -> bool {
    let Some((due, run)) = delayed.remove_nearest(offset, |run| offset < run.end) else {
        return false;
    };
    for part in [Run { end: offset, ..run }, Run { start: offset + 1, ..run }] {
        if part.start < part.end {
            delayed.insert(part.start, due, part);
        }
    }
    true
}
