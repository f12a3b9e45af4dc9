//! Applies committed records to the machine. This is where a write is acknowledged.

use std::time::Duration;

use fairtail_log::Kind;
use fairtail_machine::Machine;

use super::Group;
use crate::context::Context;
use crate::job::DiskError;

impl<M: Machine> Group<M> {
    /// Applies records until their commands have used up `budget`, and serves the reads that
    /// waited for them. Returns whether any was applied.
    pub(super) fn apply_committed(
        &mut self,
        budget: &mut u64,
        context: &mut Context,
    ) -> Result<bool, DiskError> {
        let before = self.applied.end.index;
        let keeps_records = self.raft.is_leader() && self.raft.followers().next().is_some();
        while *budget > 0
            && let Some(record) = self.raft.storage_mut().pop_committed(self.applicable)
        {
            if self.is_ready_leader()
                && record.kind == Kind::Command
                && !self.applied.machine.is_backdating()
            {
                let latency = context.now.saturating_sub(record.time);
                context.commits.record(Duration::from_millis(latency));
            }
            self.applied.apply(&record, context.now).map_err(|damage| self.damaged(damage))?;
            *budget = budget.saturating_sub(record.command.len() as u64);
            let catch_up = &mut self.raft.storage_mut().catch_up;
            if keeps_records {
                catch_up.push_applied(record);
            } else {
                // What is left there would have a gap after it.
                catch_up.trim_recent(u64::MAX, 0);
            }
        }
        let has_applied = self.applied.end.index > before;
        if has_applied {
            self.raft.note_applied(self.applied.end.index);
            self.applied.view.wake_readers();
            self.adopt_members();
        }
        for request in self.reads.take_ready(self.applied.end.index) {
            self.deliver(request, context);
        }
        Ok(has_applied)
    }
}
