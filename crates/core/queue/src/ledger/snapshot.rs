//! A ledger as bytes. Equal ledgers give the same ones.

use prost::Message;

use super::{Aged, Ledger, Mark, Run};
use crate::dedup_window::{DedupWindow, SavedDedupWindow};
use crate::offset_set::{OffsetSet, SavedOffsets};
use crate::{Lease, Millis, Offset, Settings, TenantId};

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
    #[prost(message, required, tag = "7")]
    dedup_window: SavedDedupWindow,
    #[prost(message, repeated, tag = "8")]
    aged: Vec<Aged>,
    #[prost(uint64, tag = "9")]
    last_departure: u64,
    #[prost(uint64, tag = "10")]
    shed: u64,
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
            dedup_window: self.dedup_window.save(),
            aged: self.aged.iter().copied().collect(),
            last_departure: self.last_departure,
            shed: self.shed,
        };
        saved.encode_to_vec()
    }

    pub(crate) fn restore(snapshot: &[u8]) -> Result<Self, BadSnapshot> {
        let saved = Saved::decode(snapshot).map_err(|_| BadSnapshot)?;
        let mut ledger = Self {
            next_offset: saved.next_offset,
            departures: saved
                .leases
                .iter()
                .filter(|lease| lease.departure > 0)
                .map(|lease| (lease.departure, lease.message.offset))
                .collect(),
            leases: saved.leases.into_iter().map(|lease| (lease.message.offset, lease)).collect(),
            marks: saved.marks.into(),
            dedup_window: DedupWindow::restore(saved.dedup_window),
            aged: saved.aged.into_iter().collect(),
            last_departure: saved.last_departure,
            shed: saved.shed,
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
