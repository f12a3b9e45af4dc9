//! Brings followers up to date with what the leader no longer has among its unapplied records:
//! from its cache of recent ones, from a read of the disk, or with the snapshot.

use bytes::Bytes;
use fairtail_log::{Position, RaftConfig, Record};
use fairtail_machine::Machine;

use super::Group;
use crate::context::Context;
use crate::job::{DiskError, Job};
use crate::message::raft_snapshot;

impl<M: Machine> Group<M> {
    /// Frees the cached records that no follower needs, and starts a read of those that one does.
    pub(super) fn manage_catch_up(&mut self, context: &mut Context) {
        if !self.raft.is_leader() {
            return self.raft.storage_mut().catch_up.clear();
        }
        if self.raft.storage().catch_up.bytes() > 0 {
            self.trim_catch_up(context);
        }
        while let Some(first) = self.raft.storage_mut().catch_up.next_missed_index() {
            if self.raft.followers().any(|follower| follower.next == first) {
                self.raft.storage_mut().catch_up.begin_fetch();
                let bytes = context.limits.fetch_bytes;
                let job = Job::FetchRecords { first, bytes, term: self.raft.term() };
                context.start_job(self.id(), job);
            }
        }
    }

    fn trim_catch_up(&mut self, context: &Context) {
        let reachable =
            || self.raft.followers().filter(|peer| self.is_reachable(peer.id, &context.peers));
        let all_have = reachable().map(|follower| follower.matched).min().unwrap_or(u64::MAX);
        let catch_up = &self.raft.storage().catch_up;
        let is_fetched_unneeded = catch_up.has_fetched()
            && reachable().all(|follower| catch_up.fetched_from(follower.next).is_none());
        let is_over_budget = context.memory.cached > context.limits.cached_bytes;
        let max_bytes = if is_over_budget { 0 } else { context.limits.cached_bytes_per_log };

        let catch_up = &mut self.raft.storage_mut().catch_up;
        catch_up.trim_recent(all_have, max_bytes);
        if is_fetched_unneeded || is_over_budget {
            catch_up.set_fetched(Vec::new());
        }
    }

    pub(super) fn send_fetched_records(
        &mut self,
        first: u64,
        term: u64,
        records: Result<Vec<Record>, DiskError>,
    ) -> Result<(), DiskError> {
        self.raft.storage_mut().catch_up.end_fetch();
        let is_purged = first <= self.raft.storage().base().index;
        if !self.raft.is_leader() || self.raft.term() != term || is_purged {
            return Ok(());
        }
        self.raft.storage_mut().catch_up.set_fetched(records?);
        for follower in self.other_members() {
            let catch_up = &self.raft.storage().catch_up;
            let progress = self.raft.follower(follower);
            if progress.is_some_and(|progress| catch_up.fetched_from(progress.next).is_some()) {
                self.raft.resume_replication(follower);
            }
        }
        Ok(())
    }

    pub(super) fn send_fetched_snapshot(
        &mut self,
        data: Bytes,
        end: Position,
        members: &RaftConfig,
    ) {
        // If the members changed during the read, Raft finds no snapshot and asks for another.
        let is_current = members.version == self.members().version;
        let catch_up = &mut self.raft.storage_mut().catch_up;
        catch_up.set_snapshot(is_current.then(|| raft_snapshot(end, members, data)));
        for follower in catch_up.take_waiting_for_snapshot() {
            self.raft.resume_replication(follower);
        }
        self.raft.storage_mut().catch_up.set_snapshot(None);
    }
}
