//! Puts the journal's copies of a replica's records and votes into that replica's own files.
//!
//! Any of them may be there already, and some may be obsolete: of an earlier replica, of a segment
//! that the snapshot covers, or from before a truncation.

use fairtail_log::{Damage, decode_records};
use fairtail_raft::Vote;
use fairtail_storage::journal::{Entry, StoredEntry};
use fairtail_storage::{Error, LogDir, SegmentWrite};
use fairtail_tier::Snapshot;
use prost::Message;

use crate::vote;

pub(crate) fn redo(dir: &LogDir, mut entries: Vec<StoredEntry>) -> Result<(), Error> {
    let snapshot = match Snapshot::load(dir) {
        // The replica has been removed.
        Err(error) if error.is_not_found() && dir.segments().is_err_and(|e| e.is_not_found()) => {
            return Ok(());
        }
        loaded => loaded?,
    };
    entries.retain(|stored| stored.entry.header.replica == snapshot.local_metadata.replica);
    let saved = match vote::load(dir) {
        // Whether the replica can do without is decided when it is opened.
        Err(error) if error.is_damage() => None,
        loaded => Some(loaded?),
    };
    let truncations = entries.iter().map(|stored| stored.entry.header.truncations);
    let truncations = truncations.fold(saved.map_or(0, |vote| vote.truncations), u64::max);

    let mut writes = Vec::new();
    let mut damaged = Vec::new();
    let mut votes = Vec::new();
    for StoredEntry { entry: Entry { header, records }, was_synced } in entries {
        let is_needed = header.length > 0
            && header.truncations == truncations
            && header.segment > snapshot.checkpoint.end.index;
        let (segment, position) = (header.segment, header.segment_position);
        if is_needed {
            let is_whole = records.len() == header.length as usize;
            if is_whole && decode_records(dir.id(), &records).is_ok() {
                writes.push(SegmentWrite { segment, position, records });
            } else if was_synced {
                damaged.push((segment, position..position + u64::from(header.length)));
            } else {
                // A torn write was not acknowledged, and its vote may count on its records.
                continue;
            }
        }
        votes.extend(header.vote);
    }
    dir.redo(&writes)?;
    for (segment, range) in damaged {
        let path = dir.segment_path(segment);
        let lost = Damage::Invalid("neither it nor the journal has a good copy of a record");
        dir.read_records(segment, range.clone()).map_err(|error| match error.is_damage() {
            true => Error::damaged(&path, range.start, lost),
            false => error,
        })?;
        tracing::warn!(file = ?path, "the journal has a damaged copy of a record that is intact here");
    }

    let Some(saved) = saved else { return Ok(()) };
    let mut merged = saved;
    for encoded in votes {
        let journaled =
            Vote::decode(encoded).map_err(|e| Error::damaged(dir.path(), 0, e.into()))?;
        merged = vote::merge(merged, journaled);
    }
    if merged != saved { vote::save(dir, merged) } else { Ok(()) }
}
