//! Hidden messages, found by offset and by when they are due.

use std::collections::{BTreeMap, BTreeSet};

use crate::offset_set::OffsetSet;
use crate::{Millis, Offset};

#[derive(Clone)]
pub(crate) struct Timetable<T> {
    by_offset: BTreeMap<Offset, (Millis, T)>,
    by_due: BTreeSet<(Millis, Offset)>,
}

impl<T> Default for Timetable<T> {
    fn default() -> Self {
        Self { by_offset: BTreeMap::new(), by_due: BTreeSet::new() }
    }
}

impl<T: Copy> Timetable<T> {
    pub(crate) fn len(&self) -> usize {
        self.by_offset.len()
    }

    pub(crate) fn get(&self, offset: Offset) -> Option<T> {
        self.by_offset.get(&offset).map(|&(_, value)| value)
    }

    /// By offset.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Millis, T)> {
        self.by_offset.values().copied()
    }

    pub(crate) fn insert(&mut self, offset: Offset, due: Millis, value: T) {
        if let Some((before, _)) = self.by_offset.insert(offset, (due, value)) {
            self.by_due.remove(&(before, offset));
        }
        self.by_due.insert((due, offset));
    }

    pub(crate) fn remove(&mut self, offset: Offset) -> Option<T> {
        let (due, value) = self.by_offset.remove(&offset)?;
        self.by_due.remove(&(due, offset));
        Some(value)
    }

    pub(crate) fn remove_all(&mut self, offsets: &OffsetSet) -> Vec<T> {
        offsets.among(&self.by_offset).into_iter().filter_map(|at| self.remove(at)).collect()
    }

    /// Removes the last entry at or below `offset`, if `wanted` says so.
    pub(crate) fn remove_nearest(
        &mut self,
        offset: Offset,
        wanted: impl Fn(T) -> bool,
    ) -> Option<(Millis, T)> {
        let (&offset, &(due, value)) = self.by_offset.range(..=offset).next_back()?;
        wanted(value).then(|| self.remove(offset))?.map(|value| (due, value))
    }

    pub(crate) fn next_due(&self) -> Option<Millis> {
        self.by_due.first().map(|&(due, _)| due)
    }

    pub(crate) fn pop_due(&mut self, now: Millis) -> Option<T> {
        let &(_, offset) = self.by_due.first().filter(|&&(due, _)| due <= now)?;
        self.remove(offset)
    }

    pub(crate) fn pop_below(&mut self, bound: Offset) -> Option<T> {
        let offset = *self.by_offset.keys().next().filter(|&&offset| offset < bound)?;
        self.remove(offset)
    }
}
