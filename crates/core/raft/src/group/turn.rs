//! A group's turn, and the events that its driver brings between turns.

use fairtail_log::Millis;
use fairtail_machine::{Machine, NodeId, ReplicaError};

use super::{Group, earliest, is_due};
use crate::context::Context;
use crate::job::{Completion, DiskError, Job};
use crate::output::Output;
use crate::peers::{PeerChanges, node_of};
use crate::state::stop::StopState;

impl<M: Machine> Group<M> {
    /// Does all that can be done now.
    pub(crate) fn advance(&mut self, context: &mut Context) -> Result<(), DiskError> {
        let mut apply_budget = context.limits.command_bytes_per_turn;
        self.applied.maintenance.set_disk_low(context.is_disk_low);
        loop {
            self.advance_stop(context);
            self.follow(context);
            self.seek_leader(context);
            self.begin_leading(context);
            self.drain_waiting_requests(context);
            self.as_leader(context, |machine, leader| machine.poll(leader));
            if self.transfer.is_under_way() {
                self.as_leader(context, |machine, leader| machine.flush(leader));
            }
            self.report_leader(self.raft.leader().map(node_of), context);
            self.share_tail(context);
            if is_due(self.seal_at(), context.now) {
                self.as_leader(context, |_, leader| leader.seal());
            }
            self.change_raft_config(context);
            self.transfer_leadership(context);
            self.send_heartbeats(context);
            self.update_election_permit(context.now);
            if self.is_waiting_for_snapshot() {
                self.install_snapshot(context);
                return Ok(());
            }
            let had_ready = self.raft.has_ready();
            if had_ready {
                self.handle_ready(context)?;
            }
            let has_applied = self.apply_committed(&mut apply_budget, context)?;
            let has_persisted = self.start_write(context);
            if !had_ready && !has_applied && !has_persisted {
                break;
            }
        }
        self.manage_catch_up(context);
        self.start_maintenance(context);
        if self.idle_at.take_if(|at| *at <= context.now).is_some() {
            self.free_idle_resources(context);
        }
        self.report_leader(self.raft.leader().map(node_of), context);
        Ok(())
    }

    /// When [`Self::advance`] is next needed, if no input comes first.
    pub(crate) fn deadline(&self) -> Option<Millis> {
        let unapplied = (self.applied.end.index < self.applicable).then_some(0);
        earliest([
            self.is_ready_leader().then(|| self.leader_deadline()).flatten(),
            self.held.deadline(),
            self.heartbeats.deadline(),
            self.follower.deadline(),
            self.election.deadline(),
            self.election_permit_expiry(),
            self.transfer.deadline(),
            self.stop.as_ref().and_then(StopState::deadline),
            earliest([unapplied, self.idle_at]).filter(|_| !self.is_waiting_for_snapshot()),
        ])
    }

    pub(crate) fn complete(
        &mut self,
        completion: Completion,
        context: &mut Context,
    ) -> Result<(), DiskError> {
        match completion {
            Completion::Appended { id } => self.finish_write(id, context),
            Completion::RecordsFetched { first, term, records } => {
                self.send_fetched_records(first, term, records)?;
            }
            Completion::SnapshotFetched { snapshot, end, members } => {
                self.applied.maintenance.finish_job();
                self.send_fetched_snapshot(snapshot, end, &members);
            }
            Completion::SnapshotSaved { synced, saved, state_bytes } => {
                self.raft.storage_mut().note_synced(synced);
                self.raft.storage_mut().purge(saved.end);
                let replaced = self.applied.maintenance.finish_save(*saved, state_bytes);
                context.drop_later(replaced);
            }
            Completion::SnapshotInstalled { state, snapshot } => {
                self.finish_install(state, *snapshot, context);
            }
            Completion::Synced { through } => {
                self.raft.storage_mut().note_synced(through);
                self.applied.maintenance.finish_job();
            }
            Completion::SegmentsFreed => self.applied.maintenance.finish_job(),
            Completion::FilesClosed => {}
            Completion::Archived { term, outcome } => {
                self.finish_archiving(term, *outcome, context)
            }
        }
        Ok(())
    }

    pub(crate) fn peers_changed(&mut self, changes: &PeerChanges<'_>, context: &Context) {
        let peers = &context.peers;
        self.is_quorum_leaving = self.is_quorum_leaving && self.loses_quorum_to_a_stop(peers);
        if self.raft.is_leader() {
            self.probe_reconnected(changes, context);
        } else if let Some(leader) = self.raft.leader()
            && (changes.was_lost(node_of(leader)) || !peers.is_live(node_of(leader)))
        {
            self.forget_leader(leader);
        }
    }

    /// Ends this replica's part in the log, and fails its requests with `cause`.
    pub(crate) fn close(&mut self, cause: &ReplicaError, context: &mut Context) {
        self.end_leading(cause);
        self.refuse_held(cause);
        if self.raft.is_leader() {
            self.resign(context);
        }
        self.report_leader(None, context);
    }

    fn report_leader(&mut self, leader: Option<NodeId>, context: &mut Context) {
        if std::mem::replace(&mut self.reported_leader, leader) != leader {
            context.outputs.push(Output::LeaderChanged(self.id(), leader));
        }
    }

    fn free_idle_resources(&mut self, context: &mut Context) {
        self.raft.free_buffers();
        self.raft.storage_mut().shrink();
        self.applied.view.clear_tail();
        self.applied.machine.free_buffers();
        context.start_job(self.id(), Job::CloseFiles);
    }
}
