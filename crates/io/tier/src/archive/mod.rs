//! One round of a leader's background work on a log: apply retention, upload, compact, keep the
//! manifest's root small, and delete what nothing needs.
//!
//! A round changes nothing that readers see. It returns a manifest edit for the leader to commit, and
//! deletes only what an earlier edit dropped and the snapshot in the store does not need.

pub(crate) mod compaction;
mod erasure;
mod retention;
pub(crate) mod round;
mod sweep;

use std::ops::Range;
use std::sync::Arc;

use fairtail_log::{Millis, envelope};
use fairtail_storage::{Span, Target};

use self::compaction::compact;
use self::round::{ArchiveOutcome, ArchivePolicy, ArchiveRound, MAX_STEPS_PER_ROUND};
use crate::manifest::{Boundary, Extent, ManifestNode, Revision};
use crate::store::SMALL_PUT_BYTES;
use crate::{Error, LogView, Manifest, Snapshot, Store, Tier, blocking};

/// Two levels of nodes and a root of 256 reach a petabyte of 16 MB fragments.
pub(crate) const FANOUT: usize = 512;
pub(crate) const MAX_UPLOADS_PER_ROUND: usize = 8;
/// A restore replays the fragments after the stored snapshot. At either of these limits, a newer
/// snapshot is uploaded.
const MAX_REPLAYED_FRAGMENTS: usize = 16;
const MAX_REPLAYED_BYTES: u64 = 16_000_000;

impl ArchiveRound {
    /// Whether the round has no large fragment to upload or to compact.
    fn is_small(&self) -> bool {
        let state = self.view.state.read();
        let root = &state.manifest.root;
        let compacted = self.rules.compaction(root).filter(|&(at, _)| at <= self.now);
        let compacted = compacted.map_or(0, |(_, range)| root[range].iter().map(|e| e.size).sum());
        compacted <= SMALL_PUT_BYTES
            && self.rules.erasure(&state.manifest, state.unstored().next()).is_none()
            && state
                .unstored()
                .take(MAX_UPLOADS_PER_ROUND)
                .all(|span| span.bytes <= SMALL_PUT_BYTES)
    }
}

impl ArchivePolicy {
    /// Whether the durable snapshot could replace the one in the store. `oldest_unstored` is the
    /// first segment that the store lacks.
    fn can_store(&self, manifest: &Manifest, oldest_unstored: Option<Span>) -> bool {
        let ours = self.saved.revision();
        !self.saved.is_provisional()
            && ours.covers(manifest.shrunk)
            && ours.covers(manifest.stored)
            && oldest_unstored.is_none_or(|span| span.first_index > ours.index)
            // The snapshot's own manifest must list every fragment that a restore would need.
            && self.saved.manifest.end_index() >= manifest.end_index().min(ours.index)
    }

    fn must_store(&self, manifest: &Manifest) -> bool {
        let is_behind = manifest.stored.index.max(manifest.start.index) < self.saved.end.index;
        !manifest.is_stored()
            || (self.is_last && is_behind)
            || manifest.stored.index < manifest.erasing_through
    }

    fn should_store(&self, manifest: &Manifest) -> bool {
        let replayed = manifest.stored.index + 1..=self.saved.end.index;
        let replayed = || manifest.root.iter().filter(|e| replayed.contains(&e.span.last_index));
        replayed().count() >= MAX_REPLAYED_FRAGMENTS
            || replayed().map(|e| e.span.bytes).sum::<u64>() >= MAX_REPLAYED_BYTES
    }
}

impl Tier {
    /// When a round would next have something to do, as long as the log and the policy do not change.
    pub fn next_round(&self, view: &LogView, rules: &ArchivePolicy) -> Option<Millis> {
        let state = view.state.read();
        let (manifest, unstored) = (&state.manifest, state.unstored().next());
        if self.store.is_some()
            && ((manifest.is_stored() && !manifest.garbage.is_empty())
                || (rules.must_store(manifest) && rules.can_store(manifest, unstored))
                || rules.first_dead(&manifest.root).is_some()
                || rules.erasure(manifest, unstored).is_some())
        {
            return Some(0);
        }
        if rules.first_offset > manifest.first_offset {
            return Some(0);
        }
        let oldest = manifest
            .root
            .first()
            .copied()
            .or(unstored.map(|span| Extent { span, ..Extent::default() }));
        let expiry = oldest.and_then(|oldest| rules.expiry(oldest, state.message_bytes()));
        let upload = unstored.and(self.store.as_ref()).map(|_| rules.upload_at);
        expiry
            .into_iter()
            .chain(upload)
            .chain(rules.compaction(&manifest.root).map(|(at, _)| at))
            .min()
    }

    pub async fn archive(self: Arc<Self>, round: ArchiveRound) -> ArchiveOutcome {
        let store = self.store.clone();
        let work = async move {
            let _permit = self.uploads.acquire_round(round.is_small()).await;
            self.run_round(&round).await
        };
        match store {
            Some(store) => store.spawn(work).await.unwrap_or_default(),
            None => work.await,
        }
    }

    async fn run_round(&self, round: &ArchiveRound) -> ArchiveOutcome {
        let (manifest, unstored, message_bytes) = {
            let state = round.view.state.read();
            let unstored: Vec<Span> = state.unstored().take(MAX_STEPS_PER_ROUND).collect();
            (state.manifest.clone(), unstored, state.message_bytes())
        };
        let mut outcome = ArchiveOutcome::default();
        let mut trimmed = Manifest::clone(&manifest);
        outcome.failure =
            self.apply_retention(round, &mut trimmed, &unstored, message_bytes).await.err();
        let mut next = trimmed.clone();
        let mut collected = 0;
        if let Some(store) = &self.store {
            let mut steps =
                StoreSteps { tier: self, store, round, before: &manifest, outcome: &mut outcome };
            match steps.run(&mut next, &unstored).await {
                Ok(count) => collected = count,
                // The store may not be ours, so the uploads do not count.
                Err(error) => (next, outcome.failure) = (trimmed, Some(error)),
            }
        }
        outcome.edit = manifest.edit_to(next, collected, round.rules.saved.needed_as_of);
        if let (Some(store), Some(edit)) = (&self.store, &outcome.edit) {
            let mut edited = Manifest::clone(&manifest);
            edited.apply(edit);
            store.note_uploaded(round.view.id(), &edited);
        }
        outcome
    }
}

/// The steps of a round that write to the store.
struct StoreSteps<'a> {
    tier: &'a Tier,
    store: &'a Store,
    round: &'a ArchiveRound,
    before: &'a Manifest,
    outcome: &'a mut ArchiveOutcome,
}

impl StoreSteps<'_> {
    fn note_failure<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.outcome.failure = Some(error)).ok()
    }

    /// Returns how many garbage objects were deleted. Fails only if the store may not be ours.
    async fn run(&mut self, next: &mut Manifest, unstored: &[Span]) -> Result<usize, Error> {
        let (rules, before) = (&self.round.rules, self.before);
        let oldest_unstored = unstored.first().copied();
        let unstored =
            &unstored[unstored.partition_point(|span| span.last_index <= next.end.index)..];
        let unstored = if rules.upload_at <= self.round.now { unstored } else { &[] };
        let compaction = rules.compaction(&next.root);
        let compaction = compaction
            .filter(|&(at, _)| at <= self.round.now && unstored.len() <= MAX_UPLOADS_PER_ROUND);
        let erasure = rules.erasure(before, oldest_unstored);
        let has_writes = !unstored.is_empty() || compaction.is_some() || erasure.is_some();
        let wants_snapshot = self.round.suspects_orphans || rules.should_store(before);
        let stores_snapshot = (rules.must_store(before) || (has_writes && wants_snapshot))
            && rules.can_store(before, oldest_unstored);
        if !has_writes && !stores_snapshot && (before.garbage.is_empty() || !before.is_stored()) {
            return Ok(0);
        }

        let location = self.store.begin_writing().await?;
        let snapshot =
            async { if stores_snapshot { self.store_snapshot().await } else { Ok(before.stored) } };
        let (uploaded, stored) = tokio::join!(self.upload(next, unstored), snapshot);
        self.outcome.has_left_orphans = self.note_failure(uploaded) == Some(false);
        next.stored = self.note_failure(stored).unwrap_or(before.stored);
        if let Some((_, range)) = compaction
            && let Some(merged) = self.note_failure(self.compact(&next.root[range.clone()]).await)
        {
            next.garbage.extend(next.root.splice(range, [merged]));
        }
        let is_rewritten = erasure.is_some() && before.is_rewritten();
        if let Some(through) = erasure.filter(|_| !is_rewritten) {
            let rewritten = self.rewrite_some(next, through).await;
            self.note_failure(rewritten);
        }
        while let Some(range) = run_to_pack(&next.root)
            && let Some(node) = self.note_failure(self.write_node(&next.root[range.clone()]).await)
        {
            next.root.splice(range, [node]);
        }
        self.store.confirm_writes(location).await?;
        let collected = self.delete_garbage(next).await;
        let collected = self.note_failure(collected).unwrap_or(0);
        // An erasure ends once all that it has replaced is deleted, and no orphan is left either.
        let ends_erasure = is_rewritten
            && collected == before.garbage.len()
            && next.stored.covers(before.shrunk)
            && next.stored.index >= before.erasing_through;
        if (self.round.suspects_orphans || ends_erasure) && self.outcome.is_complete() {
            let swept = self.tier.sweep(self.store, self.round, before, next, ends_erasure).await;
            let swept = self.note_failure(swept);
            self.outcome.has_swept = swept == Some(true);
            if ends_erasure && swept.is_some() {
                next.erased_through = before.erasing_through;
            }
        }
        Ok(collected)
    }

    /// Returns false if it stopped at a segment that a later snapshot than the round's has freed.
    /// The next round has that snapshot, and passes.
    async fn upload(&self, manifest: &mut Manifest, unstored: &[Span]) -> Result<bool, Error> {
        let (round, log) = (self.round, self.round.view.id());
        let synced = unstored.iter().take_while(|span| span.last_index <= round.synced);
        let uploads = synced.take(MAX_UPLOADS_PER_ROUND).map(|&span| async move {
            let _permit = self.tier.uploads.acquire_upload(span.bytes).await;
            let read = || {
                let dir = round.view.dir().clone();
                blocking(move || dir.read_sealed(span))
            };
            let bytes = match read().await {
                Err(_) if round.view.local_span(span.first_index).is_none() => return Ok(None),
                Err(error)
                    if error.is_damage() && self.tier.repair_segment(&round.view, span).await =>
                {
                    read().await?
                }
                bytes => bytes?,
            };
            let fragment =
                Extent { span, term: round.term, size: bytes.len() as u64, ..Extent::default() };
            self.store.put(&fragment.name().key(log), bytes).await.map(|()| Some(fragment))
        });
        for uploaded in futures_util::future::join_all(uploads).await {
            let Some(fragment) = uploaded? else { return Ok(false) };
            let (span, end) = (fragment.span, manifest.end);
            let gap = Span {
                last_index: span.first_index - 1,
                first_offset: end.offset,
                next_offset: span.first_offset,
                ..span
            };
            if gap.last_index != end.index {
                if !round.rules.saved.is_dead(gap) {
                    let dir = round.view.dir().clone();
                    if blocking(move || Snapshot::load(&dir)?.summary(&dir)).await?.is_dead(gap) {
                        return Ok(false);
                    }
                    return Err(Error::Missing { log, target: Target::Index(end.index + 1) });
                }
                manifest.skip_through(round.rules.saved.needed_as_of);
            }
            if span.last_index <= round.rules.saved.end.index {
                // The store is newer than the log, whose old segments may be compacted or gone.
                // A restore cannot replay those, so it needs the snapshot.
                let (version, index) = (manifest.version + 1, round.rules.saved.end.index);
                manifest.shrunk = Revision { version, index, term: 0 };
            }
            manifest.root.push(fragment);
            manifest.end = Boundary::after(span);
        }
        Ok(true)
    }

    /// A damaged source is repaired, so that the next round can succeed.
    async fn compact(&self, sources: &[Extent]) -> Result<Extent, Error> {
        let outcome = compact(self.store, self.round, sources.to_vec()).await;
        if outcome.as_ref().is_err_and(Error::is_repairable) {
            for &source in sources {
                self.tier.repair_fragment(&self.round.view, source).await;
            }
        }
        outcome
    }

    async fn store_snapshot(&self) -> Result<Revision, Error> {
        let (dir, term) = (self.round.view.dir().clone(), self.round.term);
        let encode = move |snapshot: Snapshot| {
            // The file may have been replaced since the round began.
            (!snapshot.checkpoint.is_provisional())
                .then(|| (snapshot.revision(term), envelope::wrap(&snapshot)))
        };
        let encoded = blocking(move || Snapshot::load(&dir).map(encode)).await?;
        let Some((revision, bytes)) = encoded else { return Ok(self.before.stored) };
        self.store.put(&revision.name().key(self.round.view.id()), bytes).await?;
        Ok(revision)
    }

    async fn write_node(&self, children: &[Extent]) -> Result<Extent, Error> {
        let node = ManifestNode { children: children.to_vec() };
        let (span, bytes) = (node.span().expect("a full run"), envelope::wrap(&node));
        let node = self.round.derived(span, children[0].level + 1, &bytes);
        self.store.put(&node.name().key(self.round.view.id()), bytes).await?;
        Ok(node)
    }

    async fn delete_garbage(&self, next: &Manifest) -> Result<usize, Error> {
        let before = self.before;
        let count = if next.stored.covers(before.shrunk) {
            before.garbage.len().min(MAX_STEPS_PER_ROUND)
        } else {
            0
        };
        let replaced =
            Some(before.stored).filter(|&old| old != next.stored && old != Revision::default());
        let names =
            before.garbage[..count].iter().map(Extent::name).chain(replaced.map(Revision::name));
        let keys: Vec<_> = names.map(|name| name.key(self.round.view.id())).collect();
        self.store.delete(&keys).await.map(|()| count)
    }
}

/// A run of extents of one level that should become a node.
fn run_to_pack(root: &[Extent]) -> Option<Range<usize>> {
    let mut start = 0;
    for run in root.chunk_by(|a, b| a.level == b.level) {
        // The oldest fragments stay in the root, or retention would unpack them again at once.
        // So do the newest, which may yet be merged.
        let kept = if start == 0 { FANOUT } else { 0 };
        let newest = if run[0].level == 0 { FANOUT / 8 } else { 0 };
        if run.len() >= kept + FANOUT + newest {
            return Some(start + kept..start + kept + FANOUT);
        }
        start += run.len();
    }
    None
}
