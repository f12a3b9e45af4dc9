//! The replicated state of a queue: which messages exist, and their delays and leases.
//!
//! Every replica applies the same commands and must reach the same state, so time is the
//! leader's stamp and no hash map's order is read.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use fairtail_fair::Weight;
use prost::Message;

use crate::offset_set::{OffsetSet, SavedOffsets};
use crate::policy::Policy;
use crate::timetable::Timetable;
use crate::{
    Lease, MessageKey, Millis, Offset, Sends, Settings, SettingsChange, SettingsError, TenantId,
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
}

pub(crate) struct Tenant {
    name: Arc<str>,
    pub messages: OffsetSet,
}

/// Consecutive messages of one tenant.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Run {
    #[prost(uint64, tag = "1")]
    pub tenant: TenantId,
    #[prost(uint64, tag = "2")]
    pub start: Offset,
    #[prost(uint64, tag = "3")]
    pub end: Offset,
}

impl Run {
    pub(crate) fn of(message: MessageKey) -> Self {
        Self { tenant: message.tenant, start: message.offset, end: message.offset + 1 }
    }

    pub(crate) fn offsets(&self) -> Range<Offset> {
        self.start..self.end
    }
}

/// Every message below `end` was sent by `time`.
#[derive(Clone, Copy, PartialEq, Message)]
struct Mark {
    #[prost(uint64, tag = "1")]
    end: Offset,
    #[prost(uint64, tag = "2")]
    time: Millis,
}

impl Ledger {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { policy: Policy::of(&settings.tags), settings, ..Self::default() }
    }

    pub(crate) fn tenant_id(&self, name: &str) -> Option<TenantId> {
        self.ids.get(name).copied()
    }

    pub(crate) fn weight(&self, tenant: TenantId) -> Weight {
        self.tenants.get(&tenant).map_or(Weight::ONE, |tenant| self.policy.weight(&tenant.name))
    }

    pub(crate) fn contains(&self, key: MessageKey) -> bool {
        self.tenants.get(&key.tenant).is_some_and(|tenant| tenant.messages.contains(key.offset))
    }

    pub(crate) fn oldest(&self) -> Option<Offset> {
        self.heads.first().map(|&(offset, _)| offset)
    }

    pub(crate) fn add(&mut self, sends: &Sends, time: Millis) -> Run {
        let start = self.next_offset;
        self.next_offset += u64::from(sends.count);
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
        run
    }

    fn insert_tenant(&mut self, id: TenantId, name: &str, messages: OffsetSet) {
        let Some(head) = messages.first() else { return };
        let name = Arc::<str>::from(name);
        self.heads.insert((head, id));
        self.ids.insert(name.clone(), id);
        self.tenants.insert(id, Tenant { name, messages });
    }

    pub(crate) fn forget_past_delays(&mut self, time: Millis) {
        while self.delayed.pop_due(time).is_some() {}
    }

    pub(crate) fn lease(&mut self, lease: &Lease) {
        if !self.contains(lease.message) {
            return;
        }
        undelay(&mut self.delayed, lease.message.offset);
        if lease.attempt == 0 {
            self.leases.remove(&lease.message.offset);
        } else {
            self.leases.insert(lease.message.offset, *lease);
        }
    }

    /// Returns false if there is no such message.
    pub(crate) fn delete(&mut self, key: MessageKey) -> bool {
        let is_deleted =
            self.remove_from(key.tenant, |messages| messages.remove(key.offset).into()) > 0;
        if is_deleted {
            self.leases.remove(&key.offset);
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
        while self.delayed.pop_below(bound).is_some() {}
        tenants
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
                if self.ids.capacity() > 64 + 8 * self.ids.len() {
                    self.ids.shrink_to(2 * self.ids.len());
                }
            }
        }
        self.heads.remove(&(head, id));
        let oldest = self.oldest().unwrap_or(self.next_offset);
        while self.marks.pop_front_if(|mark| mark.end <= oldest).is_some() {}
        removed
    }

    /// Returns whether the policy changed.
    pub(crate) fn configure(
        &mut self,
        change: &SettingsChange,
        time: Millis,
    ) -> Result<bool, SettingsError> {
        self.settings.change(change, time)?;
        let before = std::mem::replace(&mut self.policy, Policy::of(&self.settings.tags));
        Ok(before != self.policy)
    }

    fn expiry(&self, mark: &Mark) -> Millis {
        mark.time + 1000 * Millis::from(self.settings.retention_seconds)
    }

    pub(crate) fn next_expiry(&self) -> Option<Millis> {
        self.marks.front().map(|mark| self.expiry(mark))
    }

    pub(crate) fn expired_below(&self, now: Millis) -> Offset {
        let expired = self.marks.partition_point(|mark| self.expiry(mark) <= now);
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

#[derive(Debug, thiserror::Error)]
#[error("a queue's snapshot cannot be decoded")]
pub struct BadSnapshot;

#[derive(Message)]
struct Saved {
    #[prost(message, required, tag = "1")]
    settings: Settings,
    #[prost(uint64, tag = "2")]
    next_offset: Offset,
    #[prost(message, repeated, tag = "3")]
    tenants: Vec<SavedTenant>,
    #[prost(message, repeated, tag = "4")]
    delayed: Vec<SavedDelay>,
    #[prost(message, repeated, tag = "5")]
    leases: Vec<Lease>,
    #[prost(message, repeated, tag = "6")]
    marks: Vec<Mark>,
}

#[derive(Message)]
struct SavedTenant {
    #[prost(uint64, tag = "1")]
    id: TenantId,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, required, tag = "3")]
    messages: SavedOffsets,
}

#[derive(Message)]
struct SavedDelay {
    #[prost(uint64, tag = "1")]
    due: Millis,
    #[prost(message, required, tag = "2")]
    run: Run,
}

impl Ledger {
    pub(crate) fn snapshot(&self) -> Vec<u8> {
        let tenants = self.tenants.iter().map(|(&id, tenant)| SavedTenant {
            id,
            name: tenant.name.to_string(),
            messages: tenant.messages.save(),
        });
        let saved = Saved {
            settings: self.settings.clone(),
            next_offset: self.next_offset,
            tenants: tenants.collect(),
            delayed: self.delayed.iter().map(|(due, run)| SavedDelay { due, run }).collect(),
            leases: self.leases.values().copied().collect(),
            marks: self.marks.iter().copied().collect(),
        };
        saved.encode_to_vec()
    }

    pub(crate) fn restore(snapshot: &[u8]) -> Result<Self, BadSnapshot> {
        let saved = Saved::decode(snapshot).map_err(|_| BadSnapshot)?;
        let mut ledger = Self {
            next_offset: saved.next_offset,
            leases: saved.leases.into_iter().map(|lease| (lease.message.offset, lease)).collect(),
            marks: saved.marks.into(),
            ..Self::new(saved.settings)
        };
        for SavedTenant { id, name, messages } in saved.tenants {
            let messages = OffsetSet::restore(messages).ok_or(BadSnapshot)?;
            ledger.messages += messages.len();
            ledger.insert_tenant(id, &name, messages);
        }
        for SavedDelay { due, run } in saved.delayed {
            ledger.delayed.insert(run.start, due, run);
        }
        Ok(ledger)
    }
}
