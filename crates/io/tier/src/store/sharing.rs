//! Keeps a member that may have been pointed at a copy of the store from using it.

use crate::{Error, Store};

/// Whether a node knows that the other members use this very store.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Sharing {
    /// The first attempt to find out is under way, and writes wait for it.
    Pending,
    /// Writes fail.
    Unproven,
    #[default]
    Proven,
}

impl Store {
    /// Holds back the writes and deletes of logs' objects, until the outcome is known.
    pub fn await_proof(&self) {
        self.sharing.send_replace(Sharing::Pending);
    }

    pub fn set_proven(&self, is_proven: bool) {
        self.sharing.send_replace(if is_proven { Sharing::Proven } else { Sharing::Unproven });
    }

    /// Lets the writes that wait for a pending proof fail.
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
