//! Decides when a log is sealed, archived, snapshotted and tidied.
//!
//! The order is fixed: upload, commit the manifest's edit, save the snapshot, purge the Raft
//! log, evict. Nothing is removed, here or in the store, that the durable snapshot needs.

use std::sync::Arc;

use fairtail_log::{Flush, Kind, Millis, Record};
use fairtail_tier::{Archive, Edit, LogView, Manifest, Retention};

use crate::files::{Capture, Snapshot};
use crate::job::Work;
use crate::{Host, Machine, NodeId};

const FIRST_RETRY: Millis = 250;
const LONGEST_RETRY: Millis = 10_000;

/// The durable snapshot, without the machine's state.
#[derive(Clone)]
pub(crate) struct Saved {
    pub index: u64,
    pub needed_from: Option<u64>,
    pub manifest: Arc<Manifest>,
    pub voters: Vec<NodeId>,
    pub stale_through: u64,
}

impl Saved {
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        Self {
            index: snapshot.capture.end.index,
            needed_from: snapshot.capture.needed_from,
            manifest: Arc::new(snapshot.manifest.clone()),
            voters: snapshot.voters.clone(),
            stale_through: snapshot.stale_through,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Archiving {
    Idle,
    Running,
    /// The edit with this version is proposed.
    Committing(u64),
    Failed {
        retry_at: Millis,
    },
}

pub(crate) struct Upkeep {
    host: Arc<Host>,
    view: Arc<LogView>,
    saved: Saved,
    /// States that wait for their segments to be uploaded: the oldest, so that a slow store
    /// still lets snapshots happen, and the newest, so that they catch up.
    captures: Vec<Capture>,
    state_bytes: u64,
    bytes_since_capture: u64,
    /// When a client first changed the open segment.
    changed_at: Option<Millis>,
    is_chore_running: bool,
    needs_tidying: bool,
    archiving: Archiving,
    retry_after: Millis,
}

impl Upkeep {
    pub(crate) fn new(host: Arc<Host>, view: Arc<LogView>, snapshot: &Snapshot) -> Self {
        Self {
            host,
            view,
            saved: Saved::of(snapshot),
            captures: Vec::new(),
            state_bytes: snapshot.capture.state.len() as u64,
            bytes_since_capture: 0,
            changed_at: None,
            is_chore_running: false,
            needs_tidying: true,
            archiving: Archiving::Idle,
            retry_after: FIRST_RETRY,
        }
    }

    fn has_store(&self) -> bool {
        self.host.tier.store().is_some()
    }

    pub(crate) fn applied(&mut self, record: &Record, machine: &impl Machine, now: Millis) {
        self.bytes_since_capture += record.size();
        match record.kind {
            // Our own bookkeeping never starts the clock, so an idle log makes no requests.
            Kind::Command => self.changed_at = self.changed_at.or(Some(record.time.min(now))),
            Kind::Seal => {
                self.changed_at = None;
                self.capture(record, machine);
            }
            Kind::Manifest => {
                if self.archiving == Archiving::Committing(self.view.manifest().version) {
                    self.archiving = Archiving::Idle;
                }
            }
            Kind::Empty => {}
        }
    }

    /// A large state is captured less often, so that the cost follows the traffic, or the
    /// space that the snapshot frees.
    fn capture(&mut self, seal: &Record, machine: &impl Machine) {
        let needed_from = machine.retention().needed_from;
        let freed = needed_from.map_or(0, |offset| self.view.bytes_below(offset, self.state_bytes));
        if self.bytes_since_capture + freed < self.state_bytes.saturating_sub(64 * 1024) {
            return;
        }
        let state = machine.snapshot();
        (self.state_bytes, self.bytes_since_capture) = (state.len() as u64, 0);
        self.captures.truncate(1);
        self.captures.push(Capture { end: seal.end(), state, needed_from });
    }

    /// When to seal the open segment though it is not full: to upload it, or so that a snapshot
    /// lets go of older ones.
    pub(crate) fn seal_at(&self, machine: &impl Machine, is_stopping: bool) -> Option<Millis> {
        let changed_at = self.changed_at?;
        if self.has_store() {
            return Some(if is_stopping { 0 } else { changed_at + self.host.upload_interval });
        }
        let frees_space = self.view.bytes_below(machine.retention().needed_from?, 1) > 0;
        frees_space.then_some(changed_at + self.host.upload_interval)
    }

    fn retention(&self, machine: &impl Machine) -> Retention {
        Retention { needed_from: self.saved.needed_from, ..machine.retention() }
    }

    /// When the leader should next start a round of archiving.
    pub(crate) fn archive_at(&self, machine: &impl Machine) -> Option<Millis> {
        let not_before = match self.archiving {
            Archiving::Idle => 0,
            Archiving::Failed { retry_at } => retry_at,
            Archiving::Running | Archiving::Committing(_) => return None,
        };
        let manifest = self.view.manifest();
        if self.saved.manifest.version < manifest.shrunk_at {
            return None;
        }
        if self.has_store() && (self.view.has_unstored() || manifest.has_garbage()) {
            return Some(not_before);
        }
        Some(self.view.next_expiry(self.retention(machine), self.saved.index)?.max(not_before))
    }

    pub(crate) fn start_archive(
        &mut self,
        machine: &impl Machine,
        term: u64,
        now: Millis,
    ) -> Archive {
        self.archiving = Archiving::Running;
        let (view, retention) = (self.view.clone(), self.retention(machine));
        Archive { view, term, now, retention, snapshot_index: self.saved.index }
    }

    pub(crate) fn archive_proposed(&mut self, edit: &Edit) {
        self.archiving = Archiving::Committing(edit.version);
        self.retry_after = FIRST_RETRY;
    }

    pub(crate) fn archive_failed(&mut self, now: Millis) {
        self.archiving = Archiving::Failed { retry_at: now + self.retry_after };
        self.retry_after = (2 * self.retry_after).min(LONGEST_RETRY);
    }

    pub(crate) fn step_down(&mut self) {
        if self.archiving != Archiving::Running {
            self.archiving = Archiving::Idle;
        }
    }

    /// The next piece of disk work, if one is due. `flush` covers all that has been applied.
    pub(crate) fn start_chore(&mut self, flush: impl FnOnce() -> Option<Flush>) -> Option<Work> {
        if self.is_chore_running {
            return None;
        }
        let work = if std::mem::take(&mut self.needs_tidying) {
            let (tier, view) = (self.host.tier.clone(), self.view.clone());
            Work::Tidy { tier, view, saved: self.saved.clone() }
        } else {
            let manifest = self.view.manifest();
            let stored = if self.has_store() { manifest.end_index() } else { u64::MAX };
            let ready = self.captures.partition_point(|capture| capture.end.index <= stored);
            let capture = self.captures.drain(..ready).next_back();
            let before = &self.saved.manifest;
            let frees_space = before.version < manifest.shrunk_at
                || before.end_index() < manifest.end_index().min(self.saved.index);
            if capture.is_none() && !frees_space {
                return None;
            }
            Work::Save { flush: flush(), capture, manifest, saved: self.saved.clone() }
        };
        self.is_chore_running = true;
        Some(work)
    }

    pub(crate) fn chore_done(&mut self, saved: Option<Saved>) {
        self.is_chore_running = false;
        if let Some(saved) = saved {
            self.saved = saved;
            self.needs_tidying = true;
        }
    }

    pub(crate) fn is_chore_running(&self) -> bool {
        self.is_chore_running
    }

    pub(crate) fn is_archiving(&self) -> bool {
        matches!(self.archiving, Archiving::Running | Archiving::Committing(_))
    }

    pub(crate) fn installed(&mut self, snapshot: &Snapshot) {
        let archiving = self.archiving;
        *self = Self { archiving, ..Self::new(self.host.clone(), self.view.clone(), snapshot) };
    }
}
