//! Rebuilds a segment from a copy whose records are intact, and writes it over a damaged one.
//!
//! Every replica has the same records at the same positions, and the footer follows from them.

use std::io::IoSlice;
use std::ops::Range;

use bytes::Bytes;

use crate::error::IoResultExt;
use crate::segment::{self, HEADER_BYTES};
use crate::{Error, LogDir, Span, SparseIndex};
use fairtail_log::{Damage, Kind, LogId, Record};

/// The checked records of a segment, from its start.
pub struct Salvage {
    body: Bytes,
    sparse_index: SparseIndex,
    pub records: Vec<Record>,
}

impl Salvage {
    /// Takes the records of `copy` from the index `first` to its seal, or else to `last`.
    pub fn new(log: LogId, copy: &Bytes, first: u64, last: u64) -> Result<Self, Damage> {
        segment::check_any_header(copy)?;
        let follows =
            if segment::is_compacted(copy) { Record::comes_after } else { Record::follows };
        let (mut sparse_index, mut records, mut at) =
            (SparseIndex::default(), Vec::new(), HEADER_BYTES);
        let goes_on = |before: &Record| before.kind != Kind::Seal && before.index < last;
        while records.last().is_none_or(goes_on) {
            let (record, _) = Record::decode(log, copy, at)?;
            if !records
                .last()
                .map_or(record.index == first, |before| follows(&record, before.end()))
            {
                return Err(Damage::Invalid("its records are out of order"));
            }
            at += record.size() as usize;
            sparse_index.push(&record);
            records.push(record);
        }
        Ok(Self { body: copy.slice(..at), sparse_index, records })
    }

    pub fn span(&self) -> Span {
        self.sparse_index.span
    }

    /// Fails for a compacted segment: replaying it would silently lose its commands.
    pub fn check_replayable(&self) -> Result<(), Damage> {
        segment::check_header(&self.body)
    }

    pub fn is_sealed(&self) -> bool {
        self.records.last().is_some_and(|last| last.kind == Kind::Seal)
    }

    /// The bytes of the segment, with a footer if it is sealed.
    pub fn to_bytes(&self) -> Bytes {
        let footer = if self.is_sealed() { self.sparse_index.footer() } else { Vec::new() };
        [&self.body[..], &footer].concat().into()
    }
}

impl LogDir {
    /// Reads a range without checking it. The result is shorter if the file ends first.
    pub fn read_raw(&self, segment: u64, range: Range<u64>) -> Result<Bytes, Error> {
        let path = self.segment_path(segment);
        let file = self.disk().open(&path).or_io_error("open", &path)?;
        let length =
            range.end.min(file.size().or_io_error("read", &path)?).saturating_sub(range.start);
        file.read_at(range.start, length as usize).or_io_error("read", &path)
    }

    /// A segment's own records, up to its seal or to the index `last`, whatever its footer holds.
    pub fn salvage(&self, segment: u64, last: u64) -> Result<Salvage, Error> {
        Salvage::new(self.id(), &self.read_raw(segment, 0..u64::MAX)?, segment, last)
            .map_err(|damage| Error::damaged(&self.segment_path(segment), 0, damage))
    }

    /// Writes in place, and durably, so the log's writer may go on appending to an open segment.
    pub fn repair_segment(&self, copy: &Salvage) -> Result<(), Error> {
        let (path, bytes) = (self.segment_path(copy.span().first_index), copy.to_bytes());
        let file = match self.disk().open(&path).or_io_error("open", &path) {
            Err(error) if error.is_not_found() && copy.is_sealed() => {
                self.disk().create(&path).or_io_error("create", &path)?
            }
            opened => opened?,
        };
        file.write_at(0, &mut [IoSlice::new(&bytes)]).or_io_error("write", &path)?;
        if copy.is_sealed() {
            file.truncate(bytes.len() as u64).or_io_error("cut", &path)?;
        }
        file.sync().or_io_error("sync", &path)?;
        self.sync()?;
        tracing::warn!(file = ?path, "repaired a damaged segment");
        Ok(())
    }
}
