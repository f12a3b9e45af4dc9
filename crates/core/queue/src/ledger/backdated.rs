//! The dead letters whose retention period began before they came to this queue.

use std::collections::BTreeSet;

use imbl::OrdMap;

use crate::ids::{Millis, Offset};
use crate::proto::{MessageKey, MessageRun};

#[derive(Default)]
pub(crate) struct Backdated {
    first_sent: OrdMap<MessageKey, Millis>,
    by_time: BTreeSet<(Millis, MessageKey)>,
}

impl Backdated {
    pub(super) fn by_message(&self) -> &OrdMap<MessageKey, Millis> {
        &self.first_sent
    }

    /// When each was first sent, the earliest first.
    pub(crate) fn times(&self) -> impl Iterator<Item = Millis> {
        self.by_time.iter().map(|&(first_sent, _)| first_sent)
    }

    pub(crate) fn offsets_in(&self, range: MessageRun) -> impl Iterator<Item = Offset> {
        self.first_sent.range(range.keys()).map(|(message, _)| message.offset)
    }

    pub(super) fn insert(&mut self, message: MessageKey, first_sent: Millis) {
        self.first_sent.insert(message, first_sent);
        self.by_time.insert((first_sent, message));
    }

    pub(super) fn remove(&mut self, message: MessageKey) {
        if let Some(first_sent) = self.first_sent.remove(&message) {
            self.by_time.remove(&(first_sent, message));
        }
    }

    pub(crate) fn pop_sent_before(&mut self, time: Millis) -> Option<MessageKey> {
        let &(_, message) = self.by_time.first().filter(|&&(first_sent, _)| first_sent < time)?;
        self.remove(message);
        Some(message)
    }
}
