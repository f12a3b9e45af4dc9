//! Looks for damage that no reader has met yet, while a good copy may still exist.

use fairtail_log::{Span, Target, envelope};

use crate::manifest::Revision;
use crate::{Error, LogView, Snapshot, Store, Tier, blocking};

impl Tier {
    /// Checks and repairs a replica's segments, the fragments that hold the same records, and the
    /// stored snapshot. Returns what is still wrong.
    pub async fn scrub(&self, view: &LogView) -> Vec<Error> {
        let (mut found, mut checked_through) = (Vec::new(), 0);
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
        found.retain(|_| !view.is_closed());
        found
    }

    async fn scrub_segment(&self, view: &LogView, span: Span) -> Result<(), Error> {
        if self.repair_segment(view, span).await || view.local_span(span.first_index).is_none() {
            return Ok(());
        }
        let dir = view.dir().clone();
        Ok(blocking(move || dir.salvage(span.first_index, span.last_index).map(drop)).await?)
    }

    /// Returns the last index that it has covered.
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
                // It may have been dropped meanwhile.
                Err(Error::Absent(_)) if view.manifest().version != manifest.version => {}
                outcome => return outcome,
            }
        }
    }
}

/// `own` takes the stored snapshot's place if it is as new, and rests only on what the store has.
async fn scrub_snapshot(store: &Store, view: &LogView, own: &Snapshot) -> Result<(), Error> {
    let (log, manifest) = (view.id(), view.manifest());
    if manifest.stored == Revision::default() {
        return Ok(());
    }
    let (key, ours) = (manifest.stored.name().key(log), own.revision(manifest.stored.term));
    let damage = match store.get::<Snapshot>(&key).await {
        Err(error) if error.wants_repair() => error,
        outcome => return outcome.map(drop),
    };
    if matches!(damage, Error::Absent(_)) {
        let newest = crate::restore::newest_snapshot(&store.objects_of(log, None).await?);
        if newest.is_some_and(|newest| newest.recency() > manifest.stored.name().recency()) {
            return Ok(());
        }
    }
    let is_fit = ours.covers(manifest.stored)
        && ours.covers(manifest.shrunk)
        && own.manifest.end_index() >= ours.index;
    if !is_fit || !store.replace(&ours.name().key(log), envelope::wrap(own)).await {
        return Err(damage);
    }
    if ours == manifest.stored { Ok(()) } else { store.delete(&[key]).await }
}
