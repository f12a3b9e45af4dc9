//! Creates, restores, repairs and opens the replicas of a node.
//!
//! All of this runs before a driver takes the replica, so a long replay delays no other log.

use std::path::PathBuf;
use std::sync::Arc;

use fairtail_log::{LogId, Millis, Position, generation_of, generation_start};
use fairtail_machine::{Machine, NodeId};
use fairtail_raft::{DiskError, Durability, Group, GroupConfig, Replay, ReplicaId, Vote};
use fairtail_storage::{Disk, Error, Log, LogDir, Span};
use fairtail_tier::FirstState;
use fairtail_tier::{LocalMetadata, Snapshot, StagedTails, Tier};

use crate::files::{ReplicaFiles, summarize};
use crate::journal::Journal;
use crate::vote;
use crate::writer::ReplicaWriter;

/// What the replicas of one node have in common.
#[derive(Clone)]
pub struct Host {
    pub node: NodeId,
    pub disk: Arc<dyn Disk>,
    /// Holds a directory for each log.
    pub logs_dir: PathBuf,
    pub journal: Arc<Journal>,
    pub tier: Arc<Tier>,
    pub durability: Durability,
    /// The longest that a client's change waits to be uploaded.
    pub upload_interval: Millis,
    /// Whether the node uploads small tails in shared objects, and says when to seal them.
    pub shares_uploads: bool,
    /// How often this node has gone down while it held writes that were not synced.
    pub power_cuts: u64,
}

impl Host {
    pub fn dir(&self, log: LogId) -> LogDir {
        LogDir::new(self.disk.clone(), &self.logs_dir, log)
    }

    fn group_config(&self) -> GroupConfig {
        GroupConfig {
            node: self.node,
            tier: self.tier.clone(),
            durability: self.durability,
            upload_interval: self.upload_interval,
            shares_uploads: self.shares_uploads,
            power_cuts: self.power_cuts,
        }
    }

    fn local_metadata(&self, replica: ReplicaId) -> LocalMetadata {
        LocalMetadata { replica, stale_through: 0, power_cuts: self.power_cuts }
    }

    /// Creates a replica's files, unless they exist. One of the log's `founders` starts from
    /// `state`. Any other starts blank, and is sent a snapshot.
    pub fn create_replica(
        &self,
        log: LogId,
        replica: ReplicaId,
        founders: &[ReplicaId],
        state: impl Into<FirstState>,
    ) -> Result<(), Error> {
        let (dir, local_metadata) = (self.dir(log), self.local_metadata(replica));
        match Snapshot::load(&dir) {
            Ok(found) if found.local_metadata.replica == replica => return Ok(()),
            Err(error) if error.is_not_found() && dir.segments().is_err() => {}
            Err(error @ Error::Io { .. }) if !error.is_not_found() => return Err(error),
            // These files are of an earlier replica on this node, which the log has removed.
            _ => self.remove_replica(log)?,
        }
        dir.create()?;
        // The file always exists, so a missing one is known to be lost. A sole voter needs none.
        if founders != [replica] {
            vote::save(&dir, Vote::default())?;
        }
        if founders.contains(&replica) {
            Snapshot::first(state, founders.to_vec(), local_metadata).save(&dir)
        } else {
            Snapshot { local_metadata, ..Snapshot::default() }.save(&dir)
        }
    }

    /// Removes the files of a replica that is not running, if there are any.
    pub fn remove_replica(&self, log: LogId) -> Result<(), Error> {
        self.journal.remove(&self.dir(log))
    }

    /// Syncs a log's own files, so that the journal can drop its entries. This blocks.
    pub fn checkpoint(&self, log: LogId) -> Result<(), DiskError> {
        self.journal.checkpoint(&self.dir(log))
    }

    /// Rebuilds a log from the store, for a cluster of this node alone that has claimed
    /// `generation`. `first_state` serves if the store has no snapshot of it.
    pub async fn restore_log(
        &self,
        log: LogId,
        first_state: impl Into<FirstState>,
        generation: u32,
        tails: &StagedTails,
    ) -> Result<(), fairtail_tier::Error> {
        let (dir, store) = (self.dir(log), self.tier.store().expect("a restore has a store"));
        let first = Snapshot::first(first_state, vec![self.node], self.local_metadata(self.node));
        store.restore_log(dir.clone(), first, generation, tails).await?;
        Ok(vote::save(&dir, Vote { term: generation_start(generation), ..Vote::default() })?)
    }

    /// Repairs a replica that cannot be opened, from the store or from its own older segments.
    /// `origin` is the log's first state and its founders. Returns whether any file has changed.
    pub async fn repair_log(
        &self,
        log: LogId,
        replica: ReplicaId,
        origin: Option<(FirstState, Vec<ReplicaId>)>,
        generation: u32,
    ) -> Result<bool, fairtail_tier::Error> {
        let local_metadata = LocalMetadata { replica, ..LocalMetadata::default() };
        // A restore has given an older log other members than its records name.
        let origin = origin.filter(|_| generation_of(log.0) == generation);
        let first =
            origin.map(|(state, founders)| Snapshot::first(state, founders, local_metadata));
        self.tier.repair_files(self.dir(log), first, local_metadata, generation).await
    }

    /// Recovers a replica from its snapshot and the records after it. This blocks.
    pub fn open<M: Machine>(
        &self,
        log: LogId,
        mut machine: M,
        now: Millis,
    ) -> Result<(Group<M>, ReplicaFiles), Error> {
        let dir = self.dir(log);
        let _no_checkpoint = self.journal.lock(log);
        // A killed process may have renamed a file into place without syncing the directory.
        dir.sync()?;
        self.journal.recover(&dir)?;
        let snapshot = Snapshot::load(&dir)?;
        let (saved_vote, lost_vote) = match vote::load(&dir) {
            Err(error) if error.is_damage() => (Vote::default(), Some(error)),
            loaded => (loaded?, None),
        };
        let base = snapshot.checkpoint.end;
        let is_blank = base.index == 0;
        if !is_blank {
            let loaded = machine.load(snapshot.checkpoint.state.clone());
            loaded.map_err(|damage| Error::damaged(dir.path(), 0, damage))?;
        }
        snapshot.remove_stale_segments(&dir)?;
        let sealed = sealed_segments(&dir, base)?;
        let view = self.tier.view(dir.clone(), base, snapshot.manifest.clone(), sealed);
        let summary = summarize(&snapshot, &dir)?;
        let mut replay =
            Replay::new(self.group_config(), machine, view.clone(), summary, saved_vote);
        let segments = Log::recover(dir.clone(), base, saved_vote.durable, |record, committed| {
            replay.push(record, committed, now)
        })?;

        let mut vote_in_file = lost_vote.is_none().then_some(saved_vote);
        if let Some(error) = lost_vote {
            // Only a log's sole voter has promised nothing to anyone.
            if !replay.is_sole_voter() {
                return Err(error);
            }
            if !error.is_not_found() {
                // The count went with the file, and the time is above any that the journal has.
                vote::save(&dir, *vote_in_file.insert(Vote { truncations: now, ..replay.vote() }))?;
                tracing::warn!(%error, "repaired a damaged vote");
            }
        }
        let (replica, journal) = (snapshot.local_metadata.replica, self.journal.files().clone());
        let writer = Arc::new(ReplicaWriter::new(segments, replica, vote_in_file, journal));
        self.journal.add_writer(log, &writer);
        Ok((replay.finish(), ReplicaFiles::new(writer, view, self.tier.clone())))
    }
}

/// The segments that the snapshot covers. A damaged index is made again from the records. If
/// they are damaged too the segment is left out: reads of it go to the store, or fail and say so.
fn sealed_segments(dir: &LogDir, base: Position) -> Result<Vec<Span>, Error> {
    let mut spans = Vec::new();
    for segment in dir.segments()?.into_iter().filter(|&segment| segment <= base.index) {
        let span = match dir.read_sparse_index(segment) {
            Err(error) if error.is_damage() => dir
                .salvage(segment, u64::MAX)
                .and_then(|own| dir.repair_segment(&own).map(|()| own.span())),
            sparse_index => sparse_index.map(|sparse_index| sparse_index.span),
        };
        match span {
            Ok(span) => spans.push(span),
            Err(error @ Error::Damaged { .. }) => tracing::error!(%error, "leaving out a segment"),
            Err(error) => return Err(error),
        }
    }
    Ok(spans)
}
