//! A ledger as bytes. Equal ledgers give the same ones.

use prost::Message;

use super::Ledger;
use crate::dedup_window::DedupWindow;
use crate::offset_set::OffsetSet;
use crate::proto::{SavedDelay, SavedLedger, SavedTenant};

#[derive(Debug, thiserror::Error)]
#[error("a queue's snapshot cannot be decoded")]
pub struct BadSnapshot;

impl Ledger {
    pub(crate) fn snapshot(&self) -> Vec<u8> {
        let tenants = self.tenants.iter().map(|(&id, tenant)| SavedTenant {
            id,
            name: tenant.name.to_string(),
            messages: tenant.messages.save(),
        });
        let saved = SavedLedger {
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
        let saved = SavedLedger::decode(snapshot).map_err(|_| BadSnapshot)?;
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
