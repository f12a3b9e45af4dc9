//! Delayed messages, in runs that share a tenant and a due time. A clone takes constant time.

use imbl::{OrdMap, OrdSet};

use crate::ids::{Millis, Offset};
use crate::proto::{MessageKey, MessageRun};

#[derive(Clone, Copy)]
struct Delay {
    end: Offset,
    due: Millis,
}

#[derive(Clone, Default)]
pub(crate) struct Delays {
    /// Both are keyed by a run's first message.
    by_start: OrdMap<MessageKey, Delay>,
    by_due: OrdSet<(Millis, MessageKey)>,
    messages: u64,
}

fn run_of(start: &MessageKey, delay: &Delay) -> MessageRun {
    MessageRun::new(start.tenant, start.offset..delay.end)
}

impl Delays {
    pub(crate) fn messages(&self) -> u64 {
        self.messages
    }

    /// Each run with its due time, the earliest first.
    pub(crate) fn by_due(&self) -> impl Iterator<Item = (Millis, MessageRun)> {
        self.by_due.iter().map(|(due, start)| (*due, run_of(start, &self.by_start[start])))
    }

    /// The runs that start within `range`, in order.
    pub(crate) fn starting_in(&self, range: MessageRun) -> impl Iterator<Item = MessageRun> {
        self.by_start.range(range.keys()).map(|(start, delay)| run_of(start, delay))
    }

    pub(crate) fn insert(&mut self, run: MessageRun, due: Millis) {
        if run.start < run.end {
            self.by_start.insert(run.keys().start, Delay { end: run.end, due });
            self.by_due.insert((due, run.keys().start));
            self.messages += run.len();
        }
    }

    pub(crate) fn next_due(&self) -> Option<Millis> {
        self.by_due.get_min().map(|&(due, _)| due)
    }

    pub(crate) fn pop_due(&mut self, now: Millis) -> Option<MessageRun> {
        let &(_, start) = self.by_due.get_min().filter(|&&(due, _)| due <= now)?;
        Some(run_of(&start, &self.remove_run(start)))
    }

    /// Removes all of `range`'s messages, and splits a run that lies partly outside it.
    pub(crate) fn remove(&mut self, range: MessageRun) {
        if self.messages == 0 || range.start >= range.end {
            return;
        }
        let last = MessageKey { offset: range.end - 1, tenant: range.tenant };
        while let Some((&start, delay)) = self.by_start.get_prev(&last)
            && start.tenant == range.tenant
            && delay.end > range.start
        {
            let Delay { end, due } = self.remove_run(start);
            self.insert(MessageRun::new(range.tenant, start.offset..range.start), due);
            self.insert(MessageRun::new(range.tenant, range.end..end), due);
        }
    }

    fn remove_run(&mut self, start: MessageKey) -> Delay {
        let delay = self.by_start.remove(&start).expect("both indexes have every run");
        self.by_due.remove(&(delay.due, start));
        self.messages -= delay.end - start.offset;
        delay
    }
}
