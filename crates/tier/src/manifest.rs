//! Which fragments a log has: a tree whose root is part of the log's replicated state, and
//! whose inner nodes are immutable objects.
//!
//! The root changes only by an [`Edit`], committed as an entry of the log itself. So a fragment
//! exists once that entry is committed, and nothing rests on compare-and-swap in the store.

use std::collections::HashSet;

use fairtail_log::envelope::Stored;
use fairtail_log::{LogId, Span, Target};
use object_store::path::Path;

use crate::store;

/// An object in the store: a fragment at level 0, above that a node that lists the level below.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub(crate) struct Extent {
    #[prost(message, required, tag = "1")]
    pub span: Span,
    #[prost(uint32, tag = "2")]
    pub level: u32,
    /// The writer's term. It is in the name, so a deposed leader overwrites nothing.
    #[prost(uint64, tag = "3")]
    pub term: u64,
    /// The object's size, since not every store reads a range from the end.
    #[prost(uint64, tag = "4")]
    pub size: u64,
}

/// What an extent's name is made of.
pub(crate) type Identity = (u64, u64, u32, u64);

impl Extent {
    pub(crate) fn key(&self, log: LogId) -> Path {
        let Span { first_index, last_index, .. } = self.span;
        let name = format!("{first_index:020}-{last_index:020}-{}", self.term);
        match self.level {
            0 => store::prefix(log).join(format!("{name}.fragment")),
            level => store::prefix(log).join(format!("{name}.level{level}")),
        }
    }

    pub(crate) fn identity(&self) -> Identity {
        (self.span.first_index, self.span.last_index, self.level, self.term)
    }
}

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub(crate) struct Node {
    #[prost(message, repeated, tag = "1")]
    pub children: Vec<Extent>,
}

impl Stored for Node {
    const MAGIC: [u8; 4] = *b"FTMN";
}

/// The first of these consecutive extents that reaches the target.
pub(crate) fn find(extents: &[Extent], target: Target) -> Option<Extent> {
    extents.get(extents.partition_point(|extent| !extent.span.reaches(target))).copied()
}

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Manifest {
    /// How many edits made it.
    #[prost(uint64, tag = "1")]
    pub version: u64,
    /// The last version that dropped anything. What was dropped may be deleted once a snapshot
    /// holds that version.
    #[prost(uint64, tag = "2")]
    pub shrunk_at: u64,
    #[prost(message, required, tag = "3")]
    pub(crate) start: Start,
    /// Oldest first, with no gap.
    #[prost(message, repeated, tag = "4")]
    pub(crate) root: Vec<Extent>,
    /// Objects that are out of the tree and not yet deleted.
    #[prost(message, repeated, tag = "5")]
    pub(crate) garbage: Vec<Extent>,
}

/// What retention has dropped.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub(crate) struct Start {
    /// The last index that is gone.
    #[prost(uint64, tag = "1")]
    pub after_index: u64,
    #[prost(uint64, tag = "2")]
    pub first_offset: u64,
}

/// The difference between two versions of a manifest.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct Edit {
    #[prost(uint64, tag = "1")]
    pub version: u64,
    #[prost(message, required, tag = "2")]
    start: Start,
    /// The first indexes of the extents that leave the root.
    #[prost(uint64, repeated, tag = "3")]
    removed: Vec<u64>,
    #[prost(message, repeated, tag = "4")]
    added: Vec<Extent>,
    /// How many of the oldest pieces of garbage have been deleted.
    #[prost(uint64, tag = "5")]
    collected: u64,
    #[prost(message, repeated, tag = "6")]
    garbage: Vec<Extent>,
}

impl Manifest {
    /// The manifest of a log whose first record will follow `index`.
    pub fn starting_after(index: u64) -> Self {
        Self { start: Start { after_index: index, first_offset: 0 }, ..Self::default() }
    }

    /// Every record up to this index is in the store, or past retention.
    pub fn end_index(&self) -> u64 {
        self.root.last().map_or(self.start.after_index, |extent| extent.span.last_index)
    }

    pub fn has_garbage(&self) -> bool {
        !self.garbage.is_empty()
    }

    /// Ignores an edit that does not follow this version. A snapshot holds a manifest from
    /// later than its own index, so recovery meets edits that are in it already.
    pub(crate) fn apply(&mut self, edit: &Edit) {
        if edit.version != self.version + 1 {
            return;
        }
        self.version = edit.version;
        if edit.start != self.start || !edit.garbage.is_empty() {
            self.shrunk_at = edit.version;
        }
        self.start = edit.start;
        self.root.retain(|extent| edit.removed.binary_search(&extent.span.first_index).is_err());
        self.root.extend(&edit.added);
        self.root.sort_by_key(|extent| extent.span.first_index);
        self.garbage.drain(..self.garbage.len().min(edit.collected as usize));
        self.garbage.extend(&edit.garbage);
    }

    /// The edit that makes `next` of this, when the first `collected` of its garbage are gone.
    pub(crate) fn edit_to(&self, next: &Self, collected: usize) -> Edit {
        let only_in = |these: &[Extent], those: &[Extent]| -> Vec<Extent> {
            let those: HashSet<_> = those.iter().map(Extent::identity).collect();
            these.iter().filter(|extent| !those.contains(&extent.identity())).copied().collect()
        };
        Edit {
            version: self.version + 1,
            start: next.start,
            removed: only_in(&self.root, &next.root).iter().map(|e| e.span.first_index).collect(),
            added: only_in(&next.root, &self.root),
            collected: collected as u64,
            garbage: next.garbage[self.garbage.len() - collected..].to_vec(),
        }
    }
}
