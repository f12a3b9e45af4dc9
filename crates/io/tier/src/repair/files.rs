//! Repairs the files that a log needs to open: its snapshot, and the sealed segments after it.
//!
//! An older snapshot takes a lost one's place only if every record from there to the tail is
//! here, so the log replays to where it was. The tail is never touched unless the store has it.

use fairtail_storage::{LogDir, Salvage, Target};

use crate::name::{ObjectKind, ObjectName};
use crate::restore::newest_snapshot;
use crate::{Error, LocalMetadata, Snapshot, Tier, blocking};

impl Tier {
    /// The log must not be running. `first` is its snapshot as it was created, if that is known.
    /// Returns whether any file has changed.
    pub async fn repair_files(
        &self,
        dir: LogDir,
        first: Option<Snapshot>,
        local_metadata: LocalMetadata,
        generation: u32,
    ) -> Result<bool, Error> {
        let log = dir.id();
        let Some(&tail) = on_disk(&dir, LogDir::segments).await?.last() else { return Ok(false) };
        let mut listed = Vec::new();
        if let Some(store) = self.store() {
            store.check_claim().await?;
            listed = store.objects_of(log, None).await?;
            listed.retain(|(name, _)| name.generation() == generation);
        }
        let (snapshot, is_lost) = match on_disk(&dir, Snapshot::load).await {
            Ok(own) => (own, false),
            Err(lost) if lost.is_damage() => {
                let stored = match newest_snapshot(&listed) {
                    Some(name) => Some(self.required_store()?.get(&name.key(log)).await?),
                    None => None,
                };
                let older = stored.or(first).filter(|older| older.checkpoint.end.index < tail);
                let older = older.ok_or(lost)?;
                // The lost snapshot may have marked the segments before this one as stale.
                let local_metadata =
                    LocalMetadata { stale_through: older.checkpoint.end.index, ..local_metadata };
                (Snapshot { local_metadata, ..older }, true)
            }
            Err(error) => return Err(error.into()),
        };

        let mut next = snapshot.checkpoint.end.index + 1;
        let mut has_changed = is_lost;
        while next <= tail {
            let copy = match on_disk(&dir, move |dir| dir.salvage(next, u64::MAX)).await {
                Ok(own) => own,
                Err(error) if !error.is_damage() => return Err(error.into()),
                Err(error) => match stored_segment(&listed, next) {
                    Some(name) => {
                        has_changed = true;
                        self.fetch_segment(&dir, name).await?
                    }
                    // The tail has no seal yet, and is left to recovery.
                    None if next == tail => break,
                    None => return Err(error.into()),
                },
            };
            let unusable =
                |damage| fairtail_storage::Error::damaged(&dir.segment_path(next), 0, damage);
            copy.check_replayable().map_err(unusable)?;
            next = copy.span().last_index + 1;
        }
        if is_lost {
            on_disk(&dir, move |dir| snapshot.save(dir)).await?;
            tracing::warn!(dir = ?dir.path(), "repaired a damaged snapshot");
        }
        Ok(has_changed)
    }

    async fn fetch_segment(&self, dir: &LogDir, name: ObjectName) -> Result<Salvage, Error> {
        let (log, target) = (dir.id(), Target::Index(name.first));
        let bytes = self.required_store()?.get_segment(log, name).await?.bytes;
        let copy = Salvage::new(log, &bytes, name.first, name.last);
        let copy = copy.map_err(|_| Error::Missing { log, target })?;
        Ok(on_disk(dir, |dir| dir.repair_segment(&copy).map(|()| copy)).await?)
    }
}

fn stored_segment(listed: &[(ObjectName, u64)], first: u64) -> Option<ObjectName> {
    let names = listed.iter().map(|&(name, _)| name);
    names
        .filter(|name| name.kind == ObjectKind::Segment && name.first == first)
        .max_by_key(|n| n.term)
}

async fn on_disk<T: Send + 'static>(
    dir: &LogDir,
    work: impl FnOnce(&LogDir) -> T + Send + 'static,
) -> T {
    let dir = dir.clone();
    blocking(move || work(&dir)).await
}
