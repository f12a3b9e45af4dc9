//! Rebuilds a log's directory from the store: its newest snapshot, the segments after it, and its
//! tail from the shared objects.
//! Ordinary recovery does the rest, and older fragments are read from the store when wanted.

use bytes::Bytes;
use fairtail_log::{
    Kind as RecordKind, LogId, Payload, RaftConfig, Record, envelope, generation_of,
    generation_start,
};
use fairtail_storage::{LogDir, Span, decode_segment, encode_segment};
use prost::Message;

use crate::name::{self, ObjectKind, ObjectName};
use crate::snapshot::ORIGIN;
use crate::{Edit, Error, Snapshot, StagedTails, Store, blocking};

/// What a restore of one log reads.
pub(crate) struct History {
    /// The generation that wrote it.
    pub generation: u32,
    pub snapshot: Option<Snapshot>,
    /// Consecutive segments, of which the first follows the snapshot.
    pub segments: Vec<ObjectName>,
}

/// A fragment that has been read whole, and verified.
pub(crate) struct StoredSegment {
    pub span: Span,
    pub records: Vec<Record>,
    pub bytes: Bytes,
}

impl History {
    /// Every record up to this index is in the history, or past retention.
    pub(crate) fn end_index(&self) -> u64 {
        let snapshot =
            self.snapshot.iter().map(|s| s.checkpoint.end.index.max(s.manifest.end_index()));
        snapshot.chain(self.segments.last().map(|name| name.last)).fold(ORIGIN.index, u64::max)
    }
}

pub(crate) fn newest_snapshot(listed: &[(ObjectName, u64)]) -> Option<ObjectName> {
    let snapshots =
        listed.iter().map(|&(name, _)| name).filter(|name| name.kind == ObjectKind::Snapshot);
    snapshots.max_by_key(ObjectName::recency)
}

impl Store {
    /// Finds what a restore would read. `listed` are the log's objects, in order.
    pub(crate) async fn history(
        &self,
        log: LogId,
        listed: &[(ObjectName, u64)],
    ) -> Result<History, Error> {
        let of_kind =
            |kind| listed.iter().map(|&(name, _)| name).filter(move |name| name.kind == kind);
        let snapshot_name = newest_snapshot(listed);
        let snapshot: Option<Snapshot> = match snapshot_name {
            Some(name) => Some(self.get(&name.key(log)).await?),
            None => None,
        };
        // An earlier generation may have gone on writing, and its later records are not ours.
        let generation = snapshot_name.map_or(generation_of(log.0), |name| name.generation());
        let mut end = snapshot_name.map_or(ORIGIN.index, |name| name.last);
        let later: Vec<_> = of_kind(ObjectKind::Segment)
            .filter(|n| n.generation() == generation && n.first > end)
            .collect();
        let mut segments = Vec::new();
        let mut committed = snapshot.as_ref().map_or(0, |s| s.manifest.end_index());
        for copies in later.chunk_by(|a, b| a.first == b.first) {
            let name = *copies.iter().max_by_key(|name| name.term).expect("a run is not empty");
            if name.first == end + 1 {
                end = name.last;
                segments.push(name);
            } else if committed <= end {
                // Uploads end in any order, so a gap is damage only if a later edit lists it.
                let records = self.get_segment(log, name).await?.records;
                let edits =
                    records.into_iter().filter(|record| record.kind == RecordKind::Manifest);
                let ends = edits
                    .filter_map(|record| Edit::decode(record.command).ok())
                    .map(|edit| edit.end_index());
                committed = ends.fold(committed, u64::max);
            }
        }
        if committed > end {
            let what = if snapshot.is_none() && segments.is_empty() {
                " (or the log's snapshot)"
            } else {
                ""
            };
            return Err(Error::Absent(format!(
                "{}-*.fragment{what}",
                name::key_before(log, end + 1)
            )));
        }
        if snapshot.is_none() && segments.is_empty() && of_kind(ObjectKind::Merged).next().is_some()
        {
            return Err(Error::Absent(format!("{}/s*.snapshot", name::prefix(log))));
        }
        Ok(History { generation, snapshot, segments })
    }

    pub(crate) async fn get_segment(
        &self,
        log: LogId,
        name: ObjectName,
    ) -> Result<StoredSegment, Error> {
        let key = name.key(log);
        let bytes = self.get_bytes(&key).await?;
        let (span, records) =
            decode_segment(log, &bytes, None).map_err(|damage| Error::damaged(&key, damage))?;
        if (span.first_index, span.last_index) != (name.first, name.last) {
            return Err(Error::damaged(
                &key,
                fairtail_log::Damage::Invalid("it holds other records"),
            ));
        }
        Ok(StoredSegment { span, records, bytes })
    }

    /// The state in a log's newest snapshot, if it has one, and the commands after it.
    pub async fn replay(&self, log: LogId) -> Result<(Option<Bytes>, Vec<Record>), Error> {
        let listed = self.objects_of(log, None).await?;
        let read = async {
            let History { snapshot, segments, .. } = self.history(log, &listed).await?;
            let mut commands = Vec::new();
            for name in segments {
                let records = self.get_segment(log, name).await?.records;
                commands.extend(records.into_iter().filter(|r| r.kind == RecordKind::Command));
            }
            Ok((snapshot.map(|snapshot| snapshot.checkpoint.state), commands))
        };
        read.await.map_err(|error| transient_if_listed(error, log, &listed))
    }

    /// Fills `dir` for a cluster that has claimed `generation`. `first` is the log as it was
    /// created, with its new members.
    ///
    /// Everything that is read is also written under the new generation, snapshot last. That fixes where the
    /// old history ends, for any later restore, whatever the old cluster still does.
    ///
    /// After a failure or a crash, another call resumes from what `dir` has.
    pub async fn restore_log(
        &self,
        dir: LogDir,
        first: Snapshot,
        generation: u32,
        tails: &StagedTails,
    ) -> Result<(), Error> {
        let (log, done) = (dir.id(), dir.clone());
        if blocking(move || Snapshot::load(&done)).await.is_ok() {
            return Ok(());
        }
        let listed = self.objects_of(log, None).await?;
        let copied = self.copy_log(dir, first, generation_start(generation), &listed, tails).await;
        copied.map_err(|error| transient_if_listed(error, log, &listed))
    }

    async fn copy_log(
        &self,
        dir: LogDir,
        first: Snapshot,
        term: u64,
        listed: &[(ObjectName, u64)],
        tails: &StagedTails,
    ) -> Result<(), Error> {
        let log = dir.id();
        let History { generation, snapshot, segments } = self.history(log, listed).await?;
        // This version outranks every change of members in the segments.
        let members = RaftConfig { version: term, ..first.members.clone() };
        let mut snapshot =
            Snapshot { members, local_metadata: first.local_metadata, ..snapshot.unwrap_or(first) };
        dir.create()?;
        for segment in dir.segments()? {
            if segments.binary_search_by_key(&segment, |name| name.first).is_err() {
                dir.remove_segment(segment)?;
            }
        }
        for name in segments {
            let (own, copy) = (dir.clone(), ObjectName { term, ..name });
            let read = move || own.read_sealed(own.read_sparse_index(name.first)?.span);
            let bytes = match blocking(read).await {
                Ok(bytes) => bytes,
                Err(_) => self.get_segment(log, name).await?.bytes,
            };
            let (own, written) = (dir.clone(), bytes.clone());
            blocking(move || own.write_sealed(name.first, &written)).await?;
            if listed.binary_search_by_key(&copy, |&(name, _)| name).is_err() {
                self.put(&copy.key(log), bytes).await?;
            }
        }
        let checkpoint_end = snapshot.checkpoint.end;
        let end = || {
            let own = dir.clone();
            blocking(move || own.last_position().unwrap_or(checkpoint_end))
        };
        if tails.has(log) {
            self.copy_tail(&dir, tails.records_after(log, generation, end().await).await?, term)
                .await?;
        }
        // A truncation may reach past what was uploaded. New messages take those offsets again.
        let manifest = &mut snapshot.manifest;
        manifest.first_offset =
            manifest.first_offset.min(end().await.next_offset.max(manifest.end.offset));

        self.put(&snapshot.revision(term).name().key(log), envelope::wrap(&snapshot)).await?;
        Ok(blocking(move || snapshot.save(&dir)).await?)
    }

    /// Seals a tail, so that it is a segment like any other.
    async fn copy_tail(
        &self,
        dir: &LogDir,
        mut records: Vec<Record>,
        term: u64,
    ) -> Result<(), Error> {
        let Some(end) = records.last().map(Record::end) else { return Ok(()) };
        records.push(Record {
            index: end.index + 1,
            term: end.term,
            kind: RecordKind::Seal,
            time: end.time,
            first_offset: end.next_offset,
            payload: Payload::default(),
            command: Bytes::new(),
        });
        let (first, last) = (records[0].index, end.index + 1);
        let key =
            ObjectName { kind: ObjectKind::Segment, first, last, term, serial: 0 }.key(dir.id());
        let (_, bytes) = encode_segment(dir.id(), &records).map_err(|d| Error::damaged(&key, d))?;
        let (own, written) = (dir.clone(), bytes.clone());
        blocking(move || own.write_sealed(first, &written)).await?;
        self.put(&key, bytes).await
    }
}

/// Makes "not found" a transient error for an object that was just listed. If the object is really
/// gone, the next attempt's listing shows that.
fn transient_if_listed(error: Error, log: LogId, listed: &[(ObjectName, u64)]) -> Error {
    match error {
        Error::Absent(key) if listed.iter().any(|(name, _)| name.key(log).as_ref() == key) => {
            Error::Store { action: "read", key, cause: "it is listed, but was not found".into() }
        }
        other => other,
    }
}
