//! The files of a read replica: a copy of what a log has committed and the store does not have yet.
//!
//! Every replica has the same records at the same positions, so the copy is filled with a segment's
//! raw bytes, and checks them itself. It is never synced, and a restart discards it.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use fairtail_log::record::{RecordHeader, WriteMarks};
use fairtail_log::{Damage, Kind, Position, Record};
use fairtail_storage::{Log, LogDir, SEGMENT_HEADER_BYTES};
use prost::Message;

use crate::{Edit, Error, LocalMetadata, LogView, Manifest, SnapshotSummary, Tier, blocking};

const MAX_PIECE_BYTES: u64 = 1 << 20;

/// Where a copy finds what it has asked a replica for.
pub enum TailSource {
    /// `is_last` says that nothing later is committed.
    Records { bytes: Bytes, is_last: bool },
    /// The segment has been uploaded, so the copy goes on after the end of this manifest.
    Store(Arc<Manifest>),
}

impl LogView {
    /// Waits until a segment has committed bytes at `position`, or is in the store.
    pub async fn read_tail(&self, segment: u64, position: u64) -> Result<TailSource, Error> {
        let end = loop {
            let grew = self.grew.notified();
            if self.is_closed() || self.is_blank() {
                return Err(Error::Closed);
            }
            if let Some(stored) = self.manifest_with(segment) {
                return Ok(stored);
            }
            match self.local_span(segment) {
                Some(span) if span.bytes > position => break span.bytes,
                _ => grew.await,
            }
        };
        let (dir, range) = (self.dir().clone(), position..end.min(position + MAX_PIECE_BYTES));
        let is_last = range.end == end && self.open_span().first_index <= segment;
        let length = (range.end - position) as usize;
        let read = match dir.disk().read_resident(&dir.segment_path(segment), position, length) {
            Some(bytes) => Ok(bytes),
            None => blocking(move || dir.read_raw(segment, range)).await,
        };
        // An uploaded segment may have been evicted or compacted meanwhile.
        if let Some(stored) = self.manifest_with(segment) {
            return Ok(stored);
        }
        match read? {
            bytes if bytes.len() == length => Ok(TailSource::Records { bytes, is_last }),
            _ => Err(damaged(self.dir(), segment, Damage::Truncated)),
        }
    }

    fn manifest_with(&self, segment: u64) -> Option<TailSource> {
        Some(self.manifest())
            .filter(|manifest| segment <= manifest.end_index())
            .map(TailSource::Store)
    }
}

fn damaged(dir: &LogDir, segment: u64, damage: Damage) -> Error {
    fairtail_storage::Error::damaged(&dir.segment_path(segment), 0, damage).into()
}

/// Any method that returns a `Result` blocks on the disk.
pub struct TailCopy {
    tier: Arc<Tier>,
    view: Arc<LogView>,
    log: Log,
    /// The beginning of a record that has not arrived whole.
    partial: BytesMut,
}

impl TailCopy {
    /// A copy that holds nothing. It starts with [`Self::skip_to`].
    pub fn new(tier: Arc<Tier>, dir: LogDir) -> Self {
        let end = Position::default();
        let view = tier.view(dir.clone(), end, Manifest::default(), Vec::new());
        Self { tier, view, log: Log::empty(dir, end), partial: BytesMut::new() }
    }

    pub fn view(&self) -> &Arc<LogView> {
        &self.view
    }

    /// The segment, and the position in it, to ask a replica for.
    pub fn next_position(&self) -> (u64, u64) {
        let (open, partial) = (self.view.open_span(), self.partial.len() as u64);
        match open.first_index {
            0 if self.view.is_blank() => (0, 0),
            0 => (self.log.end().index + 1, SEGMENT_HEADER_BYTES as u64 + partial),
            segment => (segment, open.bytes + partial),
        }
    }

    /// Call this before asking another replica, since the records' headers differ a little.
    pub fn discard_partial(&mut self) {
        self.partial = BytesMut::new();
    }

    /// Frees the open file and the cached records, until the next append.
    pub fn rest(&mut self) {
        self.log.close_files();
        self.view.clear_tail();
    }

    /// Drops every segment, and goes on after what the store has.
    pub fn skip_to(&mut self, manifest: Manifest) -> Result<(), Error> {
        let (dir, end) = (self.view.dir().clone(), manifest.end_position());
        self.discard_partial();
        self.tier.forget(&self.view);
        self.view.reset(end, manifest);
        self.log = Log::empty(dir.clone(), end);
        let created = dir.disk().create_dir(dir.path());
        created.map_err(|error| fairtail_storage::Error::io("create", dir.path(), error))?;
        Ok(dir.segments()?.into_iter().try_for_each(|segment| dir.remove_segment(segment))?)
    }

    /// Takes the bytes at [`Self::next_position`]. Returns the first offset of their last chunk.
    pub fn append(&mut self, bytes: Bytes) -> Result<Option<u64>, Error> {
        let (segment, dir) = (self.next_position().0, self.view.dir().clone());
        let damaged = |damage| damaged(&dir, segment, damage);
        let records = self.decode(bytes).map_err(damaged)?;
        self.log.append(&records, WriteMarks::default())?;
        for record in &records {
            self.view.commit(record);
            if record.kind == Kind::Manifest {
                self.view
                    .edit(&Edit::decode(record.command.clone()).map_err(|e| damaged(e.into()))?);
                self.release_stored();
            } else if record.kind == Kind::Seal {
                self.log.close_files();
                self.log.purge(record.end());
            }
        }
        self.view.wake_readers();
        Ok(records.iter().rfind(|record| record.has_messages()).map(|record| record.first_offset))
    }

    fn decode(&mut self, mut bytes: Bytes) -> Result<Vec<Record>, Damage> {
        let log = self.view.id();
        if !self.partial.is_empty() {
            self.partial.extend_from_slice(&bytes);
            let header = RecordHeader::check(log, &self.partial);
            if header.is_ok_and(|header| header.record_bytes() > self.partial.len()) {
                return Ok(Vec::new());
            }
            bytes = std::mem::take(&mut self.partial).freeze();
        }
        let (mut records, mut at, mut end) = (Vec::new(), 0, self.log.end());
        loop {
            let record = match Record::decode(log, &bytes, at) {
                Err(Damage::Truncated) => break,
                decoded => decoded?.0,
            };
            if !record.follows(end) {
                return Err(Damage::Invalid("its records are not those of the other replicas"));
            }
            (at, end) = (at + record.size() as usize, record.end());
            records.push(record);
        }
        self.partial.extend_from_slice(&bytes[at..]);
        Ok(records)
    }

    /// Hands the uploaded segments to the node's local cache.
    fn release_stored(&self) {
        let manifest = self.view.manifest();
        let end = manifest.end_position();
        let local_metadata = LocalMetadata::default();
        let stored = SnapshotSummary {
            end,
            needed_as_of: end.index,
            needed: None,
            manifest,
            local_metadata,
        };
        self.tier.local_cache.truncate(&self.view, &stored);
    }

    /// Ends the copy's readers, and removes its files.
    pub fn remove(&mut self) -> Result<(), Error> {
        self.view.close();
        self.rest();
        self.tier.forget(&self.view);
        Ok(self.view.dir().remove()?)
    }
}
