//! The writer of a log: the records after its snapshot.
//!
//! Appends reach the page cache. Syncing is a [`Flush`], which any thread can run while the
//! writer goes on. After any error the log must not be used again.

use std::io::IoSlice;
use std::sync::Arc;

use zerocopy::IntoBytes;

use crate::error::Doing;
use crate::record::Progress;
use crate::segment::{self, HEADER_BYTES};
use crate::{Damage, Error, File, Kind, LogDir, Outline, Position, Record, Target};

pub struct Log {
    pub(crate) dir: LogDir,
    /// The end of the snapshot, which is always the end of a segment.
    base: Position,
    pub(crate) end: Position,
    sealed: Vec<Outline>,
    pub(crate) open: Outline,
    /// The open segment's file, unless the log is resting.
    file: Option<Arc<dyn File>>,
    /// The first index of each term after `base`, with the term.
    terms: Vec<(u64, u64)>,
    pub(crate) synced: u64,
}

/// Makes a log durable up to some record.
pub struct Flush {
    dir: LogDir,
    segments: Vec<(u64, Option<Arc<dyn File>>)>,
    has_new_segment: bool,
    index: u64,
    term: u64,
}

impl Log {
    /// A log that holds nothing after `base`.
    pub fn empty(dir: LogDir, base: Position) -> Self {
        let (sealed, open, terms) = Default::default();
        Self { dir, base, end: base, sealed, open, file: None, terms, synced: base.index }
    }

    pub fn dir(&self) -> &LogDir {
        &self.dir
    }

    pub fn base(&self) -> Position {
        self.base
    }

    pub fn end(&self) -> Position {
        self.end
    }

    pub fn synced(&self) -> u64 {
        self.synced
    }

    pub fn open_segment_bytes(&self) -> u64 {
        self.open.span.bytes
    }

    pub fn term(&self, index: u64) -> Option<u64> {
        if !(self.base.index..=self.end.index).contains(&index) {
            return None;
        }
        let latest = self.terms.iter().rev().find(|&&(first, _)| first <= index);
        Some(latest.map_or(self.base.term, |&(_, term)| term))
    }

    /// Writes records that follow the end, with one system call for each segment touched.
    /// `committed` is noted in them, so that recovery knows how much it may apply.
    pub fn append(&mut self, records: &[Record], committed: u64) -> Result<(), Error> {
        let progress = Progress { synced: self.synced, committed };
        for run in records.split_inclusive(|record| record.kind == Kind::Seal) {
            let position = self.open.span.bytes;
            let header = if position == 0 { segment::header() } else { Vec::new() };
            let heads: Vec<_> = run.iter().map(|r| r.head(self.dir.id(), progress)).collect();
            let mut parts = Vec::with_capacity(4 * run.len() + 2);
            parts.push(IoSlice::new(&header));
            for (record, head) in run.iter().zip(&heads) {
                assert!(record.follows(self.end), "an append would leave a gap");
                self.note(record);
                parts.extend(
                    [
                        head.as_bytes(),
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
        file.write_at(position, parts).map_err(failed)
    }

    pub(crate) fn note(&mut self, record: &Record) {
        if record.term != self.end.term {
            self.terms.push((record.index, record.term));
        }
        self.open.push(record);
        self.end = record.end();
    }

    pub(crate) fn seal(&mut self) {
        self.sealed.push(std::mem::take(&mut self.open));
        self.file = None;
    }

    fn outlines(&self) -> impl DoubleEndedIterator<Item = &Outline> {
        self.sealed.iter().chain(Some(&self.open).filter(|open| !open.is_empty()))
    }

    /// What must be synced for the records up to `index` to be durable, if anything.
    pub fn flush(&self, index: u64) -> Option<Flush> {
        let term = self.term(index).filter(|_| index > self.synced)?;
        let mut segments: Vec<_> = (self.outlines().rev().map(|outline| outline.span))
            .take_while(|span| span.last_index > self.synced)
            .filter(|span| span.first_index <= index)
            .map(|span| {
                let is_open = span.first_index == self.open.span.first_index;
                (span.first_index, self.file.clone().filter(|_| is_open))
            })
            .collect();
        segments.reverse();
        let has_new_segment = segments.iter().any(|&(first, _)| first > self.synced);
        Some(Flush { dir: self.dir.clone(), segments, has_new_segment, index, term })
    }

    /// Takes note of a flush that succeeded.
    pub fn flushed(&mut self, flush: &Flush) {
        // The term differs if those records were replaced in the meantime.
        if self.term(flush.index) == Some(flush.term) {
            self.synced = self.synced.max(flush.index);
        }
    }

    /// The records from `index` on: about `bytes` of them, and at least one.
    pub fn read(&self, index: u64, bytes: u64) -> Result<Vec<Record>, Error> {
        let target = Target::Index(index);
        let outline = self.outlines().find(|outline| outline.span.reaches(target));
        let outline = outline.expect("the index is in the log");
        let segment = outline.span.first_index;
        let mut records = self.dir.read_records(segment, outline.locate(target, bytes))?;
        records.retain(|record| record.index >= index);
        if records.first().is_none_or(|first| first.index != index) {
            let damage = Damage::Invalid("a record is not where the index has it");
            return Err(Error::damaged(&self.dir.segment_path(segment), 0, damage));
        }
        Ok(records)
    }

    /// Drops the records after `index`, durably: if the old ones could come back after a power
    /// cut, they would mix with their replacements.
    pub fn truncate(&mut self, index: u64) -> Result<(), Error> {
        assert!(index >= self.base.index, "what a snapshot covers is committed");
        if index >= self.end.index {
            return Ok(());
        }
        let last_kept = if index == self.base.index { None } else { Some(self.read(index, 1)?) };
        self.file = None;
        if !self.open.is_empty() {
            self.seal();
        }
        while let Some(outline) = self.sealed.pop_if(|outline| outline.span.first_index > index) {
            self.dir.remove_segment(outline.span.first_index)?;
            self.dir.sync()?;
        }
        if let Some(outline) = self.sealed.pop_if(|outline| outline.span.last_index > index) {
            let segment = outline.span.first_index;
            let records =
                self.dir.read_records(segment, HEADER_BYTES as u64..outline.span.bytes)?;
            for record in records.iter().take_while(|record| record.index <= index) {
                self.open.push(record);
            }
            let path = self.dir.segment_path(segment);
            let file = self.dir.disk().open(&path).doing("open", &path)?;
            file.truncate(self.open.span.bytes).and_then(|()| file.sync()).doing("cut", &path)?;
        }
        self.end = last_kept.map_or(self.base, |records| records[0].end());
        self.terms.retain(|&(first, _)| first <= index);
        self.synced = self.synced.min(index);
        Ok(())
    }

    /// Forgets the segments that a durable snapshot covers. Their files stay, for readers.
    pub fn purge(&mut self, base: Position) {
        self.sealed.retain(|outline| outline.span.last_index > base.index);
        self.terms.retain(|&(first, _)| first > base.index);
        self.base = base;
    }

    /// Gives up the file descriptor until the next append.
    pub fn rest(&mut self) {
        self.file = None;
    }
}

impl Flush {
    pub fn run(&self) -> Result<(), Error> {
        for (segment, file) in &self.segments {
            let path = || self.dir.segment_path(*segment);
            let synced = match file {
                Some(file) => file.sync(),
                None => self.dir.disk().open(&path()).and_then(|file| file.sync()),
            };
            match synced.map_err(|source| Error::io("sync", &path(), source)) {
                // A truncation has removed it since.
                Err(error) if error.is_not_found() => {}
                other => other?,
            }
        }
        if self.has_new_segment { self.dir.sync() } else { Ok(()) }
    }
}
