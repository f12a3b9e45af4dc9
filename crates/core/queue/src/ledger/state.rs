//! The ledger, and the changes that commands make to it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::RandomState;
use std::sync::Arc;

use fairtail_fair::ShardedMap;
use imbl::OrdMap;

use super::backdated::Backdated;
use super::dedup_window::DedupWindow;
use super::delays::Delays;
use super::send_times::SendTimes;
use crate::collections::{OffsetSet, TenantMap};
use crate::ids::{Millis, Offset, TenantId};
use crate::move_task;
use crate::policy::{Affected, Policy, Rules};
use crate::proto::{Lease, MessageKey, MessageRun, MoveTask, Sends, Settings, SettingsChange};
use crate::settings::SettingsError;

/// How many past delays, and how many expired ids, each command frees beyond those that it adds.
const FREED_PER_COMMAND: usize = 256;

#[derive(Default)]
pub(crate) struct Ledger {
    pub settings: Arc<Settings>,
    pub policy: Policy,
    pub next_offset: Offset,
    pub messages: u64,
    /// Only the tenants that have messages.
    pub tenants: TenantMap<Tenant>,
    /// Clients choose the names, so these are hashed with the standard library's keyed hash.
    ids: ShardedMap<Arc<str>, TenantId, RandomState>,
    /// Each tenant's oldest message.
    heads: BTreeSet<(Offset, TenantId)>,
    /// May also hold runs that are past their due time.
    pub delayed: Delays,
    pub leases: OrdMap<MessageKey, Lease>,
    pub send_times: SendTimes,
    pub dedup_window: DedupWindow,
    pub backdated: Backdated,
    /// The messages whose leases are departures, by departure number.
    pub departures: BTreeMap<u64, MessageKey>,
    pub last_departure: u64,
    /// How many messages have been shed, whether dropped or moved to another queue.
    pub shed: u64,
}

#[derive(Clone)]
pub(crate) struct Tenant {
    pub name: Arc<str>,
    pub messages: OffsetSet,
}

impl Ledger {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { policy: Policy::of(&settings.tags), settings: settings.into(), ..Self::default() }
    }

    pub(crate) fn tenant_id(&self, name: &str) -> Option<TenantId> {
        self.ids.get(name).copied()
    }

    /// Empty for a tenant whose last message has just gone.
    pub(crate) fn name(&self, tenant: TenantId) -> &str {
        self.tenants.get(tenant).map_or("", |tenant| &tenant.name)
    }

    pub(crate) fn rules(&self, tenant: TenantId) -> Rules {
        // Most policies name no tenant, which saves looking the name up.
        if self.policy.names_tenants() {
            self.policy.rules(self.name(tenant))
        } else {
            self.policy.defaults
        }
    }

    pub(crate) fn count_of(&self, tenant: TenantId) -> u64 {
        self.tenants.get(tenant).map_or(0, |tenant| tenant.messages.len())
    }

    pub(crate) fn contains(&self, key: MessageKey) -> bool {
        self.tenants.get(key.tenant).is_some_and(|tenant| tenant.messages.contains(key.offset))
    }

    pub(crate) fn oldest(&self) -> Option<Offset> {
        self.heads.first().map(|&(offset, _)| offset)
    }

    /// The tenants that have a message below `bound`, by the age of their oldest.
    pub(crate) fn tenants_below(&self, bound: Offset) -> impl Iterator<Item = TenantId> {
        self.heads.iter().take_while(move |&&(head, _)| head < bound).map(|&(_, tenant)| tenant)
    }

    /// Returns None for a duplicate.
    pub(crate) fn add(&mut self, sends: &Sends, time: Millis) -> Option<MessageRun> {
        let start = self.next_offset;
        self.next_offset += u64::from(sends.count);
        if !self.dedup_window.admit(sends, start, time) {
            return None;
        }
        let id = self.tenant_id(&sends.tenant);
        let run = MessageRun::new(id.unwrap_or(start), start..self.next_offset);
        if let Some(tenant) = id.and_then(|id| self.tenants.get_mut(id)) {
            tenant.messages.insert(run.offsets());
            self.messages += run.len();
        } else {
            let mut messages = OffsetSet::default();
            messages.insert(run.offsets());
            self.insert_tenant(start, &sends.tenant, messages);
        }
        if sends.due > 0 {
            self.delayed.insert(run, sends.due);
        }
        self.send_times.record(run.end, time);
        if sends.first_sent > 0 {
            self.backdated.insert(run.keys().start, sends.first_sent);
        }
        Some(run)
    }

    pub(super) fn insert_tenant(&mut self, id: TenantId, name: &str, messages: OffsetSet) {
        let Some(head) = messages.first() else { return };
        let name = Arc::<str>::from(name);
        self.messages += messages.len();
        self.heads.insert((head, id));
        self.ids.insert(name.clone(), id);
        self.tenants.push(id, Tenant { name, messages });
    }

    /// Frees some of what no longer matters at `time`: more than a command with so many `sends`
    /// adds, so that freeing keeps up. May return more, for the caller to drop.
    pub(crate) fn free_expired(&mut self, time: Millis, sends: usize) -> Option<impl Send + use<>> {
        let max = FREED_PER_COMMAND + sends;
        std::iter::from_fn(|| self.delayed.pop_due(time)).take(max).for_each(drop);
        self.dedup_window.free_expired(max)
    }

    pub(crate) fn lease(&mut self, lease: &Lease) {
        if !self.contains(lease.message) {
            return;
        }
        self.delayed.remove(MessageRun::single(lease.message));
        let replaced = if lease.receive_count > 0 || lease.departure > 0 {
            self.leases.insert(lease.message, *lease)
        } else {
            self.leases.remove(&lease.message)
        };
        if let Some(replaced) = replaced {
            self.departures.remove(&replaced.departure);
        }
        if lease.departure > 0 {
            self.departures.insert(lease.departure, lease.message);
            self.last_departure = self.last_departure.max(lease.departure);
        }
    }

    fn end_lease(&mut self, message: MessageKey) -> Option<Lease> {
        self.leases.remove(&message).inspect(|lease| _ = self.departures.remove(&lease.departure))
    }

    /// Returns false if there is no such message.
    pub(crate) fn delete(&mut self, key: MessageKey) -> bool {
        if self.remove_from(key.tenant, |messages| _ = messages.remove(key.offset)) == 0 {
            return false;
        }
        let lease = self.end_lease(key).unwrap_or_default();
        self.shed += u64::from(lease.is_shed);
        if lease.is_redriven
            && let Some(task) = Arc::make_mut(&mut self.settings).tasks.first_mut()
        {
            task.moved += 1;
        }
        self.delayed.remove(MessageRun::single(key));
        self.backdated.remove(key);
        true
    }

    /// Drops one tenant's messages in a range, whatever their state. It takes a step for each
    /// lease, delay and backdated message in the range, and for each chunk of offsets.
    pub(crate) fn drop_range(&mut self, range: MessageRun) {
        self.remove_from(range.tenant, |messages| messages.remove_range(range.offsets()));
        let leased: Vec<_> = self.leases.range(range.keys()).map(|(&key, _)| key).collect();
        for message in leased {
            self.end_lease(message);
        }
        let backdated: Vec<_> = self.backdated.offsets_in(range).collect();
        for offset in backdated {
            self.backdated.remove(MessageKey { offset, tenant: range.tenant });
        }
        self.delayed.remove(range);
    }

    /// Drops every message in constant time. Returns the old state, for the caller to drop.
    pub(crate) fn clear(&mut self) -> Self {
        let emptied = Self {
            settings: self.settings.clone(),
            policy: std::mem::take(&mut self.policy),
            next_offset: self.next_offset,
            dedup_window: std::mem::take(&mut self.dedup_window),
            last_departure: self.last_departure,
            shed: self.shed,
            ..Self::default()
        };
        std::mem::replace(self, emptied)
    }

    /// Returns how many messages `remove` took from the tenant.
    fn remove_from(&mut self, id: TenantId, remove: impl FnOnce(&mut OffsetSet)) -> u64 {
        let Some(tenant) = self.tenants.get_mut(id) else { return 0 };
        let head = tenant.messages.first().expect("a tenant has messages");
        let count_before = tenant.messages.len();
        remove(&mut tenant.messages);
        let removed = count_before - tenant.messages.len();
        self.messages -= removed;
        match tenant.messages.first() {
            Some(same) if same == head => return removed,
            Some(next) => drop(self.heads.insert((next, id))),
            None => {
                self.ids.remove(&tenant.name);
                self.tenants.remove(id);
            }
        }
        self.heads.remove(&(head, id));
        self.send_times.forget_below(self.oldest().unwrap_or(self.next_offset));
        removed
    }

    /// Returns the tenants that the change reorders.
    pub(crate) fn configure(
        &mut self,
        change: &SettingsChange,
        time: Millis,
    ) -> Result<Affected, SettingsError> {
        if let Some(task) = change.task.clone() {
            let count_of = |name| self.tenant_id(name).map_or(0, |id| self.count_of(id));
            let to_move = task.tenant.as_deref().map_or(self.messages, count_of);
            let task = MoveTask { started: time, end: self.next_offset, to_move, ..task };
            move_task::change(&mut Arc::make_mut(&mut self.settings).tasks, task)?;
            return Ok(Affected::Named(Vec::new()));
        }
        Arc::make_mut(&mut self.settings).change(change, time)?;
        Ok(self.policy.update(change))
    }

    pub(crate) fn retention(&self) -> Millis {
        1000 * Millis::from(self.settings.retention_seconds)
    }

    pub(crate) fn next_expiry(&self) -> Option<Millis> {
        // Backdated messages expire a second's worth at a time, like the others.
        let backdated = self.backdated.times().next().map(|time| time.saturating_add(1000));
        let earliest = self.send_times.earliest().into_iter().chain(backdated).min()?;
        Some(earliest.saturating_add(self.retention()))
    }
}
