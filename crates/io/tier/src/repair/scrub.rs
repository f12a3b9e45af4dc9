//! Looks for damage that no reader has met yet, while a good copy may still exist.

use std::collections::{HashMap, HashSet};

use fairtail_log::{Damage, envelope};
use fairtail_storage::{Span, Target};

use crate::manifest::Revision;
use crate::restore::newest_snapshot;
use crate::{Error, LogView, Snapshot, Store, Tier, blocking};

impl Tier {
    /// Checks and repairs a replica's segments, the fragments that hold the same records, and the
    /// stored snapshot. Other objects are only checked to exist. Returns the damage that remains.
    pub async fn scrub(&self, view: &LogView) -> Vec<Error> {
        let mut found = Vec::new();
        let mut checked_through = 0;
        for span in view.local_spans() {
            found.extend(self.scrub_segment(view, span).await.err());
            if span.last_index > checked_through {
                match self.scrub_fragment(view, span).await {
                    Ok(last_index) => checked_through = last_index,
                    Err(error) => found.push(error),
                }
            }
        }
        let dir = view.dir().clone();
        match (blocking(move || Snapshot::load(&dir)).await, self.store()) {
            (Ok(own), Some(store)) => found.extend(scrub_snapshot(store, view, &own).await.err()),
            (own, _) => found.extend(own.err().map(Error::from)),
        }
        if let Some(store) = self.store() {
            found.extend(self.find_missing(store, view).await.unwrap_or_else(|error| vec![error]));
        }
        let mut reported = HashSet::new();
        found.retain(|error| !view.is_closed() && reported.insert(error.to_string()));
        found
    }

    /// Compares the whole manifest with a listing. Returns what differs and cannot be repaired.
    async fn find_missing(&self, store: &Store, view: &LogView) -> Result<Vec<Error>, Error> {
        let (log, manifest) = (view.id(), view.manifest());
        if manifest.root.is_empty() {
            return Ok(Vec::new());
        }
        let sizes: HashMap<_, _> = store.objects_of(log, None).await?.into_iter().collect();
        let mut unchecked = manifest.root.clone();
        let mut found = Vec::new();
        while let Some(extent) = unchecked.pop() {
            let (key, size) = (extent.name().key(log), sizes.get(&extent.name()));
            let problem = if extent.level > 0 {
                // Not through the cache, which would hide the loss.
                match store.get_node(log, extent).await {
                    Ok(node) => {
                        unchecked.extend(node.children);
                        continue;
                    }
                    Err(error) => error,
                }
            } else if size == Some(&extent.size) || self.repair_fragment(view, extent).await {
                continue;
            } else if size.is_some() {
                Error::damaged(&key, Damage::Truncated)
            } else {
                Error::Absent(key.to_string())
            };
            found.push((extent, problem));
        }
        if found.is_empty() {
            return Ok(Vec::new());
        }
        // Retention and compaction go on meanwhile. They delete an object only after the store has
        // a snapshot that does not list it, so only what the newest snapshot lists is lost.
        let newest = newest_snapshot(&store.objects_of(log, None).await?);
        let current = match newest.filter(|name| name.first > manifest.version) {
            Some(name) => store.get::<Snapshot>(&name.key(log)).await?.manifest.root,
            None => return Ok(found.into_iter().map(|(_, problem)| problem).collect()),
        };
        let mut lost = Vec::new();
        for (extent, problem) in found {
            let path = self.path_to(log, &current, Target::Index(extent.span.first_index)).await;
            if path.map_or(true, |path| path.contains(&extent)) {
                lost.push(problem);
            }
        }
        Ok(lost)
    }

    async fn scrub_segment(&self, view: &LogView, span: Span) -> Result<(), Error> {
        if self.repair_segment(view, span).await || view.local_span(span.first_index).is_none() {
            return Ok(());
        }
        let dir = view.dir().clone();
        Ok(blocking(move || dir.salvage(span.first_index, span.last_index).map(drop)).await?)
    }

    /// Returns the last index of the fragment that was checked.
    async fn scrub_fragment(&self, view: &LogView, span: Span) -> Result<u64, Error> {
        loop {
            let (log, manifest) = (view.id(), view.manifest());
            let check = async {
                let fragment = self.fragment(log, &manifest.root, Target::Index(span.first_index));
                let fragment = match fragment.await {
                    Err(Error::Missing { .. }) => return Ok(0),
                    fragment => fragment?,
                };
                if !self.repair_fragment(view, fragment).await {
                    self.required_store()?.get_segment(log, fragment.name()).await?;
                }
                Ok(fragment.span.last_index)
            };
            match check.await {
                // The fragment may have been dropped meanwhile.
                Err(Error::Absent(_)) if view.manifest().version != manifest.version => {}
                outcome => return outcome,
            }
        }
    }
}

/// Replaces a damaged snapshot in the store with `own`, if that is at least as new and needs only
/// objects that the store has.
async fn scrub_snapshot(store: &Store, view: &LogView, own: &Snapshot) -> Result<(), Error> {
    let (log, manifest) = (view.id(), view.manifest());
    if manifest.stored == Revision::default() {
        return Ok(());
    }
    let (key, ours) = (manifest.stored.name().key(log), own.revision(manifest.stored.term));
    let damage = match store.get::<Snapshot>(&key).await {
        Err(error) if error.is_repairable() => error,
        outcome => return outcome.map(drop),
    };
    if matches!(damage, Error::Absent(_)) {
        let newest = newest_snapshot(&store.objects_of(log, None).await?);
        if newest.is_some_and(|newest| newest.recency() > manifest.stored.name().recency()) {
            return Ok(());
        }
    }
    let is_fit = !own.checkpoint.is_provisional()
        && ours.covers(manifest.stored)
        && ours.covers(manifest.shrunk)
        && own.manifest.end_index() >= ours.index;
    if !is_fit || !store.replace(&ours.name().key(log), envelope::wrap(own)).await {
        return Err(damage);
    }
    if ours == manifest.stored { Ok(()) } else { store.delete(&[key]).await }
}
