//! A sparse index of when messages were sent, with one entry for each second that had a send.

use crate::collections::ChunkedDeque;
use crate::ids::{Millis, Offset};
use crate::proto::SendTime;

/// Begins with the entry of the queue's oldest message.
#[derive(Clone, Default)]
pub(crate) struct SendTimes(ChunkedDeque<SendTime>);

impl SendTimes {
    /// Every message below `end` has been sent by `time`.
    pub(super) fn record(&mut self, end: Offset, time: Millis) {
        match self.0.back_mut().filter(|last| last.time / 1000 == time / 1000) {
            Some(last) => *last = SendTime { end, time },
            None => self.0.push_back(SendTime { end, time }),
        }
    }

    pub(super) fn forget_below(&mut self, oldest: Offset) {
        self.0.remove_front(self.0.partition_point(0, |entry| entry.end <= oldest));
    }

    pub(super) fn earliest(&self) -> Option<Millis> {
        self.0.get(0).map(|entry| entry.time)
    }

    /// Up to a second later than the message was sent.
    pub(crate) fn sent_by(&self, offset: Offset) -> Millis {
        let index = self.0.partition_point(0, |entry| entry.end <= offset);
        self.0.get(index).map_or(0, |entry| entry.time)
    }

    /// The offset below which every message is known to have been sent by `time`.
    pub(crate) fn end_at(&self, time: Millis) -> Offset {
        let count = self.0.partition_point(0, |entry| entry.time <= time);
        count.checked_sub(1).and_then(|last| self.0.get(last)).map_or(0, |entry| entry.end)
    }

    pub(super) fn save(&self) -> Vec<SendTime> {
        self.0.iter().copied().collect()
    }

    pub(super) fn restore(saved: Vec<SendTime>) -> Self {
        Self(saved.into_iter().collect())
    }
}
