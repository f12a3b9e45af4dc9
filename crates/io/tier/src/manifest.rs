//! Which fragments a log has: a tree whose root is part of the log's replicated state, and
//! whose inner nodes are immutable objects.
//!
//! The root changes only by an [`Edit`], committed as an entry of the log itself. So a fragment
//! exists once that entry is committed, and nothing rests on compare-and-swap in the store.

use std::collections::HashSet;

use fairtail_log::Position;
use fairtail_log::envelope::Stored;
use fairtail_storage::{Span, Target};

use crate::name::{ObjectKind, ObjectName};
pub(crate) use crate::proto::{Boundary, Extent, ManifestNode, Revision};
pub use crate::proto::{Edit, Manifest};

impl Extent {
    pub(crate) fn name(&self) -> ObjectName {
        let kind = match (self.level, self.serial) {
            (0, 0) => ObjectKind::Segment,
            (0, _) => ObjectKind::Merged,
            (level, _) => ObjectKind::Node(level),
        };
        let (first, last) = (self.span.first_index, self.span.last_index);
        ObjectName { kind, first, last, term: self.term, serial: self.serial }
    }
}

impl ManifestNode {
    pub(crate) fn span(&self) -> Option<Span> {
        self.children.iter().map(|child| child.span).reduce(Span::join)
    }
}

impl Stored for ManifestNode {
    const MAGIC: [u8; 4] = *b"FTMN";
}

/// The first of these ordered extents that reaches the target.
pub(crate) fn find(extents: &[Extent], target: Target) -> Option<Extent> {
    extents.get(extents.partition_point(|extent| !extent.span.reaches(target))).copied()
}

impl Boundary {
    pub(crate) fn after(span: Span) -> Self {
        Self { index: span.last_index, offset: span.next_offset }
    }
}

impl Revision {
    pub(crate) fn covers(self, other: Self) -> bool {
        self.version >= other.version && self.index >= other.index
    }

    pub(crate) fn name(self) -> ObjectName {
        ObjectName {
            kind: ObjectKind::Snapshot,
            first: self.version,
            last: self.index,
            term: self.term,
            serial: 0,
        }
    }
}

impl Edit {
    pub fn version(&self) -> u64 {
        self.next.version
    }

    /// A restore could reach this index.
    pub(crate) fn end_index(&self) -> u64 {
        if self.next.has_gap() { 0 } else { self.next.end_index() }
    }
}

impl Manifest {
    /// The manifest of a log whose first record will follow `origin`.
    pub(crate) fn starting_after(origin: Position) -> Self {
        let start = Boundary { index: origin.index, offset: origin.next_offset };
        Self { start, end: start, ..Self::default() }
    }

    /// Every record up to this index is in the store, or past retention.
    pub fn end_index(&self) -> u64 {
        self.end.index
    }

    pub fn end_offset(&self) -> u64 {
        self.end.offset
    }

    /// Where the stored records end. The manifest knows neither their term nor their time.
    pub(crate) fn end_position(&self) -> Position {
        Position { index: self.end.index, next_offset: self.end.offset, term: 0, time: 0 }
    }

    /// The version of the last edit that dropped anything.
    pub fn shrunk_at(&self) -> u64 {
        self.shrunk.version
    }

    /// Whether what the store holds can be restored without anything that has been dropped.
    pub fn is_stored(&self) -> bool {
        self.stored.covers(self.shrunk)
    }

    /// Whether a restore would end early, at records that were dropped without an upload.
    pub fn has_gap(&self) -> bool {
        self.stored.index < self.skipped_through
    }

    pub(crate) fn skip_through(&mut self, index: u64) {
        self.skipped_through = self.skipped_through.max(index);
    }

    /// The objects that the root names, with its garbage and the stored snapshot.
    #[cfg(feature = "simulation")]
    pub fn keys(&self, log: fairtail_log::LogId) -> Vec<object_store::path::Path> {
        let stored = Some(self.stored).filter(|&stored| stored != Revision::default());
        let names = self.root.iter().chain(&self.garbage).map(Extent::name);
        names.chain(stored.map(Revision::name)).map(|name| name.key(log)).collect()
    }

    /// Ignores an edit that does not follow this version. A snapshot holds a manifest from
    /// later than its own index, so recovery replays edits that are already applied.
    pub(crate) fn apply(&mut self, edit: &Edit) {
        if edit.version() != self.version + 1 {
            return;
        }
        let Self { mut root, mut garbage, .. } = std::mem::take(self);
        root.retain(|extent| edit.removed.binary_search(&extent.span.first_index).is_err());
        root.extend(&edit.next.root);
        root.sort_by_key(|extent| extent.span.first_index);
        garbage.drain(..garbage.len().min(edit.collected as usize));
        garbage.extend(&edit.next.garbage);
        *self = Self { root, garbage, ..edit.next };
    }

    /// The edit that turns this manifest into `next`, if they differ. `next.garbage` starts with
    /// this manifest's garbage, of which the first `collected` objects have been deleted.
    /// `snapshot_index` names the snapshot that allowed extents to be dropped.
    pub(crate) fn edit_to(
        &self,
        mut next: Self,
        collected: usize,
        snapshot_index: u64,
    ) -> Option<Edit> {
        if next == *self && collected == 0 {
            return None;
        }
        let only_in = |these: &[Extent], those: &[Extent]| -> Vec<Extent> {
            let those: HashSet<_> = those.iter().map(Extent::name).collect();
            these.iter().filter(|extent| !those.contains(&extent.name())).copied().collect()
        };
        let removed = only_in(&self.root, &next.root).iter().map(|e| e.span.first_index).collect();
        next.version = self.version + 1;
        next.root = only_in(&next.root, &self.root);
        next.garbage.drain(..self.garbage.len());
        let has_skipped = next.skipped_through != self.skipped_through;
        if next.start != self.start || !next.garbage.is_empty() || has_skipped {
            let index = snapshot_index.max(self.shrunk.index);
            next.shrunk = Revision { version: next.version, index, term: 0 };
        }
        Some(Edit { next, removed, collected: collected as u64 })
    }
}
