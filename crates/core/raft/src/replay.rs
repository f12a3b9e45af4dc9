//! Rebuilds a group from what its files hold: the snapshot, and then the records after it.
//!
//! This runs before a driver takes the group, so a long replay delays no other log.

use std::sync::Arc;

use fairtail_log::{Damage, Millis, Record, generation_of, generation_start};
use fairtail_machine::Machine;
use fairtail_tier::LogView;
use raft::eraftpb::HardState;

use crate::applied::Applied;
use crate::config::GroupConfig;
use crate::group::Group;
use crate::job::LoadedSnapshot;
use crate::maintenance::Maintenance;
use crate::peers::ReplicaId;
use crate::proto::Vote;
use crate::raft_node::RaftNode;
use crate::storage::Storage;

pub struct Replay<M> {
    config: GroupConfig,
    replica: ReplicaId,
    vote: Vote,
    applied: Applied<M>,
    storage: Storage,
}

impl<M: Machine> Replay<M> {
    /// `machine` and `view` are as of the snapshot.
    pub fn new(
        config: GroupConfig,
        machine: M,
        view: Arc<LogView>,
        snapshot: LoadedSnapshot,
        vote: Vote,
    ) -> Self {
        let LoadedSnapshot { saved, members, state_bytes } = snapshot;
        let end = saved.end;
        let local = saved.local_metadata;
        let maintenance =
            Maintenance::new(config.clone(), view.clone(), saved, state_bytes, &machine);
        Self {
            config,
            replica: local.replica,
            vote: Vote { power_cuts: vote.power_cuts.max(local.power_cuts), ..vote },
            storage: Storage::new(end, members.clone()),
            applied: Applied { machine, view, maintenance, members, end },
        }
    }

    /// Takes the next record, with an index that was committed when the record was written.
    pub fn push(&mut self, record: Record, committed: u64, now: Millis) -> Result<(), Damage> {
        let committed =
            if self.is_sole_voter() { record.index } else { committed.max(self.vote.durable) };
        self.storage.push(record);
        while let Some(record) = self.storage.pop_committed(committed) {
            self.applied.apply(&record, now)?;
            drop(self.applied.maintenance.take_superseded());
        }
        Ok(())
    }

    pub fn is_sole_voter(&self) -> bool {
        self.applied.members.voters == [self.replica]
    }

    /// The saved vote, moved on to the latest term that the log shows.
    pub fn vote(&self) -> Vote {
        // Terms are in objects' names, and must be of the generation that made or restored the log.
        let generation = generation_of(self.applied.view.id().0.max(self.applied.members.version));
        // Records can reach the disk before their term does. No vote in that term was sent.
        let term = self.vote.term.max(self.storage.end().term).max(generation_start(generation));
        let voted_for = if term == self.vote.term { self.vote.voted_for } else { 0 };
        Vote { term, voted_for, ..self.vote }
    }

    /// Every record that was pushed must be durable by now.
    pub fn finish(self) -> Group<M> {
        let vote = self.vote();
        let Self { config, replica, mut applied, mut storage, .. } = self;
        applied.view.clear_tail();
        applied.machine.members_changed(&applied.members);
        storage.note_synced(storage.end().index);
        storage.members = applied.members.clone();
        storage.can_send_snapshot = applied.maintenance.can_send_snapshot();
        storage.initial = HardState {
            term: vote.term,
            vote: vote.voted_for,
            commit: applied.end.index,
            ..HardState::default()
        };
        Group::new(config, RaftNode::new(replica, storage), applied, vote)
    }
}
