//! Decides when a log is sealed, archived, snapshotted and tidied.
//!
//! The order is fixed: upload, commit the manifest's edit, save the snapshot, purge the Raft
//! log, evict. Nothing is removed, here or in the store, that the durable snapshot needs.

use std::sync::Arc;

use fairtail_log::{Kind, Millis, Position, Record};
use fairtail_storage::Flush;
use fairtail_tier::{
    Archive, Archived, Edit, LocalMetadata, LogView, Members, Retention, Rules, Saved,
};

use crate::job::Work;
use crate::{Capture, Host, Machine};

const FIRST_RETRY: Millis = 250;
const MAX_BACKOFF: Millis = 5000;
/// A state up to this size is captured at every seal.
const SMALL_STATE: u64 = 64 * 1024;
/// A log's first leader has this term, and no predecessor to clean up after.
const FIRST_TERM: u64 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Round {
    Idle,
    Running,
    /// It starts once the sealed segments are synced.
    AwaitingFlush,
    /// The edit with this version is proposed.
    Committing(u64),
}

pub(crate) struct Maintenance {
    host: Arc<Host>,
    view: Arc<LogView>,
    rules: Rules,
    /// When a round next has work. Working that out walks the manifest, so it is kept.
    planned: Option<Millis>,
    round: Round,
    retry_at: Millis,
    retry_after: Millis,
    /// The term in which the store was last found free of orphans.
    swept_in: u64,
    /// States that wait for their segments to be uploaded: the oldest, so that a slow store
    /// still lets snapshots happen, and the newest, so that they catch up.
    checkpoints: Vec<(Position, Capture)>,
    /// Captures that newer ones have replaced, to be dropped off the driver.
    superseded: Vec<(Position, Capture)>,
    state_bytes: u64,
    bytes_since_checkpoint: u64,
    dead_at_checkpoint: u64,
    /// When a client first changed the open segment.
    changed_at: Option<Millis>,
    /// The indexes of the last change by a client, and of the last seal.
    last_command: u64,
    last_seal: u64,
    is_job_running: bool,
    needs_tidying: bool,
}

impl Maintenance {
    /// `machine` has been restored from the snapshot, whose state took `state_bytes`.
    pub(crate) fn new(
        host: Arc<Host>,
        view: Arc<LogView>,
        saved: Saved,
        state_bytes: u64,
        machine: &impl Machine,
    ) -> Self {
        // What the snapshot covers may not be in the store either, if that is a new one.
        let snapshot_end = saved.end.index;
        let rules = Rules {
            saved,
            retention: machine.retention(),
            segment_bytes: machine.segment_bytes(),
            upload_interval: host.upload_interval,
            is_last: false,
        };
        Self {
            planned: host.tier.next_round(&view, &rules),
            host,
            view,
            rules,
            round: Round::Idle,
            retry_at: 0,
            retry_after: FIRST_RETRY,
            swept_in: FIRST_TERM,
            checkpoints: Vec::new(),
            superseded: Vec::new(),
            state_bytes,
            bytes_since_checkpoint: 0,
            dead_at_checkpoint: machine.dead_messages(),
            changed_at: None,
            last_command: snapshot_end,
            last_seal: snapshot_end,
            is_job_running: false,
            needs_tidying: true,
        }
    }

    fn has_store(&self) -> bool {
        self.host.tier.store().is_some()
    }

    fn plan(&mut self) {
        self.planned = self.host.tier.next_round(&self.view, &self.rules);
    }

    pub(crate) fn applied(&mut self, record: &Record, machine: &mut impl Machine, now: Millis) {
        self.bytes_since_checkpoint += record.size();
        match record.kind {
            // Our own bookkeeping never starts the clock, so an idle log makes no requests.
            Kind::Command => {
                self.changed_at = self.changed_at.or(Some(record.time.min(now)));
                self.last_command = record.index;
            }
            Kind::Seal => {
                self.checkpoint(record, machine);
                (self.changed_at, self.last_seal) = (None, record.index);
            }
            Kind::Manifest if self.round == Round::Committing(self.view.manifest().version) => {
                self.round = Round::Idle;
            }
            Kind::Manifest | Kind::Members | Kind::Empty => {}
        }
        let before = std::mem::replace(&mut self.rules.retention, machine.retention());
        if record.kind != Kind::Command || before != self.rules.retention {
            self.plan();
        }
    }

    /// A large state is captured less often, so that the cost follows the traffic, or the
    /// space that the snapshot frees.
    fn checkpoint(&mut self, seal: &Record, machine: &mut impl Machine) {
        let dead = machine.dead_messages();
        let freed = || (dead - self.dead_at_checkpoint) * self.view.bytes_a_message();
        let is_costly = self.state_bytes > SMALL_STATE
            && self.bytes_since_checkpoint + freed() < self.state_bytes;
        if is_costly && machine.snapshot_needed_after() <= self.last_seal {
            return;
        }
        (self.bytes_since_checkpoint, self.dead_at_checkpoint) = (0, dead);
        if self.checkpoints.len() > 1 {
            self.superseded.extend(self.checkpoints.pop());
        }
        self.checkpoints.push((seal.end(), machine.capture()));
    }

    pub(crate) fn take_superseded(&mut self) -> Option<Box<dyn Send>> {
        (!self.superseded.is_empty()).then(|| Box::new(std::mem::take(&mut self.superseded)) as _)
    }

    /// When to seal the open segment though it is not full: to upload it, so that it can expire,
    /// or so that a snapshot lets go of older ones.
    pub(crate) fn seal_at(&self, machine: &impl Machine) -> Option<Millis> {
        let changed_at = self.changed_at?;
        if (self.has_store() && self.rules.is_last)
            || machine.snapshot_needed_after() > self.last_seal
        {
            return Some(0);
        }
        let frees_space =
            || machine.dead_messages() > self.dead_at_checkpoint && self.view.has_sealed();
        let interval = (self.has_store() || frees_space()).then_some(self.host.upload_interval);
        let Retention { max_age, .. } = self.rules.retention;
        Some(changed_at.saturating_add(interval.into_iter().chain(max_age).min()?))
    }

    /// When the leader should next start a round of archiving.
    pub(crate) fn archive_at(&self) -> Option<Millis> {
        let planned = self.planned.filter(|_| self.round == Round::Idle)?;
        let is_saved = self.rules.saved.manifest.version >= self.view.manifest().shrunk_at();
        is_saved.then_some(planned.max(self.retry_at))
    }

    pub(crate) fn start_round(&mut self, term: u64, synced: u64, now: Millis) -> Option<Archive> {
        if self.has_store()
            && self.view.first_unstored().is_some_and(|span| span.last_index > synced)
        {
            self.round = Round::AwaitingFlush;
            return None;
        }
        self.round = Round::Running;
        let (view, rules) = (self.view.clone(), self.rules.clone());
        Some(Archive { view, rules, term, now, synced, suspects_orphans: self.swept_in != term })
    }

    /// Returns the edit to propose. `term` is the round's, if this replica still leads in it.
    pub(crate) fn round_done(
        &mut self,
        outcome: Archived,
        term: Option<u64>,
        now: Millis,
    ) -> Option<Edit> {
        let edit = outcome.edit.filter(|_| term.is_some());
        self.round = edit.as_ref().map_or(Round::Idle, |edit| Round::Committing(edit.version()));
        if outcome.has_swept {
            self.swept_in = term.unwrap_or(0);
        }
        if let Some(error) = &outcome.failure {
            tracing::warn!(log = %self.view.id(), %error, "archiving failed and will be retried");
            self.swept_in = 0;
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
        (self.rules.is_last, self.retry_at, self.retry_after) = (true, 0, FIRST_RETRY);
        self.plan();
    }

    pub(crate) fn last_seal(&self) -> u64 {
        self.last_seal
    }

    pub(crate) fn last_command(&self) -> u64 {
        self.last_command
    }

    /// Seals the open segment now, if the record at `index` is in it.
    pub(crate) fn hurry(&mut self, index: u64) {
        if index > self.last_seal {
            self.changed_at = self.changed_at.map(|_| 0);
        }
    }

    /// Whether nothing up to `index` is left to upload.
    pub(crate) fn is_stored(&self, index: u64) -> bool {
        let is_sealed = self.changed_at.is_none() || index <= self.last_seal;
        let unstored = self.view.first_unstored();
        !self.has_store() || (is_sealed && unstored.is_none_or(|span| span.first_index > index))
    }

    pub(crate) fn has_tail_to_upload(&self) -> bool {
        !self.is_stored(self.last_command)
    }

    /// Whether another replica could start from the saved snapshot and the store.
    pub(crate) fn is_snapshot_whole(&self) -> bool {
        let Saved { manifest, end, .. } = &self.rules.saved;
        manifest.end_index() >= end.index
            || (manifest.end_index() >= self.view.manifest().end_index()
                && self.view.first_unstored().is_none_or(|span| span.first_index > end.index))
    }

    pub(crate) fn local_metadata(&self) -> LocalMetadata {
        self.rules.saved.local_metadata
    }

    /// The next piece of disk work, if one is due. `flush` covers all that has been applied.
    pub(crate) fn start_job(
        &mut self,
        members: &Members,
        flush: impl FnOnce() -> Option<Flush>,
    ) -> Option<Work> {
        if self.is_job_running {
            return None;
        }
        let saved = &self.rules.saved;
        let work = if self.round == Round::AwaitingFlush {
            Work::Flush(flush())
        } else if std::mem::take(&mut self.needs_tidying) {
            let (tier, view) = (self.host.tier.clone(), self.view.clone());
            Work::Tidy { tier, view, saved: saved.clone() }
        } else {
            let manifest = self.view.manifest();
            let stored = if self.has_store() { manifest.end_index() } else { u64::MAX };
            let ready = self.checkpoints.partition_point(|(end, _)| end.index <= stored);
            let mut ready = self.checkpoints.drain(..ready);
            let checkpoint = ready.next_back();
            self.superseded.extend(ready);
            let frees_space = saved.manifest.version < manifest.shrunk_at()
                || saved.manifest.end_index() < manifest.end_index().min(saved.end.index);
            if checkpoint.is_none() && !frees_space {
                return None;
            }
            Work::Save {
                flush: flush(),
                checkpoint,
                manifest,
                members: members.clone(),
                local_metadata: saved.local_metadata,
            }
        };
        self.is_job_running = true;
        Some(work)
    }

    pub(crate) fn job_done(&mut self, saved: Option<(Saved, u64)>) {
        self.is_job_running = false;
        if self.round == Round::AwaitingFlush {
            self.round = Round::Idle;
        }
        if let Some((saved, state_bytes)) = saved {
            self.state_bytes = state_bytes;
            self.rules.saved = saved;
            self.needs_tidying = true;
        }
        self.plan();
    }

    pub(crate) fn is_job_running(&self) -> bool {
        self.is_job_running
    }

    pub(crate) fn is_archiving(&self) -> bool {
        self.round != Round::Idle
    }

    pub(crate) fn installed(&mut self, saved: Saved, state_bytes: u64, machine: &impl Machine) {
        let fresh = Self::new(self.host.clone(), self.view.clone(), saved, state_bytes, machine);
        let rules = Rules { is_last: self.rules.is_last, ..fresh.rules };
        self.superseded.append(&mut self.checkpoints);
        let superseded = std::mem::take(&mut self.superseded);
        *self = Self { round: self.round, rules, superseded, ..fresh };
    }
}
