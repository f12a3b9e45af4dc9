//! The dead letters whose retention period began before they came to this queue. A clone takes
//! constant time.

use crate::collections::PackedSet;
use crate::ids::{Millis, Offset};
use crate::proto::{MessageKey, MessageRun};

#[derive(Clone, Default)]
pub(crate) struct Backdated {
    /// A message's tenant and offset, and when it was first sent.
    by_message: PackedSet<3>,
    /// The same, with the time first.
    by_time: PackedSet<3>,
}

impl Backdated {
    /// Each with when it was first sent, the earliest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Millis, MessageKey)> {
        self.by_time
            .iter()
            .map(|[first_sent, tenant, offset]| (first_sent, MessageKey { offset, tenant }))
    }

    pub(crate) fn earliest(&self) -> Option<Millis> {
        self.by_time.first().map(|[first_sent, ..]| first_sent)
    }

    pub(crate) fn offsets_in(&self, range: MessageRun) -> impl Iterator<Item = Offset> {
        let rows = self.by_message.iter_from([range.tenant, range.start, 0]);
        rows.take_while(move |&[tenant, offset, _]| tenant == range.tenant && offset < range.end)
            .map(|[_, offset, _]| offset)
    }

    pub(super) fn insert(&mut self, MessageKey { tenant, offset }: MessageKey, first_sent: Millis) {
        self.by_message.insert([tenant, offset, first_sent]);
        self.by_time.insert([first_sent, tenant, offset]);
    }

    pub(super) fn remove(&mut self, message: MessageKey) {
        if let Some([tenant, offset, first_sent]) =
            self.by_message.floor([message.tenant, message.offset, u64::MAX])
            && (MessageKey { tenant, offset }) == message
        {
            self.by_message.remove([tenant, offset, first_sent]);
            self.by_time.remove([first_sent, tenant, offset]);
        }
    }

    pub(crate) fn pop_sent_before(&mut self, time: Millis) -> Option<MessageKey> {
        let [_, tenant, offset] =
            self.by_time.first().filter(|&[first_sent, ..]| first_sent < time)?;
        self.remove(MessageKey { offset, tenant });
        Some(MessageKey { offset, tenant })
    }
}
