//! Carries out one replica's disk jobs.

use std::sync::Arc;

use fairtail_log::{RaftConfig, Record, envelope};
use fairtail_machine::EncodedState;
use fairtail_raft::{
    Completion, DiskError, InstallSnapshot, Job, JobResult, LoadedSnapshot, SaveSnapshot,
};
use fairtail_storage::journal::Entry;
use fairtail_storage::{Error, Log, LogDir};
use fairtail_tier::{Checkpoint, LocalMetadata, LogView, Manifest, Snapshot, Tier};

use crate::error::disk_error;
use crate::writer::ReplicaWriter;

/// The open files of a replica. Dropping it may close descriptors, and so may block.
pub struct ReplicaFiles(Arc<OpenFiles>);

struct OpenFiles {
    writer: Arc<ReplicaWriter>,
    view: Arc<LogView>,
    tier: Arc<Tier>,
}

/// A job that has been submitted, and can run on any thread.
pub struct DiskTask {
    files: Arc<OpenFiles>,
    job: Job,
}

impl ReplicaFiles {
    pub(crate) fn new(writer: Arc<ReplicaWriter>, view: Arc<LogView>, tier: Arc<Tier>) -> Self {
        Self(Arc::new(OpenFiles { writer, view, tier }))
    }

    /// Call this in the order in which the driver put the jobs out. It never blocks. The tasks
    /// may then run in any order, and at the same time.
    pub fn submit(&self, mut job: Job) -> DiskTask {
        if let Job::Append(append) = &mut job {
            self.0.writer.enqueue(append.id, std::mem::take(&mut append.batch));
        }
        DiskTask { files: self.0.clone(), job }
    }
}

impl DiskTask {
    /// Writes an append's records with no fsync. Returns an entry if the journal can make the
    /// append durable. Otherwise [`Self::run`] must follow, which also reports a failure of this write.
    pub fn write(&self) -> Option<Entry> {
        let Job::Append(append) = &self.job else { return None };
        self.files.writer.write_queued(append).ok()?
    }

    /// For a task whose entry the journal has committed. It never blocks.
    pub fn finish_journaled(self) -> JobResult {
        let Job::Append(append) = self.job else { unreachable!("only an append has an entry") };
        Ok(Completion::Appended { id: append.id })
    }

    /// This blocks. The result goes back to the driver.
    pub fn run(self) -> JobResult {
        let files = &*self.files;
        match self.job {
            Job::Append(append) => {
                files.writer.write_queued(&append)?;
                if append.sync {
                    files.writer.sync_all()?;
                }
                if let Some(vote) = append.vote {
                    files.writer.note_vote(vote);
                    files.writer.save_vote().map_err(disk_error)?;
                }
                Ok(Completion::Appended { id: append.id })
            }
            Job::FetchRecords { first, bytes, term } => {
                let records = files.fetch_records(first, bytes);
                Ok(Completion::RecordsFetched { first, term, records })
            }
            Job::FetchSnapshot(members) => files.fetch_snapshot(members),
            Job::SaveSnapshot(save) => files.save_snapshot(*save),
            Job::InstallSnapshot(install) => files.install_snapshot(*install),
            Job::Sync { through } => {
                files.writer.sync_through(through).map(|()| Completion::Synced { through })
            }
            Job::FreeSegments(saved) => {
                files.tier.truncate_local(&files.view, &saved);
                Ok(Completion::SegmentsFreed)
            }
            Job::CloseFiles => files.writer.close_files().map(|()| Completion::FilesClosed),
        }
    }
}

impl OpenFiles {
    fn dir(&self) -> &LogDir {
        self.view.dir()
    }

    /// Finds none if a snapshot has covered them since they were asked for.
    fn fetch_records(&self, first: u64, bytes: u64) -> Result<Vec<Record>, DiskError> {
        let read = self.writer.with_log(|log| Ok(log.locate(first, bytes)))?;
        read.map_or(Ok(Vec::new()), |read| read.run().map_err(disk_error))
    }

    fn fetch_snapshot(&self, members: Box<RaftConfig>) -> JobResult {
        let loaded = Snapshot::load(self.dir()).map_err(disk_error)?;
        let end = loaded.checkpoint.end;
        let snapshot = envelope::wrap(&Snapshot { members: RaftConfig::clone(&members), ..loaded });
        Ok(Completion::SnapshotFetched { snapshot, end, members })
    }

    fn save_snapshot(&self, save: SaveSnapshot) -> JobResult {
        let SaveSnapshot { sync_through, capture, consumed, manifest, members, local_metadata } =
            save;
        let checkpoint = match capture {
            Some((end, capture)) => {
                let EncodedState { bytes, mut needed } = capture.encode();
                if let Some((needed, consumed)) = needed.as_mut().zip(consumed.as_ref()) {
                    needed.remove_range(consumed.offsets.clone());
                }
                let needed_as_of = consumed.map_or(0, |consumed| consumed.as_of);
                Checkpoint { needed_as_of, ..Checkpoint::new(end, bytes, needed) }
            }
            None => Snapshot::load(self.dir()).map_err(disk_error)?.checkpoint,
        };
        let state_bytes = checkpoint.state.len() as u64;
        let manifest = Manifest::clone(&manifest);
        let snapshot = Snapshot { checkpoint, manifest, members, local_metadata };
        self.writer.sync_through(sync_through)?;
        snapshot.save(self.dir()).map_err(disk_error)?;
        let saved = Box::new(snapshot.summary(self.dir()).map_err(disk_error)?);
        self.writer.with_log(|log| {
            log.purge(saved.end);
            Ok(Completion::SnapshotSaved { synced: sync_through, saved, state_bytes })
        })
    }

    fn install_snapshot(&self, install: InstallSnapshot) -> JobResult {
        let dir = self.dir();
        let damaged = |damage| disk_error(Error::damaged(dir.path(), 0, damage));
        let sent: Snapshot = envelope::open(install.snapshot).map_err(damaged)?;
        let end = sent.checkpoint.end;
        let local_metadata = LocalMetadata { stale_through: end.index, ..install.local_metadata };
        let snapshot = Snapshot { local_metadata, ..sent };
        // A snapshot that cannot be used must not replace a log that can.
        let state = (install.decode)(snapshot.checkpoint.state.clone()).map_err(damaged)?;
        let loaded = summarize(&snapshot, dir).map_err(disk_error)?;

        // The records after the snapshot conflict with it, and must not outlive it.
        self.writer.with_truncated_log(end.index, |log| {
            self.writer.note_vote(install.vote);
            self.writer.save_vote()?;
            snapshot.save(dir)?;
            self.tier.forget(&self.view);
            self.view.reset(end, snapshot.manifest.clone());
            *log = Log::empty(dir.clone(), end);
            snapshot.remove_stale_segments(dir)?;
            Ok(Completion::SnapshotInstalled { state, snapshot: Box::new(loaded) })
        })
    }
}

pub(crate) fn summarize(snapshot: &Snapshot, dir: &LogDir) -> Result<LoadedSnapshot, Error> {
    Ok(LoadedSnapshot {
        saved: snapshot.summary(dir)?,
        members: snapshot.members.clone(),
        state_bytes: snapshot.checkpoint.state.len() as u64,
    })
}
