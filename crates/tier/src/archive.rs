//! One round of a leader's background work on a log: delete garbage, apply retention, upload
//! sealed segments, and keep the manifest's root small.
//!
//! A round changes nothing that readers see. It returns an [`Edit`] for the leader to commit.

use std::ops::Range;
use std::sync::Arc;

use fairtail_log::{Millis, Span, Target, envelope};

use crate::manifest::{Extent, Node, Start};
use crate::reader::blocking;
use crate::{Edit, Error, LogView, Manifest, Retention, Store, Tier};

/// Two levels of nodes and a root of 256 reach a petabyte of 16 MB fragments.
const FANOUT: usize = 512;
const UPLOADS_A_ROUND: usize = 4;
const DROPS_A_ROUND: usize = 1000;

pub struct Archive {
    pub view: Arc<LogView>,
    pub term: u64,
    pub now: Millis,
    pub retention: Retention,
    /// The index of the durable snapshot. Recovery needs what follows it, so retention may not
    /// go further. That snapshot must hold every edit that made garbage.
    pub snapshot_index: u64,
}

impl Tier {
    pub async fn archive(&self, round: &Archive) -> Result<Edit, Error> {
        let (manifest, unstored, total_bytes) = {
            let state = round.view.state.read();
            let unstored: Vec<Span> = state.unstored().take(DROPS_A_ROUND).collect();
            (state.manifest.clone(), unstored, state.total_bytes())
        };
        let mut next = Manifest::clone(&manifest);
        self.trim(round, &mut next, &unstored, total_bytes).await?;
        let mut collected = 0;
        if let Some(store) = &self.store {
            let log = round.view.id();
            let garbage = manifest.garbage.iter().take(DROPS_A_ROUND);
            let keys: Vec<_> = garbage.map(|extent| extent.key(log)).collect();
            collected = keys.len();
            if collected > 0 {
                store.delete(log, keys).await?;
                next.garbage.drain(..collected);
            }
            upload(store, round, &mut next, &unstored).await?;
            while let Some(range) = crowded(&next.root) {
                let node = pack(store, round, &next.root[range.clone()]).await?;
                next.root.splice(range, [node]);
            }
        }
        Ok(manifest.edit_to(&next, collected))
    }

    async fn trim(
        &self,
        round: &Archive,
        manifest: &mut Manifest,
        unstored: &[Span],
        mut total_bytes: u64,
    ) -> Result<(), Error> {
        let is_due = |expiry: Option<Millis>| expiry.is_some_and(|at| at <= round.now);
        let mut unstored = unstored.iter().copied();
        for _ in 0..DROPS_A_ROUND {
            let stored = manifest.root.first().copied();
            if let Some(node) = stored.filter(|extent| extent.level > 0) {
                if !is_due(round.retention.earliest_expiry(node.span, total_bytes)) {
                    break;
                }
                let children = self.node(round.view.id(), node).await?.children.clone();
                manifest.root.splice(..1, children);
                manifest.garbage.push(node);
                continue;
            }
            let Some(oldest) = stored.map(|extent| extent.span).or_else(|| unstored.next()) else {
                break;
            };
            if oldest.last_index > round.snapshot_index
                || !is_due(round.retention.expiry(oldest, total_bytes))
            {
                break;
            }
            total_bytes -= oldest.bytes;
            manifest.start =
                Start { after_index: oldest.last_index, first_offset: oldest.next_offset };
            if stored.is_some() {
                manifest.garbage.push(manifest.root.remove(0));
            }
        }
        Ok(())
    }
}

async fn upload(
    store: &Store,
    round: &Archive,
    manifest: &mut Manifest,
    unstored: &[Span],
) -> Result<(), Error> {
    let (log, end) = (round.view.id(), manifest.end_index());
    let spans = unstored.iter().filter(|span| span.last_index > end).take(UPLOADS_A_ROUND);
    let uploads = spans.map(|&span| async move {
        let _slot = store.upload_slot().await;
        let dir = round.view.dir().clone();
        let bytes = blocking(move || dir.read_sealed(span)).await?;
        let fragment = Extent { span, level: 0, term: round.term, size: bytes.len() as u64 };
        store.put(&fragment.key(log), bytes).await.map(|()| fragment)
    });
    for uploaded in futures_util::future::join_all(uploads.collect::<Vec<_>>()).await {
        let expected = manifest.end_index() + 1;
        let fragment = uploaded?;
        if fragment.span.first_index != expected {
            return Err(Error::Missing { log, target: Target::Index(expected) });
        }
        manifest.root.push(fragment);
    }
    Ok(())
}

/// A run of extents of one level that should become a node.
fn crowded(root: &[Extent]) -> Option<Range<usize>> {
    let mut start = 0;
    for run in root.chunk_by(|a, b| a.level == b.level) {
        // The oldest fragments stay in the root, or retention would unpack them again at once.
        let kept = if start == 0 { FANOUT } else { 0 };
        if run.len() >= kept + FANOUT {
            return Some(start + kept..start + kept + FANOUT);
        }
        start += run.len();
    }
    None
}

async fn pack(store: &Store, round: &Archive, children: &[Extent]) -> Result<Extent, Error> {
    let span = children.iter().map(|child| child.span).reduce(Span::join).expect("a full run");
    let bytes = envelope::wrap(&Node { children: children.to_vec() });
    let level = children[0].level + 1;
    let node = Extent { span, level, term: round.term, size: bytes.len() as u64 };
    store.put(&node.key(round.view.id()), bytes).await?;
    Ok(node)
}
