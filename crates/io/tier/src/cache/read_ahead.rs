//! Divides the memory for read-ahead among the consumers that replay from the store.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Pieces start at fixed positions in a fragment, so that readers ask for the same ranges.
pub(crate) const READ_AHEAD_PIECE_BYTES: u64 = 2 << 20;

pub(crate) struct ReadAheadBudget {
    total_pieces: usize,
    free_pieces: Arc<Semaphore>,
    /// Counts the readers: each [`ReadAheadShare`] holds a clone.
    readers: Arc<()>,
}

/// One reader's claim on the budget, for as long as it reads ahead.
pub(crate) struct ReadAheadShare {
    total_pieces: usize,
    readers: Arc<()>,
}

impl ReadAheadBudget {
    pub(super) fn new(bytes: u64) -> Self {
        let total_pieces = (bytes / READ_AHEAD_PIECE_BYTES) as usize;
        Self {
            total_pieces,
            free_pieces: Semaphore::new(total_pieces).into(),
            readers: Arc::new(()),
        }
    }

    pub(super) fn reserved_bytes(&self) -> u64 {
        (self.total_pieces - self.free_pieces.available_permits()) as u64 * READ_AHEAD_PIECE_BYTES
    }

    pub(crate) fn join(&self) -> ReadAheadShare {
        ReadAheadShare { total_pieces: self.total_pieces, readers: self.readers.clone() }
    }

    /// Memory for one piece, until the permit is dropped.
    pub(crate) fn try_reserve(&self) -> Option<OwnedSemaphorePermit> {
        self.free_pieces.clone().try_acquire_owned().ok()
    }
}

impl ReadAheadShare {
    /// An equal part of the budget, and at least one piece.
    pub(crate) fn pieces(&self) -> usize {
        (self.total_pieces / (Arc::strong_count(&self.readers) - 1)).max(1)
    }
}
