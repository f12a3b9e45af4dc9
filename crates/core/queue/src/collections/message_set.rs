//! One tenant's messages, some of which are ranked by priority.
//!
//! In a standard queue, the ranked messages are those with a priority above zero. In a FIFO queue
//! they are the first of each group, whatever their priority, so the others are never chosen.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};

use super::OffsetSet;
use crate::ids::{Offset, Priority};
use crate::proto::SavedOffsets;

/// It reads as the set of all its offsets.
#[derive(Clone, Default)]
pub(crate) struct MessageSet {
    all: OffsetSet,
    /// Subsets of `all`, none of them empty. Boxed, since most tenants have none.
    ranked: Option<Box<Ranked>>,
}

#[derive(Clone, Default)]
struct Ranked(BTreeMap<Priority, OffsetSet>);

impl Deref for MessageSet {
    type Target = OffsetSet;

    fn deref(&self) -> &OffsetSet {
        &self.all
    }
}

impl MessageSet {
    /// From the lowest priority up.
    fn levels(&self) -> impl DoubleEndedIterator<Item = (Priority, &OffsetSet)> {
        self.ranked.iter().flat_map(|ranked| &ranked.0).map(|(&priority, set)| (priority, set))
    }

    fn level(&mut self, priority: Priority) -> &mut OffsetSet {
        self.ranked.get_or_insert_default().0.entry(priority).or_default()
    }

    pub(crate) fn rank_of(&self, offset: Offset) -> Option<Priority> {
        self.levels().find(|(_, set)| set.contains(offset)).map(|(priority, _)| priority)
    }

    pub(crate) fn ranked_len(&self) -> u64 {
        self.levels().map(|(_, set)| set.len()).sum()
    }

    /// The oldest message of the highest priority.
    pub(crate) fn first_ranked(&self) -> Option<Offset> {
        self.levels().next_back()?.1.first()
    }

    pub(crate) fn oldest_ranked(&self) -> Option<Offset> {
        self.levels().filter_map(|(_, set)| set.first()).min()
    }

    /// Adds offsets that are not in the set.
    pub(crate) fn insert(&mut self, offsets: Range<Offset>, rank: Option<Priority>) {
        if let Some(priority) = rank {
            self.level(priority).insert(offsets.clone());
        }
        self.all.insert(offsets);
    }

    /// Does nothing if the offset is missing or ranked already.
    pub(crate) fn rank(&mut self, offset: Offset, priority: Priority) {
        if self.contains(offset) && self.rank_of(offset).is_none() {
            self.level(priority).insert(offset..offset + 1);
        }
    }

    /// Adds a set that has no offset in common with this one.
    pub(crate) fn merge(&mut self, other: Self) {
        self.all.merge(other.all);
        for (priority, set) in other.ranked.into_iter().flat_map(|ranked| ranked.0) {
            self.level(priority).merge(set);
        }
    }

    pub(crate) fn remove(&mut self, offset: Offset) {
        self.shrink(|set| _ = set.remove(offset));
    }

    pub(crate) fn remove_range(&mut self, offsets: Range<Offset>) {
        self.shrink(|set| set.remove_range(offsets.clone()));
    }

    /// Removes the offsets below `bound`, and returns them.
    pub(crate) fn split_below(&mut self, bound: Offset) -> Self {
        let mut below = Self { all: self.all.split_below(bound), ranked: self.ranked.clone() };
        below.remove_range(bound..Offset::MAX);
        self.remove_range(0..bound);
        below
    }

    fn shrink(&mut self, remove: impl Fn(&mut OffsetSet)) {
        remove(&mut self.all);
        self.ranked.take_if(|ranked| {
            ranked.0.retain(|_, set| {
                remove(set);
                !set.is_empty()
            });
            ranked.0.is_empty()
        });
    }

    pub(crate) fn save_ranked(&self) -> BTreeMap<u32, SavedOffsets> {
        self.levels().map(|(priority, set)| (priority.into(), set.save())).collect()
    }

    pub(crate) fn restore(all: SavedOffsets, ranked: BTreeMap<u32, SavedOffsets>) -> Option<Self> {
        let mut restored = Self { all: OffsetSet::restore(all)?, ranked: None };
        for (priority, saved) in ranked {
            *restored.level(priority.try_into().ok()?) = OffsetSet::restore(saved)?;
        }
        Some(restored)
    }
}
