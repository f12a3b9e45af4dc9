//! Keeps a node from using its store until a probe has proved that the other members use the same
//! one, and not a copy.

use super::Sharing;
use crate::{Error, Store};

impl Store {
    /// Holds back the writes and deletes of logs' objects, until the probe's outcome is known.
    pub fn await_proof(&self) {
        self.sharing.send_replace(Sharing::Pending);
    }

    pub fn set_proven(&self, is_proven: bool) {
        self.sharing.send_replace(if is_proven { Sharing::Proven } else { Sharing::Unproven });
    }

    /// Fails the writes that are waiting for a pending proof.
    pub fn stop_awaiting_proof(&self) {
        self.sharing.send_modify(|sharing| {
            if *sharing == Sharing::Pending {
                *sharing = Sharing::Unproven;
            }
        });
    }

    pub fn is_proven(&self) -> bool {
        *self.sharing.borrow() == Sharing::Proven
    }

    /// Waits while the proof is pending.
    pub async fn check_proof(&self) -> Result<(), Error> {
        let _ = self.sharing.subscribe().wait_for(|&sharing| sharing != Sharing::Pending).await;
        if self.is_proven() { Ok(()) } else { Err(Error::Unproven) }
    }
}
