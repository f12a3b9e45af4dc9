//! Delayed messages, in runs that share a tenant and a due time. A clone takes constant time.

use crate::collections::PackedSet;
use crate::ids::Millis;
use crate::proto::MessageRun;

#[derive(Clone, Default)]
pub(crate) struct Delays {
    /// A run's tenant, first offset, length and due time.
    by_start: PackedSet<4>,
    /// The same, with the due time first.
    by_due: PackedSet<4>,
    messages: u64,
}

fn from_start_row([tenant, start, length, due]: [u64; 4]) -> (Millis, MessageRun) {
    (due, MessageRun::new(tenant, start..start + length))
}

fn from_due_row([due, tenant, start, length]: [u64; 4]) -> (Millis, MessageRun) {
    from_start_row([tenant, start, length, due])
}

impl Delays {
    pub(crate) fn messages(&self) -> u64 {
        self.messages
    }

    /// Each run with its due time, the earliest first.
    pub(crate) fn by_due(&self) -> impl Iterator<Item = (Millis, MessageRun)> {
        self.by_due.iter().map(from_due_row)
    }

    /// The runs that start within `range`, in order.
    pub(crate) fn starting_in(&self, range: MessageRun) -> impl Iterator<Item = MessageRun> {
        let rows = self.by_start.iter_from([range.tenant, range.start, 0, 0]);
        let runs = rows.map(|row| from_start_row(row).1);
        runs.take_while(move |run| run.tenant == range.tenant && run.start < range.end)
    }

    pub(crate) fn insert(&mut self, run: MessageRun, due: Millis) {
        if run.start < run.end {
            self.by_start.insert([run.tenant, run.start, run.len(), due]);
            self.by_due.insert([due, run.tenant, run.start, run.len()]);
            self.messages += run.len();
        }
    }

    pub(crate) fn next_due(&self) -> Option<Millis> {
        self.by_due.first().map(|[due, ..]| due)
    }

    pub(crate) fn pop_due(&mut self, now: Millis) -> Option<MessageRun> {
        let (due, run) = self.by_due.first().map(from_due_row).filter(|&(due, _)| due <= now)?;
        self.remove_run(run, due);
        Some(run)
    }

    /// Removes all of `range`'s messages, and splits a run that lies partly outside it.
    pub(crate) fn remove(&mut self, range: MessageRun) {
        if self.messages == 0 || range.start >= range.end {
            return;
        }
        let last = [range.tenant, range.end - 1, u64::MAX, u64::MAX];
        while let Some((due, run)) = self.by_start.floor(last).map(from_start_row)
            && run.tenant == range.tenant
            && run.end > range.start
        {
            self.remove_run(run, due);
            self.insert(MessageRun::new(range.tenant, run.start..range.start), due);
            self.insert(MessageRun::new(range.tenant, range.end..run.end), due);
        }
    }

    fn remove_run(&mut self, run: MessageRun, due: Millis) {
        self.by_start.remove([run.tenant, run.start, run.len(), due]);
        self.by_due.remove([due, run.tenant, run.start, run.len()]);
        self.messages -= run.len();
    }
}
