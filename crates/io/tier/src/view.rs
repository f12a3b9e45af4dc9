//! What readers may see of one log: committed records only, and where each one is.
//!
//! Only the log's driver commits, and it holds the lock for a few instructions a record.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fairtail_log::{Kind, LogId, Millis, Position, Record};
use fairtail_storage::{LogDir, Span, SparseIndex, Target};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, SetOnce};

use crate::archive::MAX_UPLOADS_PER_ROUND;
use crate::cache::piece_index::PieceIndex;
use crate::cache::tail::{Tail, TailBudget};
use crate::manifest::{Edit, Manifest};
use crate::snapshot::SnapshotSummary;

/// A record takes about as much work as this many bytes do.
const LOAD_PER_RECORD: u64 = 1000;

pub struct LogView {
    dir: LogDir,
    pub(crate) state: RwLock<ViewState>,
    /// Odd while a local segment is being replaced by its compacted copy. A read during which it
    /// changes may have used one layout's positions on the other's file.
    pub(crate) layout_version: AtomicU64,
    tail: Tail,
    pub(crate) backlog_pieces: RwLock<PieceIndex>,
    /// How many bodies are left in each local segment of a queue that has been compacted.
    pub(crate) bodies_left: Mutex<BTreeMap<u64, u64>>,
    /// The snapshot for which the local segments were last freed. Nothing replays those before it.
    pub(crate) freed_for: Mutex<Option<SnapshotSummary>>,
    /// No local segment has the body of a message that was deleted before this index.
    pub(crate) erased_through: AtomicU64,
    pub(crate) grew: Notify,
    closed: SetOnce<()>,
}

#[derive(Default)]
pub(crate) struct ViewState {
    pub manifest: Arc<Manifest>,
    /// The sealed segments on local disk, oldest first.
    pub sealed: VecDeque<Span>,
    /// The size of the sealed segments that are past the manifest's end.
    pub unstored_bytes: u64,
    open: SparseIndex,
    next_offset: u64,
    /// An imported segment has an old time, and has waited for the store only since this one.
    upload_wait_since: Millis,
    write_load: u64,
    last_command: u64,
}

/// How much a log holds, and where. What is both local and stored counts in both.
pub struct Footprint {
    pub offsets: Range<u64>,
    pub local_bytes: u64,
    pub stored_bytes: u64,
    /// Each message counted once, whichever tiers hold it.
    pub message_bytes: u64,
    /// The sealed segments that are not in the store, and when the oldest was sealed.
    pub unstored_bytes: u64,
    pub unstored_since: Option<Millis>,
}

/// Where to read a target from.
pub(crate) enum Location {
    /// Retention has dropped the target, or it is not committed yet.
    Outside,
    Tail(Vec<Record>),
    Open {
        segment: u64,
        range: Range<u64>,
    },
    Sealed(Span),
    Store(Arc<Manifest>),
}

impl LogView {
    pub(crate) fn new(
        dir: LogDir,
        end: Position,
        manifest: Manifest,
        sealed: Vec<Span>,
        tail_budget: Arc<TailBudget>,
    ) -> Self {
        Self {
            dir,
            state: RwLock::new(ViewState::new(end, manifest, sealed)),
            layout_version: AtomicU64::new(0),
            tail: Tail::new(tail_budget),
            backlog_pieces: RwLock::default(),
            bodies_left: Mutex::default(),
            freed_for: Mutex::default(),
            erased_through: AtomicU64::new(0),
            grew: Notify::new(),
            closed: SetOnce::new(),
        }
    }

    pub fn id(&self) -> LogId {
        self.dir.id()
    }

    pub fn dir(&self) -> &LogDir {
        &self.dir
    }

    /// Whether this is a new replica that has not been sent a snapshot yet.
    pub fn is_blank(&self) -> bool {
        self.state.read().manifest.start.index == 0
    }

    /// The offsets that can be read.
    pub fn offsets(&self) -> Range<u64> {
        self.state.read().offsets()
    }

    pub fn footprint(&self) -> Footprint {
        let state = self.state.read();
        let sealed: u64 = state.sealed.iter().map(|span| span.bytes).sum();
        Footprint {
            offsets: state.offsets(),
            local_bytes: sealed + state.open.span.bytes,
            stored_bytes: state.manifest.root.iter().map(|extent| extent.span.bytes).sum(),
            message_bytes: state.message_bytes(),
            unstored_bytes: state.unstored_bytes,
            unstored_since: state
                .unstored()
                .next()
                .map(|span| span.last_time.max(state.upload_wait_since)),
        }
    }

    pub fn manifest(&self) -> Arc<Manifest> {
        self.state.read().manifest.clone()
    }

    /// Shows the next record to readers. Waiting readers learn of it from [`Self::wake_readers`].
    pub fn commit(&self, record: &Record) {
        let state = &mut *self.state.write();
        state.next_offset = record.next_offset();
        state.write_load += record.size() + LOAD_PER_RECORD;
        state.open.push(record);
        if record.kind == Kind::Command {
            state.last_command = record.index;
        }
        if record.kind == Kind::Seal {
            let span = std::mem::take(&mut state.open).span;
            state.sealed.push_back(span);
            if span.last_index > state.manifest.end_index() {
                state.unstored_bytes += span.bytes;
            }
        }
        if record.payload.messages > 0 {
            self.tail.push(record);
        }
    }

    /// The bytes that have been committed here, and some more for each record. It can start again at zero.
    pub fn write_load(&self) -> u64 {
        self.state.read().write_load
    }

    /// No later record holds a change by a client.
    pub fn last_command(&self) -> u64 {
        self.state.read().last_command
    }

    pub fn restart_upload_wait(&self, now: Millis) {
        self.state.write().upload_wait_since = now;
    }

    pub fn wake_readers(&self) {
        self.grew.notify_waiters();
    }

    pub fn edit(&self, edit: &Edit) {
        let state = &mut *self.state.write();
        let before = state.manifest.end_index();
        Arc::make_mut(&mut state.manifest).apply(edit);
        let end = state.manifest.end_index();
        let stored = state.sealed_after(before).take_while(|span| span.last_index <= end);
        state.unstored_bytes -= stored.map(|span| span.bytes).sum::<u64>();
    }

    /// Starts again from a snapshot that another replica sent, with nothing on local disk.
    pub fn reset(&self, end: Position, manifest: Manifest) {
        self.clear_tail();
        *self.state.write() = ViewState::new(end, manifest, Vec::new());
        self.wake_readers();
    }

    /// Frees the cached tail, because the log has gone idle.
    pub fn clear_tail(&self) {
        self.tail.clear();
    }

    /// Notes that a consumer reads this log here, so that its newest records are cached.
    pub(crate) fn note_reader(&self) {
        self.tail.note_reader();
    }

    pub fn close(&self) {
        let _ = self.closed.set(());
        self.wake_readers();
    }

    pub fn is_closed(&self) -> bool {
        self.closed.initialized()
    }

    /// Returns when `offset` is committed or the log is deleted.
    pub(crate) async fn wait_for_commit(&self, offset: u64) {
        self.note_reader();
        loop {
            let grew = self.grew.notified();
            if offset < self.offsets().end || self.is_closed() {
                return;
            }
            grew.await;
        }
    }

    /// Whether a sealed segment is not in the store yet.
    pub fn has_unstored(&self) -> bool {
        self.state.read().unstored_bytes > 0
    }

    pub fn unstored_bytes(&self) -> u64 {
        self.state.read().unstored_bytes
    }

    /// The oldest sealed segment that is not in the store yet.
    pub fn first_unstored(&self) -> Option<Span> {
        self.state.read().unstored().next()
    }

    /// Whether more sealed segments wait for the store than one round uploads.
    pub fn has_upload_backlog(&self) -> bool {
        self.state.read().unstored().nth(MAX_UPLOADS_PER_ROUND).is_some()
    }

    pub fn has_sealed(&self) -> bool {
        !self.state.read().sealed.is_empty()
    }

    /// Whether a restore from the store would now bring back the record at `index`.
    pub fn is_restorable(&self, index: u64) -> bool {
        let state = self.state.read();
        state.manifest.end_index() >= index
            && state.unstored_bytes == 0
            && state.manifest.is_stored()
    }

    /// The size of the log's messages, each counted once whichever tiers hold it.
    pub fn message_bytes(&self) -> u64 {
        self.state.read().message_bytes()
    }

    /// What is committed of the segment that is not sealed yet.
    pub fn open_span(&self) -> Span {
        self.state.read().open.span
    }

    /// Where the committed records from `target` on are, if `segment` is open and has any.
    pub(crate) fn locate_in_open(&self, segment: u64, target: Target) -> Option<Range<u64>> {
        let open = &self.state.read().open;
        (open.span.first_index == segment && open.span.reaches(target))
            .then(|| open.locate(target, u64::MAX))
    }

    /// The version of the local files' layout; none while a segment is being replaced.
    pub(crate) fn layout(&self) -> Option<u64> {
        Some(self.layout_version.load(Ordering::SeqCst)).filter(|version| version % 2 == 0)
    }

    /// The mean size of a message, with its part of the records around it.
    pub fn mean_message_bytes(&self) -> u64 {
        let state = self.state.read();
        let messages: u64 = state.spans().map(|span| span.next_offset - span.first_offset).sum();
        state.total_bytes() / messages.max(1)
    }

    pub(crate) fn local_spans(&self) -> Vec<Span> {
        let state = self.state.read();
        state
            .sealed
            .iter()
            .copied()
            .chain((!state.open.is_empty()).then_some(state.open.span))
            .collect()
    }

    /// What is committed of the segment on local disk that starts at this index.
    pub(crate) fn local_span(&self, segment: u64) -> Option<Span> {
        let state = self.state.read();
        let span = state.sealed_after(segment.saturating_sub(1)).next().unwrap_or(state.open.span);
        (span.first_index == segment).then_some(span)
    }

    /// Whether `offset` can be read without the store.
    pub(crate) fn is_local(&self, offset: u64) -> bool {
        let state = self.state.read();
        let segment = state.sealed.get(state.sealed.partition_point(|s| s.next_offset <= offset));
        offset >= state.manifest.end.offset
            || segment.is_some_and(|span| span.first_offset <= offset)
            || self.is_in_tail(offset)
    }

    pub(crate) fn is_in_tail(&self, offset: u64) -> bool {
        self.tail.first_offset().is_some_and(|first| first <= offset)
    }

    /// The record that holds `offset`, if it is in the cached tail.
    pub fn tail_record(&self, offset: u64) -> Option<Record> {
        self.note_reader();
        self.offsets().contains(&offset).then(|| self.tail.record_at(offset)).flatten()
    }

    /// Where the records from `target` on are, for a read of about `bytes`.
    pub(crate) fn locate(&self, target: Target, bytes: u64) -> Location {
        let state = self.state.read();
        if let Target::Offset(offset) = target {
            if !state.offsets().contains(&offset) {
                return Location::Outside;
            }
            if let Some(records) = self.tail.records_from(offset, bytes) {
                return Location::Tail(records);
            }
        }
        let dropped = state.manifest.start.index;
        let n = state.sealed.partition_point(|s| s.last_index <= dropped || !s.reaches(target));
        let open = Some(state.open.span).filter(|s| !state.open.is_empty() && s.reaches(target));
        let Some(span) = state.sealed.get(n).copied().or(open) else {
            let is_stored = state.manifest.root.last().is_some_and(|e| e.span.reaches(target));
            return match target {
                Target::Time(_) if !is_stored => Location::Outside,
                _ => Location::Store(state.manifest.clone()),
            };
        };
        let could_be_earlier = match target {
            Target::Index(index) => index < span.first_index,
            Target::Offset(offset) => offset < span.first_offset,
            Target::Time(time) => {
                let start = state.manifest.start.offset;
                let before = n.checked_sub(1).map_or(start, |n| state.sealed[n].next_offset);
                time <= span.first_time
                    && before < span.first_offset
                    && state.manifest.root.last().is_some_and(|e| e.span.reaches(target))
            }
        };
        if could_be_earlier {
            Location::Store(state.manifest.clone())
        } else if n < state.sealed.len() {
            Location::Sealed(span)
        } else {
            Location::Open { segment: span.first_index, range: state.open.locate(target, bytes) }
        }
    }
}

impl ViewState {
    fn new(end: Position, manifest: Manifest, sealed: Vec<Span>) -> Self {
        let mut state = Self {
            manifest: Arc::new(manifest),
            sealed: sealed.into(),
            next_offset: end.next_offset,
            last_command: end.index,
            ..Self::default()
        };
        state.unstored_bytes = state.unstored().map(|span| span.bytes).sum();
        state
    }

    fn offsets(&self) -> Range<u64> {
        self.manifest.start.offset.max(self.manifest.first_offset)..self.next_offset
    }

    pub(crate) fn sealed_after(&self, index: u64) -> impl Iterator<Item = Span> {
        self.sealed.range(self.sealed.partition_point(|span| span.last_index <= index)..).copied()
    }

    pub(crate) fn unstored(&self) -> impl Iterator<Item = Span> {
        self.sealed_after(self.manifest.end_index())
    }

    /// All that is sealed, oldest first, each record counted once whichever tiers hold it.
    pub(crate) fn spans(&self) -> impl Iterator<Item = Span> {
        self.manifest.root.iter().map(|extent| extent.span).chain(self.unstored())
    }

    pub(crate) fn message_bytes(&self) -> u64 {
        self.spans().chain([self.open.span]).map(|span| span.message_bytes()).sum()
    }

    fn total_bytes(&self) -> u64 {
        let stored: u64 = self.manifest.root.iter().map(|extent| extent.span.bytes).sum();
        stored + self.unstored_bytes + self.open.span.bytes
    }
}
