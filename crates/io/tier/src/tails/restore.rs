//! Finds a log's records after its last fragment, in the shared objects.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fairtail_log::{LogId, Position, Record};
use fairtail_storage::Disk;
use futures_util::{StreamExt, TryStreamExt};

use super::object::{SharedObject, TailsName, decode_tail};
use crate::proto::Tail;
use crate::{Error, Store, blocking};

const MAX_CONCURRENT_DOWNLOADS: usize = 8;

/// One log's tail in one object.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    pub object: TailsName,
    pub tail: Tail,
}

/// The consecutive pieces that reach furthest from the start of a segment. If another piece goes
/// beyond them, this also gives the first index that is missing.
///
/// Under `os` durability, a power cut can take back records that were uploaded. Terms tell the two
/// histories apart, as they do in Raft.
pub(crate) fn chain(pieces: &[Piece], generation: u32, segment: u64) -> (Vec<Piece>, Option<u64>) {
    let is_wanted = |p: &&Piece| p.object.generation == generation && p.tail.segment == segment;
    let mut pieces: Vec<_> = pieces.iter().filter(is_wanted).copied().collect();
    pieces.sort_by_key(|Piece { tail, .. }| (tail.last_term, tail.last_index, tail.first_index));
    // Each piece that can be reached from the segment's start, by where it ends.
    let mut reached = BTreeMap::new();
    for piece in &pieces {
        let Tail { first_index, previous_term, last_index, last_term, .. } = piece.tail;
        let follows = reached.contains_key(&(previous_term, first_index.wrapping_sub(1)));
        if first_index <= last_index && (first_index == segment || follows) {
            reached.entry((last_term, last_index)).or_insert(*piece);
        }
    }
    let previous = |Piece { tail, .. }: &Piece| {
        reached.get(&(tail.previous_term, tail.first_index.wrapping_sub(1))).copied()
    };
    let last = reached.values().next_back().copied();
    let mut chain: Vec<_> = std::iter::successors(last, previous).collect();
    chain.reverse();
    let end = |piece: &Piece| (piece.tail.last_term, piece.tail.last_index);
    let is_whole = pieces.last().map(end) == last.as_ref().map(end);
    (chain, (!is_whole).then(|| last.map_or(segment, |last| last.tail.last_index + 1)))
}

/// The shared objects of a store, copied to a directory so that each is fetched only once.
#[derive(Default)]
pub struct StagedTails {
    dir: Option<(Arc<dyn Disk>, PathBuf)>,
    pieces: BTreeMap<LogId, Vec<Piece>>,
}

fn staged_path(dir: &Path, name: TailsName) -> PathBuf {
    dir.join(name.key().filename().expect("the key has a name"))
}

impl Store {
    /// An object with no intact index is named in the node's log, and left out.
    pub async fn stage_tails(
        &self,
        disk: Arc<dyn Disk>,
        dir: PathBuf,
    ) -> Result<StagedTails, Error> {
        let download = |(name, _)| {
            let (disk, path) = (disk.clone(), staged_path(&dir, name));
            async move {
                let SharedObject { tails, records, .. } = match self.get_tails(name).await {
                    Err(error) if error.is_damage() => {
                        tracing::error!(%error, "some logs are restored without their newest records");
                        return Ok::<_, Error>((name, Vec::new()));
                    }
                    read => read?,
                };
                let write = move || {
                    let file = disk.create(&path);
                    let written = file.and_then(|f| f.write_at(0, &mut [IoSlice::new(&records)]));
                    written.map_err(|error| fairtail_storage::Error::io("write", &path, error))
                };
                blocking(write).await?;
                Ok((name, tails))
            }
        };
        let names = self.list_tails().await?;
        if !names.is_empty() {
            disk.create_dir(&dir)
                .map_err(|error| fairtail_storage::Error::io("create", &dir, error))?;
        }
        let mut downloads =
            futures_util::stream::iter(names).map(download).buffered(MAX_CONCURRENT_DOWNLOADS);
        let mut pieces = BTreeMap::<_, Vec<_>>::new();
        while let Some((object, tails)) = downloads.try_next().await? {
            for tail in tails {
                pieces.entry(LogId(tail.log)).or_default().push(Piece { object, tail });
            }
        }
        drop(downloads);
        Ok(StagedTails { dir: Some((disk, dir)), pieces })
    }
}

impl StagedTails {
    pub(crate) fn has(&self, log: LogId) -> bool {
        self.pieces.contains_key(&log)
    }

    /// The records that follow `end`, as far as they are intact. Any loss is named in the node's log.
    pub(crate) async fn records_after(
        &self,
        log: LogId,
        generation: u32,
        end: Position,
    ) -> Result<Vec<Record>, Error> {
        let (Some(pieces), Some((disk, dir))) = (self.pieces.get(&log), self.dir.clone()) else {
            return Ok(Vec::new());
        };
        let (chain, missing) = chain(pieces, generation, end.index + 1);
        let report = move |error: Error| {
            tracing::error!(%log, %error, "restored a log without its newest records");
        };
        missing.into_iter().for_each(|index| report(Error::missing_tail(log, index)));
        let read = move || {
            let mut records = Vec::new();
            for Piece { object, tail } in chain {
                let path = staged_path(&dir, object);
                let bytes =
                    disk.open(&path).and_then(|f| f.read_at(tail.position, tail.length as usize));
                let bytes =
                    bytes.map_err(|error| fairtail_storage::Error::io("read", &path, error))?;
                match decode_tail(&tail, &bytes) {
                    Ok(more) => records.extend(more),
                    Err(damage) => {
                        report(Error::damaged(&object.key(), damage));
                        break;
                    }
                }
            }
            Ok::<_, Error>(records)
        };
        let records = blocking(read).await?;
        Ok(if records.first().is_some_and(|first| first.follows(end)) {
            records
        } else {
            Vec::new()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEGMENT: u64 = 10;

    /// `indexes` are its first and last, and `terms` those of the record before and of its last.
    fn piece(serial: u64, indexes: (u64, u64), terms: (u64, u64)) -> Piece {
        let ((first_index, last_index), (previous_term, last_term)) = (indexes, terms);
        let tail = Tail {
            segment: SEGMENT,
            first_index,
            last_index,
            previous_term,
            last_term,
            ..Tail::default()
        };
        Piece { object: TailsName { generation: 0, node: 1, serial }, tail }
    }

    fn serials(pieces: &[Piece]) -> (Vec<u64>, Option<u64>) {
        let (chain, missing) = chain(pieces, 0, SEGMENT);
        (chain.iter().map(|piece| piece.object.serial).collect(), missing)
    }

    #[test]
    fn pieces_are_joined_whatever_was_uploaded_twice() {
        let retried = piece(3, (13, 16), (2, 2));
        let pieces = [
            piece(4, (17, 17), (2, 2)),
            retried,
            piece(2, (13, 14), (2, 2)),
            piece(1, (10, 12), (0, 2)),
        ];
        assert_eq!(serials(&pieces), (vec![1, 3, 4], None));
        assert_eq!(serials(&pieces[..3]), (vec![], Some(10)));
        assert_eq!(serials(&[pieces[0], pieces[2], pieces[3]]), (vec![1, 2], Some(15)));
        assert!(chain(&pieces, 1, SEGMENT).0.is_empty());
    }

    #[test]
    fn records_that_a_power_cut_took_back_give_way_to_a_later_term() {
        let lost = [piece(1, (10, 12), (0, 2)), piece(2, (13, 20), (2, 2))];
        let later = [piece(3, (10, 12), (0, 3)), piece(4, (13, 13), (3, 3))];
        assert_eq!(serials(&[lost, later].concat()), (vec![3, 4], None));
        assert_eq!(serials(&[lost[0], lost[1], later[1]]), (vec![1, 2], Some(21)));
    }
}
