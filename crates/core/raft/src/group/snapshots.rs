//! Starts the work that [`Maintenance`](crate::maintenance::Maintenance) finds due, and installs
//! snapshots from the leader.

use fairtail_log::Kind;
use fairtail_machine::Machine;
use fairtail_tier::ArchiveOutcome;
use prost::Message as _;

use super::{Group, is_due};
use crate::applied::Applied;
use crate::context::Context;
use crate::job::{AnyState, InstallSnapshot, Job, LoadedSnapshot};

impl<M: Machine> Group<M> {
    pub(super) fn start_maintenance(&mut self, context: &mut Context) {
        let Applied { maintenance, end, members, view, .. } = &mut self.applied;
        let storage = self.raft.storage_mut();
        if let Some(leader_state) = &self.leader_state
            && is_due(maintenance.archive_at(), context.now)
            && let Some(round) =
                maintenance.start_round(leader_state.term, storage.synced(), context.now)
        {
            context.start_archiving(round);
        }
        storage.can_send_snapshot = maintenance.can_send_snapshot();
        let is_snapshot_wanted = storage.catch_up.is_snapshot_wanted();
        if let Some(job) = maintenance.start_job(members, end.index, is_snapshot_wanted) {
            context.start_job(view.id(), job);
        }
        if let Some(captures) = maintenance.take_superseded() {
            context.drop_later(captures);
        }
    }

    pub(super) fn finish_archiving(
        &mut self,
        term: u64,
        outcome: ArchiveOutcome,
        context: &Context,
    ) {
        let still_leads = self.leader_state.as_ref().is_some_and(|state| state.term == term);
        let term = still_leads.then_some(term);
        if let Some(edit) = self.applied.maintenance.finish_round(outcome, term, context.now) {
            self.as_leader(context, |_, leader| {
                leader.append(Kind::Manifest, &edit.encode_to_vec());
            });
        }
    }

    /// Whether a snapshot from the leader is not yet on disk. Nothing is written or applied then.
    pub(super) fn is_waiting_for_snapshot(&self) -> bool {
        let base = self.raft.storage().base().index;
        self.raft.pending_snapshot().is_some_and(|sent| sent.get_metadata().index != base)
    }

    /// Starts to install that snapshot, once no other job is changing the files.
    pub(super) fn install_snapshot(&mut self, context: &mut Context) {
        if self.is_installing_snapshot
            || self.writes.has_jobs()
            || self.applied.maintenance.is_job_running()
        {
            return;
        }
        let Some(sent) = self.raft.pending_snapshot() else { return };
        let install = InstallSnapshot {
            snapshot: sent.data.clone(),
            vote: self.next_vote(0),
            local_metadata: self.applied.maintenance.local_metadata(),
            decode: |bytes| Ok(Box::new(M::decode(bytes)?)),
        };
        self.writes.discard_batch();
        self.is_installing_snapshot = true;
        context.start_job(self.id(), Job::InstallSnapshot(Box::new(install)));
    }

    pub(super) fn finish_install(
        &mut self,
        state: AnyState,
        snapshot: LoadedSnapshot,
        context: &mut Context,
    ) {
        let LoadedSnapshot { saved, members, state_bytes } = snapshot;
        let end = saved.end;
        let applied = &mut self.applied;
        let state = state.downcast().expect("this kind of machine decoded the state");
        context.drop_later(applied.machine.restore(*state));
        context.drop_later(applied.maintenance.reset(saved, state_bytes, &applied.machine));
        applied.machine.members_changed(&members);
        applied.members = members.clone();
        applied.end = end;
        self.applicable = end.index;
        self.raft.storage_mut().reset(end, members);
        self.raft.note_snapshot_applied(end.index);
        tracing::debug!(log = %self.id(), index = end.index, "installed a snapshot");
        self.is_installing_snapshot = false;
    }
}
