//! When the oldest segment or fragment of a log may go.

use fairtail_log::{Millis, Span};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Retention {
    /// Nothing below this offset will be read again.
    pub needed_from: Option<u64>,
    pub max_age: Option<Millis>,
    pub max_bytes: Option<u64>,
}

impl Retention {
    /// When `oldest` may go, in a log of `total_bytes`.
    pub(crate) fn expiry(&self, oldest: Span, total_bytes: u64) -> Option<Millis> {
        let is_unneeded = self.needed_from.is_some_and(|offset| oldest.next_offset <= offset);
        // The newest segment stays, however small the limit.
        let is_excess = self.max_bytes.is_some_and(|max| total_bytes > max.max(oldest.bytes));
        if is_unneeded || is_excess {
            return Some(0);
        }
        self.max_age.map(|age| oldest.last_time.saturating_add(age))
    }

    /// The earliest that any fragment below a node of the manifest might go.
    pub(crate) fn earliest_expiry(&self, node: Span, total_bytes: u64) -> Option<Millis> {
        let first =
            Span { next_offset: node.first_offset, last_time: node.first_time, bytes: 0, ..node };
        self.expiry(first, total_bytes)
    }
}
