//! Decides when a log is sealed, archived, and snapshotted, and when its segments are freed.
//!
//! The order is fixed: upload, commit the manifest's edit, save the snapshot, purge the Raft
//! log, evict. Nothing is removed, here or in the store, that the durable snapshot needs.

use std::sync::Arc;

use fairtail_log::{Kind, Millis, Position, RaftConfig, Record};
use fairtail_machine::{Capture, Machine, Retention};
use fairtail_tier::{
    ArchiveOutcome, ArchivePolicy, ArchiveRound, Edit, LocalMetadata, LogView, SnapshotSummary,
};

use crate::config::GroupConfig;
use crate::job::{Job, SaveSnapshot};

const FIRST_RETRY: Millis = 250;
const MAX_BACKOFF: Millis = 5000;
/// A state up to this size is captured at every seal.
const SMALL_STATE_BYTES: u64 = 64 * 1024;
/// A log's first leader has this term, and no predecessor to clean up after.
const FIRST_TERM: u64 = 2;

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
    /// Captures that newer ones have replaced, to be dropped off the driver.
    superseded: Vec<SealedCapture>,
    state_bytes: u64,
    bytes_since_capture: u64,
    dead_at_capture: u64,
    /// When a client first changed the open segment.
    changed_at: Option<Millis>,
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
        let policy = ArchivePolicy {
            saved,
            retention: machine.retention(),
            segment_bytes: machine.segment_bytes(),
            upload_interval: config.upload_interval,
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
            superseded: Vec::new(),
            state_bytes,
            bytes_since_capture: 0,
            dead_at_capture: machine.dead_messages(),
            changed_at: None,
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
                self.changed_at = self.changed_at.or(Some(record.time.min(now)));
                self.last_command = record.index;
            }
            Kind::Seal => {
                self.capture(record, machine);
                (self.changed_at, self.last_seal) = (None, record.index);
            }
            Kind::Manifest if self.round == Round::Committing(self.view.manifest().version) => {
                self.round = Round::Idle;
            }
            Kind::Manifest | Kind::Members | Kind::Empty => {}
        }
        let before = std::mem::replace(&mut self.policy.retention, machine.retention());
        if record.kind != Kind::Command || before != self.policy.retention {
            self.plan();
        }
    }

    /// A large state is captured less often, so that the cost follows the traffic, or the
    /// space that the snapshot frees.
    fn capture(&mut self, seal: &Record, machine: &mut impl Machine) {
        let dead = machine.dead_messages();
        let freed = || (dead - self.dead_at_capture) * self.view.mean_message_bytes();
        let is_costly = self.state_bytes > SMALL_STATE_BYTES
            && self.bytes_since_capture + freed() < self.state_bytes;
        if is_costly && machine.snapshot_needed_after() <= self.last_seal {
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
    /// or so that a snapshot lets go of older ones.
    pub(crate) fn seal_at(&self, machine: &impl Machine) -> Option<Millis> {
        let changed_at = self.changed_at?;
        if (self.has_store() && self.policy.is_last)
            || machine.snapshot_needed_after() > self.last_seal
        {
            return Some(0);
        }
        let frees_space =
            || machine.dead_messages() > self.dead_at_capture && self.view.has_sealed();
        let interval = (self.has_store() || frees_space()).then_some(self.config.upload_interval);
        let Retention { max_age, .. } = self.policy.retention;
        Some(changed_at.saturating_add(interval.into_iter().chain(max_age).min()?))
    }

    /// When the leader should next start a round of archiving.
    pub(crate) fn archive_at(&self) -> Option<Millis> {
        let next_round_at = self.next_round_at.filter(|_| self.round == Round::Idle)?;
        let is_saved = self.policy.saved.manifest.version >= self.view.manifest().shrunk_at();
        is_saved.then_some(next_round_at.max(self.retry_at))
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
        let edit = outcome.edit.filter(|_| term.is_some());
        self.round = edit.as_ref().map_or(Round::Idle, |edit| Round::Committing(edit.version()));
        if outcome.has_swept {
            self.swept_in_term = term.unwrap_or(0);
        }
        if let Some(error) = &outcome.failure {
            tracing::warn!(log = %self.view.id(), %error, "archiving failed and will be retried");
            self.swept_in_term = 0;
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

    pub(crate) fn last_seal(&self) -> u64 {
        self.last_seal
    }

    pub(crate) fn last_command(&self) -> u64 {
        self.last_command
    }

    /// Seals the open segment now, if the record at `index` is in it.
    pub(crate) fn seal_now_through(&mut self, index: u64) {
        if index > self.last_seal {
            self.changed_at = self.changed_at.map(|_| 0);
        }
    }

    /// Whether nothing up to `index` is left to upload.
    pub(crate) fn is_stored(&self, index: u64) -> bool {
        let is_sealed = self.changed_at.is_none() || index <= self.last_seal;
        let unstored = self.view.first_unstored();
        !self.has_store()
            || index <= self.reported_stored
            || (is_sealed && unstored.is_none_or(|span| span.first_index > index))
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
        let capture = uploaded.next_back();
        self.superseded.extend(uploaded);
        let saved = &self.policy.saved;
        let frees_space = saved.manifest.version < manifest.shrunk_at()
            || saved.manifest.end_index() < manifest.end_index().min(saved.end.index);
        (capture.is_some() || frees_space).then(|| SaveSnapshot {
            sync_through: applied,
            capture,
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
