//! The writer of a log: the records after its snapshot.
//!
//! Appends reach the page cache. Syncing is a [`Flush`], which any thread can run while the
//! writer goes on. After any error the log must not be used again.
//!
//! Linux forgets a failed write-back when it evicts the file's inode, which it may do while no
//! descriptor is open. So a flush goes through the descriptor that wrote. Where that had to be
//! closed, the flush reads the records back: after an eviction they come from the disk.

use std::io::IoSlice;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use zerocopy::IntoBytes;

use crate::error::IoResultExt;
use crate::segment::{self, HEADER_BYTES};
use crate::{Error, File, LogDir, Span, SparseIndex, Target};
use fairtail_log::record::WriteMarks;
use fairtail_log::{Damage, Kind, Position, Record};

pub struct Log {
    pub(crate) dir: LogDir,
    /// The end of the snapshot, which is always the end of a segment.
    base: Position,
    pub(crate) end: Position,
    sealed: Vec<SparseIndex>,
    pub(crate) open: SparseIndex,
    /// The open segment's file, unless it was closed while the log was idle.
    file: Option<Arc<dyn File>>,
    /// The files of sealed segments that are not synced yet.
    unsynced_files: Vec<(Span, Arc<dyn File>)>,
    /// The records up to this index may have been written through a descriptor that is closed.
    closed_through: u64,
    truncations: Arc<AtomicU64>,
    /// The first index of each term after `base`, with the term.
    terms: Vec<(u64, u64)>,
    pub(crate) synced: u64,
}

/// Makes a log durable up to some record.
pub struct Flush {
    dir: LogDir,
    segments: Vec<SegmentFlush>,
    has_new_segment: bool,
    index: u64,
    term: u64,
    /// The log's count of truncations, which may grow while the flush runs.
    truncations: Arc<AtomicU64>,
    truncations_at_start: u64,
}

/// Records as they are in a segment, and where.
pub struct SegmentWrite {
    pub segment: u64,
    pub position: u64,
    pub records: Bytes,
}

/// Reads some records. Any thread can run it while the writer goes on.
pub struct RecordRead {
    dir: LogDir,
    segment: u64,
    range: Range<u64>,
    index: u64,
}

struct SegmentFlush {
    segment: u64,
    file: Option<Arc<dyn File>>,
    read_back: Option<Range<u64>>,
}

impl Log {
    /// A log that holds nothing after `base`.
    pub fn empty(dir: LogDir, base: Position) -> Self {
        Self {
            dir,
            base,
            end: base,
            sealed: Vec::new(),
            open: SparseIndex::default(),
            file: None,
            unsynced_files: Vec::new(),
            closed_through: 0,
            truncations: Arc::default(),
            terms: Vec::new(),
            synced: base.index,
        }
    }

    pub fn dir(&self) -> &LogDir {
        &self.dir
    }

    pub fn end(&self) -> Position {
        self.end
    }

    pub fn synced(&self) -> u64 {
        self.synced
    }

    fn term(&self, index: u64) -> Option<u64> {
        if !(self.base.index..=self.end.index).contains(&index) {
            return None;
        }
        let latest = self.terms.iter().rev().find(|&&(first, _)| first <= index);
        Some(latest.map_or(self.base.term, |&(_, term)| term))
    }

    /// Writes records that follow the end, with one system call for each segment touched.
    /// `marks` are noted in them, so that recovery knows what must be there, and what it may apply.
    pub fn append(&mut self, records: &[Record], marks: WriteMarks) -> Result<(), Error> {
        let marks = self.complete(marks);
        for run in records.split_inclusive(|record| record.kind == Kind::Seal) {
            let position = self.open.span.bytes;
            let header = if position == 0 { segment::header() } else { Vec::new() };
            let record_headers: Vec<_> =
                run.iter().map(|r| r.header(self.dir.id(), marks)).collect();
            let mut parts = Vec::with_capacity(4 * run.len() + 2);
            parts.push(IoSlice::new(&header));
            for (record, record_header) in run.iter().zip(&record_headers) {
                assert!(record.follows(self.end), "an append would leave a gap");
                self.index_record(record);
                parts.extend(
                    [
                        record_header.as_bytes(),
                        &record.payload.data,
                        &record.payload.filter,
                        &record.command,
                    ]
                    .map(IoSlice::new),
                );
            }
            let seals = run.last().is_some_and(|record| record.kind == Kind::Seal);
            let footer = if seals { self.open.footer() } else { Vec::new() };
            parts.push(IoSlice::new(&footer));
            self.write(position, &mut parts)?;
            if seals {
                self.seal();
            }
        }
        Ok(())
    }

    /// The caller may know of records that the journal has made durable, and the log of its own syncs.
    fn complete(&self, marks: WriteMarks) -> WriteMarks {
        WriteMarks { synced: marks.synced.max(self.synced), ..marks }
    }

    /// What [`Self::append`] would write. No record may be a seal.
    pub fn encode_append(&self, records: &[Record], marks: WriteMarks) -> SegmentWrite {
        let marks = self.complete(marks);
        let mut bytes = Vec::with_capacity(records.iter().map(Record::size).sum::<u64>() as usize);
        records
            .iter()
            .for_each(|record| segment::put_record(&mut bytes, self.dir.id(), record, marks));
        let (segment, position) = match self.open.is_empty() {
            true => (self.end.index + 1, HEADER_BYTES as u64),
            false => (self.open.span.first_index, self.open.span.bytes),
        };
        SegmentWrite { segment, position, records: bytes.into() }
    }

    fn write(&mut self, position: u64, parts: &mut [IoSlice<'_>]) -> Result<(), Error> {
        let (dir, segment) = (&self.dir, self.open.span.first_index);
        let failed = |source| Error::io("write", &dir.segment_path(segment), source);
        let file = match &self.file {
            Some(file) => file,
            None => {
                let path = dir.segment_path(segment);
                let disk = dir.disk();
                let opened = if position == 0 { disk.create(&path) } else { disk.open(&path) };
                self.file.insert(opened.map_err(failed)?)
            }
        };
        if !file.stays_open() {
            self.closed_through = self.end.index;
        }
        file.write_at(position, parts).map_err(failed)
    }

    pub(crate) fn index_record(&mut self, record: &Record) {
        if record.term != self.end.term {
            self.terms.push((record.index, record.term));
        }
        self.open.push(record);
        self.end = record.end();
    }

    pub(crate) fn seal(&mut self) {
        self.unsynced_files.extend(self.file.take().map(|file| (self.open.span, file)));
        self.sealed.push(std::mem::take(&mut self.open));
    }

    fn file_of(&self, segment: u64) -> Option<Arc<dyn File>> {
        if segment == self.open.span.first_index {
            return self.file.clone();
        }
        let mut files = self.unsynced_files.iter();
        files.find(|(span, _)| span.first_index == segment).map(|(_, file)| file.clone())
    }

    /// The part of a segment with unsynced records up to `index` whose descriptor is closed.
    fn part_to_read_back(&self, sparse_index: &SparseIndex, index: u64) -> Option<Range<u64>> {
        let first = sparse_index.span.first_index.max(self.synced + 1);
        let last = index.min(self.closed_through).min(sparse_index.span.last_index);
        let block_of = |index| sparse_index.locate(Target::Index(index), 1);
        (first <= last).then(|| block_of(first).start..block_of(last).end)
    }

    fn sparse_indexes(&self) -> impl DoubleEndedIterator<Item = &SparseIndex> {
        self.sealed.iter().chain(Some(&self.open).filter(|open| !open.is_empty()))
    }

    /// What must be synced for the records up to `index` to be durable, if anything.
    pub fn flush(&self, index: u64) -> Option<Flush> {
        let term = self.term(index).filter(|_| index > self.synced)?;
        let mut segments: Vec<_> = (self.sparse_indexes().rev())
            .take_while(|sparse_index| sparse_index.span.last_index > self.synced)
            .filter(|sparse_index| sparse_index.span.first_index <= index)
            .map(|sparse_index| SegmentFlush {
                segment: sparse_index.span.first_index,
                file: self.file_of(sparse_index.span.first_index),
                read_back: self.part_to_read_back(sparse_index, index),
            })
            .collect();
        segments.reverse();
        let has_new_segment = segments.iter().any(|flush| flush.segment > self.synced);
        Some(Flush {
            dir: self.dir.clone(),
            segments,
            has_new_segment,
            index,
            term,
            truncations: self.truncations.clone(),
            truncations_at_start: self.truncations.load(Ordering::SeqCst),
        })
    }

    /// Records that a flush has succeeded.
    pub fn flushed(&mut self, flush: &Flush) {
        // The term differs if those records were replaced in the meantime.
        if self.term(flush.index) == Some(flush.term) {
            self.synced = self.synced.max(flush.index);
            self.unsynced_files.retain(|(span, _)| span.last_index > self.synced);
        }
    }

    /// Where to find the records from `index` on: about `bytes` of them, and at least one.
    /// None if the log does not have that index.
    pub fn locate(&self, index: u64, bytes: u64) -> Option<RecordRead> {
        let target = Target::Index(index);
        let sparse_index = (self.sparse_indexes())
            .find(|sparse_index| sparse_index.span.reaches(target))
            .filter(|_| index > self.base.index)?;
        Some(RecordRead {
            dir: self.dir.clone(),
            segment: sparse_index.span.first_index,
            range: sparse_index.locate(target, bytes),
            index,
        })
    }

    /// Drops the records after `index`, durably: if the old ones could come back after a power
    /// cut, they would mix with their replacements.
    pub fn truncate(&mut self, index: u64) -> Result<(), Error> {
        assert!(index >= self.base.index, "what a snapshot covers is committed");
        if index >= self.end.index {
            return Ok(());
        }
        let last_kept = self.locate(index, 1).map(|read| read.run()).transpose()?;
        self.truncations.fetch_add(1, Ordering::SeqCst);
        self.close_files();
        if !self.open.is_empty() {
            self.seal();
        }
        while let Some(sparse_index) =
            self.sealed.pop_if(|sparse_index| sparse_index.span.first_index > index)
        {
            self.dir.remove_segment(sparse_index.span.first_index)?;
            self.dir.sync()?;
        }
        if let Some(sparse_index) =
            self.sealed.pop_if(|sparse_index| sparse_index.span.last_index > index)
        {
            let segment = sparse_index.span.first_index;
            let records =
                self.dir.read_records(segment, HEADER_BYTES as u64..sparse_index.span.bytes)?;
            for record in records.iter().take_while(|record| record.index <= index) {
                self.open.push(record);
            }
            let path = self.dir.segment_path(segment);
            let file = self.dir.disk().open(&path).or_io_error("open", &path)?;
            file.truncate(self.open.span.bytes)
                .and_then(|()| file.sync())
                .or_io_error("cut", &path)?;
        }
        self.end = last_kept.map_or(self.base, |records| records[0].end());
        self.terms.retain(|&(first, _)| first <= index);
        self.synced = self.synced.min(index);
        self.closed_through = self.closed_through.min(index);
        Ok(())
    }

    /// Forgets the segments that a durable snapshot covers. Their files stay, for readers.
    pub fn purge(&mut self, base: Position) {
        self.sealed.retain(|sparse_index| sparse_index.span.last_index > base.index);
        self.terms.retain(|&(first, _)| first > base.index);
        self.base = base;
    }

    /// Closes the file descriptors until the next append.
    pub fn close_files(&mut self) {
        self.file = None;
        self.unsynced_files = Vec::new();
        self.closed_through = self.end.index;
    }
}

impl RecordRead {
    pub fn run(self) -> Result<Vec<Record>, Error> {
        let mut records = self.dir.read_records(self.segment, self.range)?;
        records.retain(|record| record.index >= self.index);
        if records.first().is_none_or(|first| first.index != self.index) {
            let damage = Damage::Invalid("a record is not where the index has it");
            return Err(Error::damaged(&self.dir.segment_path(self.segment), 0, damage));
        }
        Ok(records)
    }
}

impl Flush {
    pub fn run(&self) -> Result<(), Error> {
        for SegmentFlush { segment, file, read_back } in &self.segments {
            let path = || self.dir.segment_path(*segment);
            let synced = match file {
                Some(file) => file.sync(),
                None => self.dir.disk().open(&path()).and_then(|file| file.sync()),
            };
            match synced.map_err(|source| Error::io("sync", &path(), source)) {
                // A truncation has removed the segment since.
                Err(error) if error.is_not_found() => {}
                other => other?,
            }
            if let Some(range) = read_back
                && let Err(error) = self.dir.read_records(*segment, range.clone())
                && !self.is_overtaken_by_truncation()
            {
                return Err(error);
            }
        }
        if self.has_new_segment { self.dir.sync() } else { Ok(()) }
    }

    fn is_overtaken_by_truncation(&self) -> bool {
        self.truncations.load(Ordering::SeqCst) != self.truncations_at_start
    }
}
