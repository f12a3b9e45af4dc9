//! Writes a damaged or missing object again under its name, with the same records at the same
//! positions, so the manifest stays as it is.

use bytes::{Buf, Bytes};
use fairtail_log::{LogId, envelope};
use fairtail_storage::{
    Span, SparseIndex, Target, encode_compacted, encode_segment, with_original_footer,
};
use futures_util::StreamExt;
use object_store::path::Path;

use crate::manifest::{Extent, ManifestNode};
use crate::name::{self, ObjectKind, ObjectName};
use crate::restore::newest_snapshot;
use crate::{Error, LogView, Store, Tier};

const MAX_CONCURRENT_READS: usize = 16;

impl Tier {
    /// Rebuilds a fragment from the segments that this node or another still has. Returns
    /// whether the fragment is now sound.
    pub(crate) async fn repair_fragment(&self, view: &LogView, fragment: Extent) -> bool {
        let _guard = self.repair_lock.lock().await;
        let (log, Some(store)) = (view.id(), self.store()) else { return false };
        match store.get_segment(log, fragment.name()).await {
            Ok(stored) if stored.span == fragment.span => return true,
            Err(error) if !error.is_repairable() => return false,
            Err(Error::Absent(_)) if !self.is_needed(store, view, fragment).await => return false,
            _ => {}
        }
        match self.rebuild_fragment(view, fragment).await {
            Some(bytes) if !view.is_closed() => {
                store.replace(&fragment.name().key(log), bytes).await
            }
            _ => false,
        }
    }

    /// A lagging replica's manifest lists objects that were deleted on purpose, and must not bring
    /// them back. An object is deleted only after the store has a snapshot that does not list it.
    async fn is_needed(&self, store: &Store, view: &LogView, fragment: Extent) -> bool {
        let (log, manifest) = (view.id(), view.manifest());
        let named = self.fragment(log, &manifest.root, Target::Index(fragment.span.first_index));
        if !named.await.is_ok_and(|named| named == fragment) {
            return false;
        }
        let listed = store.objects_of(log, Some(name::key_before(log, u64::MAX))).await;
        listed.is_ok_and(|all| newest_snapshot(&all).is_none_or(|n| n.first <= manifest.version))
    }

    async fn rebuild_fragment(&self, view: &LogView, fragment: Extent) -> Option<Bytes> {
        // Only the lost object recorded which of its messages had been deleted.
        if fragment.blanks > 0 {
            return None;
        }
        let Span { first_index: mut next, last_index, .. } = fragment.span;
        let mut records = Vec::new();
        while next <= last_index {
            let copy = match self.own_copy(view, next, last_index).await {
                None => self.borrowed_copy(view, next, last_index).await,
                own => own,
            };
            let Some(copy) = copy else {
                // Segments with no messages are dropped. If the missing one had any, the
                // rebuilt span differs and is refused.
                let mut later = view.local_spans().into_iter().map(|span| span.first_index);
                next = later.find(|&first| first > next)?;
                continue;
            };
            if fragment.serial == 0 {
                return with_original_footer(&copy.to_bytes(), fragment.span);
            }
            next = copy.span().last_index + 1;
            records.extend(copy.records);
        }
        // A merged fragment has no commands, and may or may not be compacted.
        records.iter_mut().for_each(|record| record.command = Bytes::new());
        [encode_compacted, encode_segment].into_iter().find_map(|encode| {
            let (_, bytes) = encode(view.id(), &records).ok()?;
            with_original_footer(&bytes, fragment.span).filter(|b| b.len() as u64 == fragment.size)
        })
    }
}

impl Store {
    /// Reads a node of the manifest, and repairs it if need be.
    pub(crate) async fn get_node(&self, log: LogId, node: Extent) -> Result<ManifestNode, Error> {
        match self.get(&node.name().key(log)).await {
            Err(error) if error.is_repairable() => {
                Box::pin(self.repair_node(log, node)).await.ok_or(error)
            }
            found => found,
        }
    }

    /// Rebuilds a manifest node from the objects in its range, if they add up to it.
    async fn repair_node(&self, log: LogId, node: Extent) -> Option<ManifestNode> {
        let Span { first_index, last_index, .. } = node.span;
        let mut listed =
            self.objects_of(log, Some(name::key_before(log, first_index))).await.ok()?;
        listed.retain(|(name, _)| {
            level_of(name) == Some(node.level - 1)
                && name.first >= first_index
                && name.last <= last_index
        });
        listed.sort_by_key(|(name, _)| name.first);
        // If two objects overlap, either may be garbage that is about to be deleted.
        if (listed.first()?.0.first, listed.last()?.0.last) != (first_index, last_index)
            || !listed.is_sorted_by(|(before, _), (name, _)| before.last < name.first)
        {
            return None;
        }
        let reads = listed.into_iter().map(|(name, size)| self.extent_of(log, name, size));
        let children: Vec<_> =
            futures_util::stream::iter(reads).buffered(MAX_CONCURRENT_READS).collect().await;
        let rebuilt = ManifestNode { children: children.into_iter().collect::<Option<_>>()? };
        rebuilt.span().filter(|&span| span == node.span)?;
        self.replace(&node.name().key(log), envelope::wrap(&rebuilt)).await;
        Some(rebuilt)
    }

    async fn extent_of(&self, log: LogId, name: ObjectName, size: u64) -> Option<Extent> {
        let (key, level) = (name.key(log), level_of(&name)?);
        let span = if level > 0 {
            self.get::<ManifestNode>(&key).await.ok()?.span()?
        } else {
            let length = self.get_range(&key, size.checked_sub(4)?..size).await.ok()?.get_u32();
            let start = size.checked_sub(u64::from(length) + 4)?;
            SparseIndex::from_footer(self.get_range(&key, start..size).await.ok()?).ok()?.span
        };
        Some(Extent { span, level, term: name.term, serial: name.serial, size, blanks: 0 })
    }

    pub(super) async fn replace(&self, key: &Path, bytes: Bytes) -> bool {
        let put = async {
            self.check_claim().await?;
            self.put(key, bytes).await
        };
        let outcome = put.await;
        match &outcome {
            Ok(()) => tracing::warn!(%key, "repaired a damaged object"),
            Err(error) => tracing::error!(%key, %error, "cannot repair an object"),
        }
        outcome.is_ok()
    }
}

fn level_of(name: &ObjectName) -> Option<u32> {
    match name.kind {
        ObjectKind::Segment | ObjectKind::Merged => Some(0),
        ObjectKind::Node(level) => Some(level),
        ObjectKind::Snapshot => None,
    }
}
