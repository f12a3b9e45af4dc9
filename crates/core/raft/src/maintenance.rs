//! Decides when a log is sealed, archived, and snapshotted, and when its segments are freed.
//!
//! The order is fixed: upload, commit the manifest's edit, save the snapshot, purge the Raft
//! log, evict. Nothing is removed, here or in the store, that the durable snapshot needs.
//!
//! A queue whose consumers keep up skips the upload. If the next seal finds all of a segment's
//! messages deleted, a *provisional* snapshot frees the segment. The store then catches up from the
//! newest segment and a snapshot, once in each upload interval.

use std::sync::Arc;

use fairtail_log::{Kind, Millis, Position, RaftConfig, Record};
use fairtail_machine::{Capture, Machine, Retention};
use fairtail_tier::{
    ArchiveOutcome, ArchivePolicy, ArchiveRound, Edit, LocalMetadata, LogView, MAX_SHARED_BYTES,
    SnapshotSummary,
};

use crate::config::GroupConfig;
use crate::job::{Consumed, Job, SaveSnapshot};

const FIRST_RETRY: Millis = 250;
const MAX_BACKOFF: Millis = 5000;
/// A state up to this size is captured at every seal.
const SMALL_STATE_BYTES: u64 = 64 * 1024;
/// A log's first leader has this term, and no predecessor to clean up after.
const FIRST_TERM: u64 = 2;
/// Skipping more would keep the store from catching up, so it waits for an upload that is under
/// way. But not for a store that is this many segments behind.
const MAX_SEGMENTS_BEHIND: u64 = 4;
/// While the disk is nearly full, deleted messages are freed after this long.
const LOW_DISK_SEAL_INTERVAL: Millis = 500;

/// A machine's state, and the seal at which it was captured.
type SealedCapture = (Position, Capture);

/// The state of the leader's archiving, which goes in rounds.
#[derive(Clone, Copy, PartialEq)]
enum Round {
    Idle,
    Running,
    /// The round starts once the sealed segments are synced.
    AwaitingSync,
    /// The edit with this version is proposed.
    Committing(u64),
}

pub(crate) struct Maintenance {
    config: GroupConfig,
    view: Arc<LogView>,
    policy: ArchivePolicy,
    /// When a round next has work. Working that out walks the manifest, so it is kept.
    next_round_at: Option<Millis>,
    round: Round,
    retry_at: Millis,
    retry_after: Millis,
    /// The term in which the store was last found free of orphans.
    swept_in_term: u64,
    /// States that wait for their segments to be uploaded: the oldest, so that a slow store
    /// still lets snapshots happen, and the newest, so that they catch up.
    captures: Vec<SealedCapture>,
    /// A state that need not wait, since the messages that the store lacks are gone.
    consumed: Option<(SealedCapture, Consumed)>,
    /// At the last seal, consumers were less than half a segment behind.
    is_kept_empty: bool,
    /// When the oldest change was made that is sealed and not in the store.
    unstored_since: Option<Millis>,
    is_disk_low: bool,
    /// Captures that newer ones have replaced, to be dropped off the driver.
    superseded: Vec<SealedCapture>,
    state_bytes: u64,
    bytes_since_capture: u64,
    dead_at_capture: u64,
    /// When a client first changed the open segment.
    changed_at: Option<Millis>,
    is_seal_requested: bool,
    /// The index of the last change by a client.
    last_command: u64,
    last_seal: u64,
    /// How far the store reaches, according to other replicas.
    reported_stored: u64,
    is_job_running: bool,
    may_free_segments: bool,
}

impl Maintenance {
    /// `machine` has been restored from the snapshot, whose state took `state_bytes`.
    pub(crate) fn new(
        config: GroupConfig,
        view: Arc<LogView>,
        saved: SnapshotSummary,
        state_bytes: u64,
        machine: &impl Machine,
    ) -> Self {
        // A store that was added late may lack even what the snapshot covers.
        let snapshot_end = saved.end.index;
        let unstored_since = saved.is_provisional().then_some(0);
        let policy = ArchivePolicy {
            saved,
            retention: machine.retention(),
            first_offset: machine.first_offset(),
            erase_through: machine.erase_through(),
            segment_bytes: machine.segment_bytes(),
            upload_interval: config.upload_interval,
            upload_at: 0,
            is_last: false,
        };
        Self {
            next_round_at: config.tier.next_round(&view, &policy),
            config,
            view,
            policy,
            round: Round::Idle,
            retry_at: 0,
            retry_after: FIRST_RETRY,
            swept_in_term: FIRST_TERM,
            captures: Vec::new(),
            consumed: None,
            is_kept_empty: false,
            unstored_since,
            is_disk_low: false,
            superseded: Vec::new(),
            state_bytes,
            bytes_since_capture: 0,
            dead_at_capture: machine.dead_messages(),
            changed_at: None,
            is_seal_requested: false,
            last_command: snapshot_end,
            last_seal: snapshot_end,
            reported_stored: 0,
            is_job_running: false,
            may_free_segments: true,
        }
    }

    fn has_store(&self) -> bool {
        self.config.has_store()
    }

    fn plan(&mut self) {
        let may_wait = self.is_kept_empty
            && !self.policy.is_last
            && !self.is_disk_low
            && !self.view.manifest().has_gap();
        let since = self.unstored_since.filter(|_| may_wait);
        self.policy.upload_at = since.map_or(0, |since| since + self.config.upload_interval);
        self.next_round_at = self.config.tier.next_round(&self.view, &self.policy);
    }

    pub(crate) fn note_applied(
        &mut self,
        record: &Record,
        machine: &mut impl Machine,
        now: Millis,
    ) {
        self.bytes_since_capture += record.size();
        match record.kind {
            // Only a command starts the upload interval, so an idle log makes no requests.
            Kind::Command => {
                let time = if machine.is_backdating() { now } else { record.time.min(now) };
                self.changed_at = self.changed_at.or(Some(time));
                self.last_command = record.index;
            }
            Kind::Seal => {
                if self.has_store() {
                    self.look_for_consumed(record, machine);
                }
                self.capture(record, machine);
                self.unstored_since = self.unstored_since.or(self.changed_at);
                (self.changed_at, self.last_seal) = (None, record.index);
                self.is_seal_requested = false;
            }
            Kind::Manifest => self.note_edit(),
            Kind::Members | Kind::Empty => {}
        }
        let ArchivePolicy { retention, first_offset, erase_through, .. } = &mut self.policy;
        let limits = (machine.retention(), machine.first_offset(), machine.erase_through());
        if record.kind != Kind::Command || limits != (*retention, *first_offset, *erase_through) {
            (*retention, *first_offset, *erase_through) = limits;
            self.plan();
        }
    }

    fn note_edit(&mut self) {
        let manifest = self.view.manifest();
        if self.round == Round::Committing(manifest.version) {
            self.round = Round::Idle;
        }
        match self.view.first_unstored() {
            // Segments before this one have been skipped, and their changes are older.
            Some(span) if span.first_index > manifest.end_index() + 1 => {}
            oldest => self.unstored_since = oldest.map(|span| span.first_time),
        }
    }

    /// At a seal, finds whether the segments before it can do without an upload.
    fn look_for_consumed(&mut self, seal: &Record, machine: &impl Machine) {
        let manifest = self.view.manifest();
        let first_unstored = manifest.end_offset();
        let previous = self.captures.last().map(|&(end, _)| end);
        let previous = previous.filter(|end| end.index > manifest.end_index());
        let segment_start = previous.map_or(first_unstored, |end| end.next_offset);
        let middle = segment_start.midpoint(seal.first_offset);
        self.is_kept_empty = middle > first_unstored && !machine.needs_any(first_unstored..middle);

        let is_catching_up = self.round != Round::Idle || manifest.has_gap();
        let is_far_behind =
            self.view.unstored_bytes() >= MAX_SEGMENTS_BEHIND * self.policy.segment_bytes;
        let offsets = first_unstored..segment_start;
        if previous.is_none()
            || (is_catching_up && !is_far_behind)
            || machine.needs_any(offsets.clone())
        {
            return;
        }
        let consumed = Consumed { offsets, as_of: seal.index };
        let replaced =
            std::mem::replace(&mut self.consumed, self.captures.pop().zip(Some(consumed)));
        self.superseded.extend(replaced.map(|(capture, _)| capture));
        self.superseded.append(&mut self.captures);
    }

    /// Whether the store needs a later snapshot than any that is saved or captured.
    fn lacks_capture(&self) -> bool {
        let saved = &self.policy.saved;
        let newest = self.captures.last().map_or(saved.end.index, |(end, _)| end.index);
        let consumed = self.consumed.as_ref().map_or(0, |(_, consumed)| consumed.as_of);
        self.has_store()
            && newest < self.view.manifest().skipped_through.max(saved.needed_as_of).max(consumed)
    }

    /// A large state is captured less often, so that the cost follows the traffic, or the
    /// space that the snapshot frees.
    fn capture(&mut self, seal: &Record, machine: &mut impl Machine) {
        let dead = machine.dead_messages();
        let freed = || (dead - self.dead_at_capture) * self.view.mean_message_bytes();
        let is_costly = self.state_bytes > SMALL_STATE_BYTES
            && self.bytes_since_capture + freed() < self.state_bytes;
        if is_costly && machine.snapshot_needed_after() <= self.last_seal && !self.lacks_capture() {
            return;
        }
        (self.bytes_since_capture, self.dead_at_capture) = (0, dead);
        if self.captures.len() > 1 {
            self.superseded.extend(self.captures.pop());
        }
        self.captures.push((seal.end(), machine.capture()));
    }

    pub(crate) fn take_superseded(&mut self) -> Option<Vec<SealedCapture>> {
        (!self.superseded.is_empty()).then(|| std::mem::take(&mut self.superseded))
    }

    /// When to seal the open segment though it is not full: to upload it, so that it can expire,
    /// or so that a snapshot lets go of older ones. `is_shared` says that the node uploads it while
    /// it is small.
    pub(crate) fn seal_at(&self, machine: &impl Machine, is_shared: bool) -> Option<Millis> {
        if self.changed_at.is_none() && !self.is_job_running && self.lacks_capture() {
            return Some(0);
        }
        let changed_at = self.changed_at?;
        if (self.has_store() && (self.policy.is_last || self.is_seal_requested))
            || machine.snapshot_needed_after() > self.last_seal
            || self.is_open_segment_truncated()
        {
            return Some(0);
        }
        let has_deleted = machine.dead_messages() > self.dead_at_capture;
        if has_deleted && self.is_disk_low {
            return Some(changed_at + LOW_DISK_SEAL_INTERVAL.min(self.config.upload_interval));
        }
        let frees_space = || has_deleted && self.view.has_sealed();
        let is_wanted = match self.has_store() {
            true => !is_shared || self.view.open_span().bytes > MAX_SHARED_BYTES,
            false => frees_space(),
        };
        let interval = is_wanted.then_some(self.config.upload_interval);
        let Retention { max_age, .. } = self.policy.retention;
        Some(changed_at.saturating_add(interval.into_iter().chain(max_age).min()?))
    }

    fn is_open_segment_truncated(&self) -> bool {
        let is_all_before =
            |open: std::ops::Range<u64>| !open.is_empty() && open.end <= self.policy.first_offset;
        self.policy.first_offset > 0 && is_all_before(self.view.open_span().offsets())
    }

    /// When the leader should next start a round of archiving.
    pub(crate) fn archive_at(&self) -> Option<Millis> {
        let next_round_at = self.next_round_at.filter(|_| self.round == Round::Idle)?;
        let is_saved = self.policy.saved.manifest.version >= self.view.manifest().shrunk_at();
        // A round would record the consumed segments as skipped, and so end the wait for the next.
        let is_freeing = self.consumed.is_some()
            || (self.policy.saved.is_provisional()
                && (self.may_free_segments || self.is_job_running));
        (is_saved && !is_freeing).then_some(next_round_at.max(self.retry_at))
    }

    pub(crate) fn set_disk_low(&mut self, is_low: bool) {
        if std::mem::replace(&mut self.is_disk_low, is_low) != is_low {
            self.plan();
        }
    }

    pub(crate) fn start_round(
        &mut self,
        term: u64,
        synced: u64,
        now: Millis,
    ) -> Option<ArchiveRound> {
        if self.has_store()
            && self.view.first_unstored().is_some_and(|span| span.last_index > synced)
        {
            self.round = Round::AwaitingSync;
            return None;
        }
        self.round = Round::Running;
        Some(ArchiveRound {
            view: self.view.clone(),
            rules: self.policy.clone(),
            term,
            now,
            synced,
            suspects_orphans: self.swept_in_term != term,
        })
    }

    /// Returns the edit to propose. `term` is the round's, if this replica still leads in it.
    pub(crate) fn finish_round(
        &mut self,
        outcome: ArchiveOutcome,
        term: Option<u64>,
        now: Millis,
    ) -> Option<Edit> {
        if !outcome.is_complete() {
            self.swept_in_term = 0;
        } else if outcome.has_swept {
            self.swept_in_term = term.unwrap_or(0);
        }
        let edit = outcome.edit.filter(|_| term.is_some());
        self.round = edit.as_ref().map_or(Round::Idle, |edit| Round::Committing(edit.version()));
        if let Some(error) = &outcome.failure {
            tracing::warn!(log = %self.view.id(), %error, "archiving failed and will be retried");
        }
        if edit.is_some() {
            self.retry_after = FIRST_RETRY;
        } else {
            self.retry_at = now + self.retry_after;
            self.retry_after = (2 * self.retry_after).min(MAX_BACKOFF);
        }
        self.plan();
        edit
    }

    pub(crate) fn step_down(&mut self) {
        if self.round != Round::Running {
            self.round = Round::Idle;
        }
    }

    /// The tail is to be sealed and uploaded now.
    pub(crate) fn begin_stop(&mut self) {
        (self.policy.is_last, self.retry_at, self.retry_after) = (true, 0, FIRST_RETRY);
        self.plan();
    }

    pub(crate) fn changed_at(&self) -> Option<Millis> {
        self.changed_at
    }

    pub(crate) fn last_seal(&self) -> u64 {
        self.last_seal
    }

    pub(crate) fn last_command(&self) -> u64 {
        self.last_command
    }

    /// Seals the open segment now, if the record at `index` is in it.
    pub(crate) fn seal_now_through(&mut self, index: u64) {
        if index > self.last_seal {
            self.is_seal_requested = self.changed_at.is_some();
        }
        self.unstored_since = self.unstored_since.map(|_| 0);
        self.plan();
    }

    /// Whether nothing up to `index` is left to upload.
    pub(crate) fn is_stored(&self, index: u64) -> bool {
        let is_sealed = self.changed_at.is_none() || index <= self.last_seal;
        let unstored = self.view.first_unstored();
        let has_gap = || {
            let manifest = self.view.manifest();
            manifest.has_gap()
                || (self.policy.saved.is_provisional() && manifest.end_index() < index)
        };
        !self.has_store()
            || index <= self.reported_stored
            || (is_sealed && !has_gap() && unstored.is_none_or(|span| span.first_index > index))
    }

    pub(crate) fn note_stored(&mut self, index: u64) {
        self.reported_stored = self.reported_stored.max(index);
    }

    pub(crate) fn reported_stored(&self) -> u64 {
        self.reported_stored
    }

    pub(crate) fn has_tail_to_upload(&self) -> bool {
        !self.is_stored(self.last_command)
    }

    /// Whether another replica could start from the saved snapshot and the store.
    pub(crate) fn can_send_snapshot(&self) -> bool {
        let SnapshotSummary { manifest, end, .. } = &self.policy.saved;
        manifest.end_index() >= end.index
            || (manifest.end_index() >= self.view.manifest().end_index()
                && self.view.first_unstored().is_none_or(|span| span.first_index > end.index))
    }

    pub(crate) fn local_metadata(&self) -> LocalMetadata {
        self.policy.saved.local_metadata
    }

    /// The next piece of disk work, if one is due. `applied` is the last applied index.
    ///
    /// These jobs run one at a time, so a snapshot that is fetched is the one that was last saved.
    pub(crate) fn start_job(
        &mut self,
        members: &RaftConfig,
        applied: u64,
        is_snapshot_wanted: bool,
    ) -> Option<Job> {
        if self.is_job_running {
            return None;
        }
        let job = if is_snapshot_wanted {
            Job::FetchSnapshot(Box::new(members.clone()))
        } else if self.round == Round::AwaitingSync {
            Job::Sync { through: applied }
        } else if std::mem::take(&mut self.may_free_segments) {
            Job::FreeSegments(Box::new(self.policy.saved.clone()))
        } else {
            Job::SaveSnapshot(Box::new(self.snapshot_to_save(members, applied)?))
        };
        self.is_job_running = true;
        Some(job)
    }

    /// A snapshot is due for a capture whose segments are uploaded, or to free space.
    fn snapshot_to_save(&mut self, members: &RaftConfig, applied: u64) -> Option<SaveSnapshot> {
        let manifest = self.view.manifest();
        let stored = if self.has_store() { manifest.end_index() } else { u64::MAX };
        let uploaded = self.captures.partition_point(|(end, _)| end.index <= stored);
        let mut uploaded = self.captures.drain(..uploaded);
        let mut capture = uploaded.next_back();
        self.superseded.extend(uploaded);
        let mut consumed = None;
        match self.consumed.take() {
            Some((older, _)) if capture.is_some() => self.superseded.push(older),
            found => {
                (capture, consumed) = found.map_or((capture, None), |(a, b)| (Some(a), Some(b)))
            }
        }
        let saved = &self.policy.saved;
        let frees_space = saved.manifest.version < manifest.shrunk_at()
            || saved.manifest.end_index() < manifest.end_index().min(saved.end.index);
        (capture.is_some() || frees_space).then(|| SaveSnapshot {
            sync_through: applied,
            capture,
            consumed,
            manifest,
            members: members.clone(),
            local_metadata: saved.local_metadata,
        })
    }

    pub(crate) fn finish_job(&mut self) {
        self.is_job_running = false;
        if self.round == Round::AwaitingSync {
            self.round = Round::Idle;
        }
        self.plan();
    }

    /// Returns the summary of the snapshot before, which may hold a large bitmap.
    pub(crate) fn finish_save(
        &mut self,
        saved: SnapshotSummary,
        state_bytes: u64,
    ) -> SnapshotSummary {
        let replaced = std::mem::replace(&mut self.policy.saved, saved);
        self.state_bytes = state_bytes;
        self.may_free_segments = true;
        self.finish_job();
        replaced
    }

    pub(crate) fn is_job_running(&self) -> bool {
        self.is_job_running
    }

    pub(crate) fn is_archiving(&self) -> bool {
        self.round != Round::Idle
    }

    /// Starts again from a snapshot that the leader sent, and returns the old state.
    pub(crate) fn reset(
        &mut self,
        saved: SnapshotSummary,
        state_bytes: u64,
        machine: &impl Machine,
    ) -> Self {
        let fresh = Self::new(self.config.clone(), self.view.clone(), saved, state_bytes, machine);
        let policy = ArchivePolicy { is_last: self.policy.is_last, ..fresh.policy };
        let round = self.round;
        std::mem::replace(self, Self { round, policy, ..fresh })
    }
}
