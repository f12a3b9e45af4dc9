//! Checks every byte of every object in a store, and that each log's manifest is whole and
//! its objects reach its watermark.
//! Nothing is written, and a cluster may be running meanwhile.

use std::collections::{BTreeMap, BTreeSet};

use fairtail_log::{Damage, LogId};
use fairtail_storage::Span;
use futures_util::StreamExt;

use crate::manifest::{Extent, ManifestNode};
use crate::name::{ObjectKind, ObjectName};
use crate::restore::newest_snapshot;
use crate::store::watermark::HighestWatermarks;
use crate::tails::{Piece, chain};
use crate::{Error, Snapshot, Store, TailsName};

const MAX_CONCURRENT_READS: usize = 8;

/// What a store held when it was listed.
pub struct Inventory {
    store: Store,
    generations: u32,
    watermarks: HighestWatermarks,
    logs: Vec<(LogId, Vec<(ObjectName, u64)>)>,
    shared: Vec<(TailsName, u64)>,
}

impl Store {
    pub async fn inventory(&self) -> Result<Inventory, Error> {
        let generations = self.newest_generation().await?.map_or(0, |newest| newest + 1);
        // The watermarks are read first, so that they are not ahead of any listing.
        let (watermarks, _) = self.watermarks().await?;
        let mut logs = Vec::new();
        for log in self.logs().await? {
            logs.push((log, self.objects_of(log, None).await?));
        }
        if generations == 0 && logs.is_empty() {
            return Err(Error::Unusable("the object store holds no cluster".into()));
        }
        let shared = self.list_tails().await?;
        Ok(Inventory { store: self.clone(), generations, watermarks, logs, shared })
    }
}

impl Inventory {
    pub fn logs(&self) -> usize {
        self.logs.len()
    }

    pub fn objects(&self) -> usize {
        self.logs.iter().map(|(_, objects)| objects.len()).sum::<usize>() + self.shared.len()
    }

    pub fn bytes(&self) -> u64 {
        let own = self.logs.iter().flat_map(|(_, objects)| objects).map(|&(_, size)| size);
        own.chain(self.shared.iter().map(|&(_, size)| size)).sum()
    }

    /// Returns all the damage found, and fails only if the store cannot be read. `checked` is
    /// called with the size of each object that has been read.
    pub async fn verify(&self, checked: impl Fn(u64)) -> Result<Vec<Error>, Error> {
        let mut found = Findings::default();
        for generation in 0..self.generations.max(1) {
            let absent = || Error::Absent(format!("claims/{generation:010}"));
            found.note(
                self.store.claim_of(generation).await.and_then(|claim| claim.ok_or_else(absent)),
            )?;
        }
        for damage in self.store.watermarks().await?.1 {
            found.note::<()>(Err(damage))?;
        }
        for &log in self.watermarks.keys() {
            if self.logs.binary_search_by_key(&log, |&(log, _)| log).is_err() {
                found.note::<()>(Err(Error::vanished(log)))?;
            }
        }
        for (log, objects) in &self.logs {
            let reads = objects.iter().map(async |&(name, size)| {
                let contents = self.check_object(*log, name).await;
                checked(size);
                (name, contents)
            });
            let mut reads =
                futures_util::stream::iter(reads).buffer_unordered(MAX_CONCURRENT_READS);
            let mut spans = BTreeMap::new();
            while let Some((name, contents)) = reads.next().await {
                // An object that has gone since the listing matters only if the manifest lists it.
                if !matches!(contents, Err(Error::Absent(_))) {
                    spans.extend(found.note(contents)?.flatten().map(|span| (name, span)));
                }
            }
            found.0.extend(self.check_log(*log, &spans).await?.0);
        }
        self.check_shared(&mut found, checked).await?;
        Ok(found.0.into_values().collect())
    }

    /// Checks the shared objects, and that no log's tail has a gap.
    async fn check_shared(&self, found: &mut Findings, checked: impl Fn(u64)) -> Result<(), Error> {
        let mut pieces = BTreeMap::<_, Vec<_>>::new();
        for &(object, size) in &self.shared {
            let read = self.store.get_tails(object).await;
            checked(size);
            if matches!(read, Err(Error::Absent(_))) {
                continue;
            }
            let Some(read) = found.note(read)? else { continue };
            let damage = read
                .damage
                .clone()
                .or_else(|| read.tails.iter().find_map(|t| read.decode_copy(t).err()));
            found
                .note(damage.map_or(Ok(()), |damage| Err(Error::damaged(&object.key(), damage))))?;
            for tail in read.tails {
                pieces.entry(LogId(tail.log)).or_default().push(Piece { object, tail });
            }
        }
        for (log, pieces) in pieces {
            let segments: BTreeSet<_> =
                pieces.iter().map(|p| (p.object.generation, p.tail.segment)).collect();
            for (generation, segment) in segments {
                let Some(index) = chain(&pieces, generation, segment).1 else { continue };
                // The gap is where garbage has been deleted, if the log has uploaded the segment.
                let listed = self.store.objects_of(log, None).await?;
                let history = found.note(self.store.history(log, &listed).await)?;
                if history
                    .is_some_and(|h| (h.generation, h.end_index() + 1) == (generation, segment))
                {
                    found.note::<()>(Err(Error::missing_tail(log, index)))?;
                }
            }
        }
        Ok(())
    }

    async fn check_object(&self, log: LogId, name: ObjectName) -> Result<Option<Span>, Error> {
        match name.kind {
            ObjectKind::Segment | ObjectKind::Merged => {
                Ok(Some(self.store.get_segment(log, name).await?.span))
            }
            ObjectKind::Node(_) => {
                self.store.get::<ManifestNode>(&name.key(log)).await.map(|_| None)
            }
            ObjectKind::Snapshot => self.store.get::<Snapshot>(&name.key(log)).await.map(|_| None),
        }
    }

    /// A running cluster deletes things only after it has stored a newer snapshot, so what is
    /// missing counts only if the snapshot is still the newest afterwards.
    async fn check_log(
        &self,
        log: LogId,
        spans: &BTreeMap<ObjectName, Span>,
    ) -> Result<Findings, Error> {
        let mut listed = self.store.objects_of(log, None).await?;
        loop {
            let found = self.check_manifest(log, &listed, spans).await?;
            if found.0.is_empty() {
                return Ok(found);
            }
            let before = std::mem::replace(&mut listed, self.store.objects_of(log, None).await?);
            if newest_snapshot(&before) == newest_snapshot(&listed) {
                return Ok(found);
            }
        }
    }

    async fn check_manifest(
        &self,
        log: LogId,
        listed: &[(ObjectName, u64)],
        spans: &BTreeMap<ObjectName, Span>,
    ) -> Result<Findings, Error> {
        let mut found = Findings::default();
        let newest = newest_snapshot(listed);
        if let Some(history) = found.note(self.store.history(log, listed).await)?
            && let Some((generation, watermark)) = self.watermarks.get(&log)
            // A restore may have taken a shorter history than an earlier generation had.
            && newest.is_none_or(|name| name.generation() <= *generation)
            && let Some(key) = watermark.missing(log, newest, history.end_index())
        {
            found.note::<()>(Err(Error::BelowWatermark { log, key }))?;
        }
        let Some(name) = newest else { return Ok(found) };
        let snapshot = found.note(self.store.get::<Snapshot>(&name.key(log)).await)?;
        let mut unchecked: Vec<Extent> = snapshot.map(|s| s.manifest.root).unwrap_or_default();
        while let Some(extent) = unchecked.pop() {
            let (name, key) = (extent.name(), extent.name().key(log));
            if listed.binary_search_by_key(&name, |&(name, _)| name).is_err() {
                found.note::<()>(Err(Error::Absent(key.to_string())))?;
            } else if extent.level > 0 {
                unchecked.extend(
                    found
                        .note(self.store.get::<ManifestNode>(&key).await)?
                        .unwrap_or_default()
                        .children,
                );
            } else if spans.get(&name).is_some_and(|&span| span != extent.span) {
                found.note::<()>(Err(Error::damaged(
                    &key,
                    Damage::Invalid("it holds other records"),
                )))?;
            }
        }
        Ok(found)
    }
}

/// Damage by its description, so that each is reported once and in order.
#[derive(Default)]
struct Findings(BTreeMap<String, Error>);

impl Findings {
    fn note<T>(&mut self, result: Result<T, Error>) -> Result<Option<T>, Error> {
        match result {
            Err(damage) if damage.is_damage() => {
                self.0.insert(damage.to_string(), damage);
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}
