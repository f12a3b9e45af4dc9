//! The requests that can take many turns, because their work grows with the queue.

use std::sync::Arc;

use fairtail_machine::{Failure, Leader, ReplicaError};

use super::state::{LongRequests, OnCommit, QueueMachine, RunningPurge};
use crate::api::Outcome;

impl QueueMachine {
    /// Gives each kind of request one turn's work.
    pub(super) fn advance_long_requests(&mut self, leader: &mut dyn Leader) {
        let now = leader.now();
        if let Some(purge) = self.long_requests.purges.pop_front() {
            self.draft_purge(purge, leader);
        }
        if let Some((id, preview)) = self.long_requests.previews.front_mut()
            && let Some(dropped) = self.queue.advance_preview(preview, now)
        {
            self.effects.reply(*id, Outcome::Count(dropped));
            self.long_requests.previews.pop_front();
        }
        if !self.long_requests.tenant_stats.is_empty()
            && let Some(stats) = self.queue.tenant_stats(now)
        {
            for id in std::mem::take(&mut self.long_requests.tenant_stats) {
                let stats = stats.clone();
                let copy = || Outcome::TenantStats(Box::new(Arc::unwrap_or_clone(stats)));
                self.effects.reply_deferred(id, copy);
            }
        }
    }

    /// Drafts the next slice of a tenant's purge.
    pub(super) fn draft_purge(&mut self, purge: RunningPurge, leader: &mut dyn Leader) {
        // A command has room for one.
        if self.draft.command.purge.is_some() {
            self.propose(leader);
        }
        self.draft.command.purge = Some(Box::new(self.queue.purge_slice(&purge.tenant, purge.end)));
        self.draft.on_commit.push(OnCommit::ContinuePurge(Box::new(purge)));
    }

    /// A slice that reached `below` has dropped `count` messages.
    pub(super) fn continue_purge(&mut self, mut purge: RunningPurge, below: u64, count: u64) {
        purge.count += count;
        if below == purge.end {
            self.effects.reply(purge.id, Outcome::Count(purge.count));
        } else {
            self.long_requests.purges.push_back(purge);
        }
    }

    pub(super) fn fail_long_requests(&mut self, cause: &ReplicaError) {
        let LongRequests { purges, previews, tenant_stats } =
            std::mem::take(&mut self.long_requests);
        for purge in purges {
            self.effects.fail(purge.id, cause.clone());
        }
        for id in previews.into_iter().map(|(id, _)| id).chain(tenant_stats) {
            self.effects.fail(id, Failure::NOT_LEADER);
        }
    }
}
