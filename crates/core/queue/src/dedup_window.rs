//! What a queue remembers so that it takes no message twice: a FIFO queue's deduplication ids,
//! and how far each queue that moves messages here has got.

use std::collections::{BTreeMap, HashMap, VecDeque};

pub use crate::proto::Original;
pub(crate) use crate::proto::SavedDedupWindow;
use crate::{Arrival, Id, Millis, Offset, Sends};

const WINDOW: Millis = 5 * 60 * 1000;

#[derive(Default)]
pub(crate) struct DedupWindow {
    /// Oldest first.
    originals: VecDeque<Original>,
    offsets: HashMap<Id, Offset>,
    last_departures: BTreeMap<u64, u64>,
}

impl DedupWindow {
    /// Returns false for a repeat.
    pub(crate) fn admit(&mut self, sends: &Sends, offset: Offset, time: Millis) -> bool {
        if let Some(Arrival { source, departure }) = sends.arrival {
            let last = self.last_departures.entry(source).or_default();
            return std::mem::replace(last, departure.max(*last)) < departure;
        }
        let Some(fingerprint) = sends.fingerprint.as_deref().cloned() else { return true };
        let is_new = *self.offsets.entry(fingerprint.key).or_insert(offset) == offset;
        self.originals.extend(is_new.then_some(Original { fingerprint, offset, time }));
        is_new
    }

    pub(crate) fn original(&self, key: Id) -> Option<&Original> {
        let offset = self.offsets.get(&key)?;
        self.originals.get(self.originals.binary_search_by_key(offset, |first| first.offset).ok()?)
    }

    pub(crate) fn count(&self, now: Millis) -> usize {
        self.originals.len() - self.originals.partition_point(|first| first.time + WINDOW <= now)
    }

    /// Forgets the ids that are past their time, and those of messages below `bound`.
    pub(crate) fn forget(&mut self, time: Millis, bound: Offset) {
        let is_over = |first: &mut Original| first.time + WINDOW <= time || first.offset < bound;
        while let Some(first) = self.originals.pop_front_if(is_over) {
            self.offsets.remove(&first.fingerprint.key);
        }
        if self.originals.capacity() > 64 + 8 * self.originals.len() {
            self.originals.shrink_to(2 * self.originals.len());
            self.offsets.shrink_to(2 * self.originals.len());
        }
    }

    pub(crate) fn save(&self) -> SavedDedupWindow {
        let originals = self.originals.iter().cloned().collect();
        SavedDedupWindow { originals, last_departures: self.last_departures.clone() }
    }

    pub(crate) fn restore(
        SavedDedupWindow { originals, last_departures }: SavedDedupWindow,
    ) -> Self {
        let offsets = originals.iter().map(|first| (first.fingerprint.key, first.offset)).collect();
        Self { originals: originals.into(), offsets, last_departures }
    }
}
