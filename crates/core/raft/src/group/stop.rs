//! One replica's part in a clean stop: its tail is uploaded, by whichever replica leads, and then
//! synced here.
//!
//! Sealing and uploading a tail takes a quorum. So a replica may leave a tail behind only if a
//! quorum goes on serving without it. Otherwise it stays until the store has every command in its
//! log, and the leader takes no new ones.

use fairtail_log::{Kind, Millis, Record};
use fairtail_machine::{Machine, ReplicaError};

use super::{Group, is_due};
use crate::context::Context;
use crate::message::Body;
use crate::peers::{Peers, Presence, ReplicaId, is_majority, node_of};
use crate::state::heartbeats::HEARTBEAT_INTERVAL;
use crate::state::stop::StopState;
use crate::state::writes::PendingWrite;

impl<M: Machine> Group<M> {
    /// Takes no more requests.
    pub(crate) fn begin_stop(&mut self, now: Millis) -> &mut StopState {
        self.stop.get_or_insert(StopState::new(self.applied.maintenance.last_command(), now))
    }

    pub(crate) fn begin_last_upload(&mut self, now: Millis) {
        self.begin_stop(now).ask_at = Some(now);
        self.applied.maintenance.begin_stop();
    }

    /// Such a replica votes, but does not stand, which leaves the election permits to the logs
    /// that are being uploaded.
    pub(super) fn is_queued_for_upload(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.ask_at.is_none())
    }

    pub(super) fn has_closed(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.has_closed)
    }

    /// Whether the voters on nodes that are not stopping make a quorum.
    pub(crate) fn has_staying_quorum(&self, peers: &Peers) -> bool {
        let is_leaving = |id| id == self.replica() && self.stop.is_some();
        let stays = |id| peers.is(node_of(id), Presence::Serving) && !is_leaving(id);
        is_majority(&self.members().voters, stays)
    }

    /// Whether a voter is stopping that the quorum cannot do without. A voter that has stopped, or
    /// is starting again, does not count: it needs this log's leader to come back.
    pub(super) fn loses_quorum_to_a_stop(&self, peers: &Peers) -> bool {
        let is_stopping = |&id: &ReplicaId| peers.is(node_of(id), Presence::Stopping);
        self.members().voters.iter().any(is_stopping) && !self.has_staying_quorum(peers)
    }

    /// Only its proposer acknowledges a command, so one that this replica proposed and has not seen
    /// committed was promised to no one. A leader takes such commands until it sees its quorum go.
    fn may_be_acknowledged(&self, record: &Record) -> bool {
        Some(record.term) != self.led_term || record.index <= self.raft.committed()
    }

    /// Whether the store lacks an applied command, or an unapplied one that `counts`.
    fn has_unstored(&self, counts: impl Fn(&Record) -> bool) -> bool {
        let stored = self.applied.maintenance.reported_stored();
        let mut unapplied = self.raft.storage().unapplied().iter().filter(|r| r.index > stored);
        // A lone node may have been given its store late. Its fragments then need the snapshot.
        let lacks_snapshot = self.is_sole_voter() && !self.view().manifest().is_stored();
        self.config.has_store()
            && (self.applied.maintenance.has_tail_to_upload()
                || lacks_snapshot
                || unapplied.any(|record| record.kind == Kind::Command && counts(record)))
    }

    pub(super) fn advance_stop(&mut self, context: &mut Context) {
        if self.stop.is_none() || self.has_closed() {
            return;
        }
        self.as_leader(context, |machine, leader| machine.flush(leader));
        let is_needed = !self.has_staying_quorum(&context.peers);
        let leader = self.raft.leader().filter(|_| !self.raft.is_leader());
        let maintenance = &self.applied.maintenance;
        let Some(stop) = &mut self.stop else { return };
        // While a quorum stays, commands that come after the stop began are not waited for.
        let last_index = *stop.last_index.get_or_insert(self.raft.last_index());
        if is_needed || maintenance.last_command() <= last_index {
            stop.upload_through = maintenance.last_command();
        }
        if is_due(stop.ask_at, context.now) {
            stop.ask_at = Some(context.now + HEARTBEAT_INTERVAL);
            let index = stop.upload_through;
            let is_awaited = is_needed || context.now < stop.optional_upload_deadline;
            if let Some(leader) = leader.filter(|_| is_awaited && !maintenance.is_stored(index)) {
                self.send(leader, Body::Upload { index }, context);
            }
        }
    }

    /// `has_jobs` says that this log's disk work or archiving is under way.
    pub(crate) fn is_ready_to_close(&mut self, has_jobs: bool, context: &Context) -> bool {
        let Some(stop) = &self.stop else { return true };
        let peers = &context.peers;
        let is_ready = if self.has_staying_quorum(peers) {
            let is_done = self.applied.maintenance.is_stored(stop.upload_through)
                && !self.has_leader_work(peers);
            stop.is_ready || is_done || stop.optional_upload_deadline <= context.now
        } else if self.has_unstored(|_| true) {
            !self.reaches_quorum(peers)
        } else {
            stop.is_ready || !(has_jobs || self.has_leader_work(peers))
        };
        self.begin_stop(context.now).is_ready = is_ready;
        is_ready
    }

    /// Followers must learn what has been uploaded, or they would report it as missing.
    fn has_leader_work(&self, peers: &Peers) -> bool {
        self.raft.is_leader() && (self.applied.maintenance.is_archiving() || !self.is_quiet(peers))
    }

    /// A number that grows with each step toward a stored tail.
    pub(crate) fn upload_progress(&self) -> u64 {
        self.applied.maintenance.last_seal() + self.view().manifest().end_index()
    }

    /// Leaves the log. Returns whether it leaves a command that no quorum stays to upload.
    pub(crate) fn close_for_stop(&mut self, context: &mut Context) -> bool {
        self.begin_stop(context.now).has_closed = true;
        self.close(&ReplicaError::Interrupted, context);
        if self.has_staying_quorum(&context.peers) {
            return false;
        }
        let index = self.view().manifest().end_index();
        if self.config.has_store() && self.applied.maintenance.is_stored(index) {
            for replica in self.other_members() {
                self.send(replica, Body::Stored { index }, context);
            }
        }
        self.has_unstored(|record| self.may_be_acknowledged(record))
    }

    /// The last work of a stop: syncs the log and notes where it ends. Returns true when done.
    pub(crate) fn sync_for_stop(&mut self, context: &mut Context) -> bool {
        if self.writes.has_jobs() || self.is_waiting_for_snapshot() {
            return false;
        }
        let storage = self.raft.storage();
        let is_end_noted = self.applied.end.index <= self.vote.durable.max(storage.base().index);
        if is_end_noted && storage.end().index <= storage.synced() {
            return true;
        }
        let sync =
            PendingWrite { syncs_records: true, saves_vote: true, ..PendingWrite::default() };
        self.writes.add(sync);
        self.start_write(context);
        false
    }
}
