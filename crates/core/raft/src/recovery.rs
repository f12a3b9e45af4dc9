//! Creates a log, and rebuilds its group from disk: the snapshot, then the records after it.
//!
//! Both block, and run before a driver takes the group, so a long replay delays no other log.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use fairtail_log::{Damage, Kind, LogId, Millis, Position, Record};
use fairtail_log::{generation_of, generation_start};
use fairtail_storage::{Error, Log, LogDir, Span};
use fairtail_tier::{Edit, LocalMetadata, LogView, Members, Snapshot};
use prost::Message;
use raft::eraftpb::HardState;

use crate::maintenance::Maintenance;
use crate::message::check_members;
use crate::storage::Storage;
use crate::vote::Vote;
use crate::{Group, Host, Machine, ReplicaId};

impl Host {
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
        state: Bytes,
    ) -> Result<(), Error> {
        let (dir, local_metadata) = (self.dir(log), self.local_metadata(replica));
        match Snapshot::load(&dir) {
            Ok(found) if found.local_metadata.replica == replica => return Ok(()),
            Err(error) if error.is_not_found() && dir.segments().is_err() => {}
            Err(error @ Error::Io { .. }) if !error.is_not_found() => return Err(error),
            // The log has let an earlier replica on this node go.
            _ => dir.remove()?,
        }
        dir.create()?;
        // So that a missing vote is known to be lost. A sole voter can do without.
        if founders != [replica] {
            Vote::default().save(&dir)?;
        }
        if founders.contains(&replica) {
            Snapshot::first(state, founders.to_vec(), local_metadata).save(&dir)
        } else {
            Snapshot { local_metadata, ..Snapshot::default() }.save(&dir)
        }
    }

    /// Rebuilds a log from the store, for a cluster of this node alone that has claimed
    /// `generation`. `first_state` serves if the store has no snapshot of it.
    pub async fn restore_log(
        &self,
        log: LogId,
        first_state: Bytes,
        generation: u32,
    ) -> Result<(), fairtail_tier::Error> {
        let (dir, store) = (self.dir(log), self.tier.store().expect("a restore has a store"));
        let first = Snapshot::first(first_state, vec![self.node], self.local_metadata(self.node));
        store.restore_log(dir.clone(), first, generation).await?;
        Ok(Vote { term: generation_start(generation), ..Vote::default() }.save(&dir)?)
    }

    /// Repairs a replica that cannot be opened, from the store or from its own older segments.
    /// `origin` is the log's first state and its founders. Returns whether any file has changed.
    pub async fn repair_log(
        &self,
        log: LogId,
        replica: ReplicaId,
        origin: Option<(Bytes, Vec<ReplicaId>)>,
        generation: u32,
    ) -> Result<bool, fairtail_tier::Error> {
        let local_metadata = LocalMetadata { replica, ..LocalMetadata::default() };
        // A restore has given an older log other members than its records name.
        let origin = origin.filter(|_| generation_of(log.0) == generation);
        let first =
            origin.map(|(state, founders)| Snapshot::first(state, founders, local_metadata));
        self.tier.repair_files(self.dir(log), first, local_metadata, generation).await
    }
}

/// All that follows from a log's committed records.
pub(crate) struct Applied<M> {
    pub machine: M,
    pub view: Arc<LogView>,
    pub maintenance: Maintenance,
    pub members: Members,
    pub end: Position,
}

impl<M: Machine> Applied<M> {
    pub(crate) fn apply(&mut self, record: &Record, now: Millis) -> Result<(), Damage> {
        // Readers see a record before its writer is answered.
        self.view.commit(record);
        match record.kind {
            Kind::Command => self.machine.apply(record, now)?,
            Kind::Manifest => self.view.edit(&Edit::decode(record.command.clone())?),
            Kind::Members => {
                let members = Members::decode(&record.command[..])?;
                check_members(&members)?;
                // A snapshot can have later members than the records that follow it.
                if members.version > self.members.version {
                    self.members = members;
                }
            }
            Kind::Empty | Kind::Seal => {}
        }
        self.maintenance.applied(record, &mut self.machine, now);
        self.end = record.end();
        Ok(())
    }
}

impl<M: Machine> Group<M> {
    pub fn open(host: Arc<Host>, log: LogId, mut machine: M, now: Millis) -> Result<Self, Error> {
        let dir = host.dir(log);
        let snapshot = Snapshot::load(&dir)?;
        let (vote, lost_vote) = match Vote::load(&dir) {
            Err(error) if error.is_damage() => (Vote::default(), Some(error)),
            vote => (vote?, None),
        };
        // A killed process may have renamed either into place, and not synced that.
        dir.sync()?;
        let base = snapshot.checkpoint.end;
        let is_blank = base.index == 0;
        if !is_blank {
            let loaded = machine.load(snapshot.checkpoint.state.clone());
            loaded.map_err(|damage| Error::damaged(dir.path(), 0, damage))?;
        }
        snapshot.remove_stale_segments(&dir)?;
        let sealed = sealed_segments(&dir, base)?;
        let view = host.tier.view(dir.clone(), base, snapshot.manifest.clone(), sealed);
        let (saved, state_bytes) =
            (snapshot.summary(&dir)?, snapshot.checkpoint.state.len() as u64);
        let maintenance =
            Maintenance::new(host.clone(), view.clone(), saved, state_bytes, &machine);
        let mut applied =
            Applied { machine, view, maintenance, members: snapshot.members, end: base };

        let LocalMetadata { replica, power_cuts, .. } = snapshot.local_metadata;
        let mut unapplied = VecDeque::new();
        let log = Log::recover(dir, base, vote.durable, |record, committed| {
            let is_majority = applied.members.voters == [replica];
            let committed = if is_majority { record.index } else { committed.max(vote.durable) };
            unapplied.push_back(record);
            while let Some(record) = unapplied.pop_front_if(|record| record.index <= committed) {
                applied.apply(&record, now)?;
                drop(applied.maintenance.take_superseded());
            }
            Ok(())
        })?;
        applied.view.rest();
        applied.machine.members_changed(&applied.members);

        // Terms are in objects' names, and must be of the generation that made or restored the log.
        let generation = generation_of(log.dir().id().0.max(applied.members.version));
        // Records can reach the disk before their term does. No vote in that term was sent.
        let term = vote.term.max(log.end().term).max(generation_start(generation));
        if let Some(error) = lost_vote {
            // Only a log's sole voter has promised nothing to anyone.
            if applied.members.voters != [replica] {
                return Err(error);
            }
            if !error.is_not_found() {
                Vote { term, ..vote }.save(log.dir())?;
                tracing::warn!(%error, "repaired a damaged vote");
            }
        }
        let voted_for = if term == vote.term { vote.voted_for } else { 0 };
        let initial =
            HardState { term, vote: voted_for, commit: applied.end.index, ..HardState::default() };
        let (members, is_snapshot_whole) =
            (applied.members.clone(), applied.maintenance.is_snapshot_whole());
        let storage = Storage {
            log,
            unapplied,
            members,
            is_snapshot_whole,
            initial,
            fault: RefCell::default(),
        };
        let vote = Vote { term, voted_for, power_cuts: vote.power_cuts.max(power_cuts), ..vote };
        Ok(Self::new(host, replica, storage, applied, vote))
    }
}

/// The segments that the snapshot covers. A damaged index is made again from the records. If
/// they are damaged too the segment is left out: reads of it go to the store, or fail and say so.
fn sealed_segments(dir: &LogDir, base: Position) -> Result<Vec<Span>, Error> {
    let mut spans = Vec::new();
    for segment in dir.segments()?.into_iter().filter(|&segment| segment <= base.index) {
        let span = match dir.read_sparse_index(segment) {
            Err(error) if error.is_damage() => {
                dir.salvage(segment, u64::MAX).and_then(|own| dir.mend(&own).map(|()| own.span()))
            }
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
