//! Rebuilds a log's directory from the store: its newest snapshot, and the segments after it.
//! Ordinary recovery does the rest, and older fragments are read from the store when wanted.

use bytes::Bytes;
use fairtail_log::{Kind as RecordKind, LogDir, LogId, Record, Span, decode_segment, envelope};
use prost::Message;

use crate::claim::{generation_of, generation_start};
use crate::name::{self, Kind, Name};
use crate::snapshot::ORIGIN;
use crate::{Edit, Error, Members, Snapshot, Store, blocking, store};

/// What a restore of one log reads.
pub(crate) struct History {
    pub snapshot: Option<Snapshot>,
    /// Each follows the one before, and the first follows the snapshot.
    pub segments: Vec<Name>,
}

pub(crate) fn newest_snapshot(listed: &[(Name, u64)]) -> Option<Name> {
    let snapshots = listed.iter().map(|&(name, _)| name).filter(|name| name.kind == Kind::Snapshot);
    snapshots.max_by_key(Name::recency)
}

impl Store {
    /// `listed` are the log's objects, in order.
    pub(crate) async fn history(
        &self,
        log: LogId,
        listed: &[(Name, u64)],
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
        let later: Vec<_> = of_kind(Kind::Segment)
            .filter(|n| n.generation() == generation && n.first > end)
            .collect();
        let (mut segments, mut committed) =
            (Vec::new(), snapshot.as_ref().map_or(0, |s| s.manifest.end_index()));
        for copies in later.chunk_by(|a, b| a.first == b.first) {
            let name = *copies.iter().max_by_key(|name| name.term).expect("a run is not empty");
            if name.first == end + 1 {
                end = name.last;
                segments.push(name);
            } else if committed <= end {
                // Uploads end in any order, so a gap is damage only if the log went on to name it.
                let (_, records, _) = self.get_segment(log, name).await?;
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
        if snapshot.is_none() && segments.is_empty() && of_kind(Kind::Merged).next().is_some() {
            return Err(Error::Absent(format!("{}/s*.snapshot", name::prefix(log))));
        }
        Ok(History { snapshot, segments })
    }

    pub(crate) async fn get_segment(
        &self,
        log: LogId,
        name: Name,
    ) -> Result<(Span, Vec<Record>, Bytes), Error> {
        let key = name.key(log);
        let bytes = self.get_bytes(&key).await?;
        let (span, records) =
            decode_segment(log, &bytes, None).map_err(|damage| store::damaged(&key, damage))?;
        if (span.first_index, span.last_index) != (name.first, name.last) {
            return Err(store::damaged(
                &key,
                fairtail_log::Damage::Invalid("it holds other records"),
            ));
        }
        Ok((span, records, bytes))
    }

    /// Fills `dir` for a cluster that has claimed `generation`. `first` is the log as it was
    /// created, with its new members.
    ///
    /// What it reads it also writes under the new generation, snapshot last. That fixes where the
    /// old history ends, for any later restore, whatever the old cluster still does.
    pub async fn restore_log(
        &self,
        dir: LogDir,
        first: Snapshot,
        generation: u32,
    ) -> Result<(), Error> {
        let (log, term) = (dir.id(), generation_start(generation));
        let History { snapshot, segments } =
            self.history(log, &self.objects_of(log, None).await?).await?;
        // This version outranks every change of members in the segments.
        let members = Members { version: term, ..first.members.clone() };
        let snapshot = Snapshot { members, seat: first.seat, ..snapshot.unwrap_or(first) };
        dir.create()?;
        for name in segments {
            let (_, _, bytes) = self.get_segment(log, name).await?;
            self.put(&Name { term, ..name }.key(log), bytes.clone()).await?;
            let dir = dir.clone();
            blocking(move || dir.write_sealed(name.first, &bytes)).await?;
        }
        self.put(&snapshot.revision(term).name().key(log), envelope::wrap(&snapshot)).await?;
        Ok(blocking(move || snapshot.save(&dir)).await?)
    }
}
