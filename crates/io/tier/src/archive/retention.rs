//! Retention drops a log's oldest part, by age or by size, and any part that has no message left.
//! Nothing after the durable snapshot is dropped, since recovery replays it.

use fairtail_log::Millis;
use fairtail_machine::Retention;
use fairtail_storage::Span;

use super::round::{ArchivePolicy, ArchiveRound, MAX_STEPS_PER_ROUND};
use crate::manifest::{Boundary, Extent};
use crate::{Error, LogView, Manifest, Tier};

impl ArchivePolicy {
    /// When the oldest extent expires, in a log that holds `message_bytes`. For a manifest node,
    /// this is the earliest time at which its first fragment might.
    pub(crate) fn expiry(&self, oldest: Extent, message_bytes: u64) -> Option<Millis> {
        let mut span = oldest.span;
        if oldest.level > 0 {
            let next_offset = span.next_offset.min(span.first_offset + 1);
            span = Span {
                last_index: span.first_index,
                next_offset,
                last_time: span.first_time,
                bytes: 0,
                ..span
            };
        }
        if span.last_index > self.saved.end.index {
            return None;
        }
        // The newest segment with messages stays, however small the limit.
        let is_newest = span.next_offset >= self.saved.end.next_offset;
        let is_excess =
            !is_newest && self.retention.max_bytes.is_some_and(|max| message_bytes > max);
        if is_excess || span.next_offset <= self.first_offset || self.saved.is_dead(span) {
            return Some(0);
        }
        self.retention.max_age.map(|age| span.last_time.saturating_add(age))
    }

    /// The position of the first extent, other than the oldest, that has no message left.
    pub(crate) fn first_dead(&self, root: &[Extent]) -> Option<usize> {
        (1..root.len()).find(|&n| self.saved.is_dead(root[n].span))
    }
}

impl Tier {
    /// How many messages are past `retention` now. Expiry by age drops whole segments, so the
    /// newest of these messages may stay a while longer.
    pub async fn messages_past(
        &self,
        view: &LogView,
        Retention { max_age, max_bytes }: Retention,
        now: Millis,
    ) -> Result<u64, Error> {
        let first = view.offsets().start;
        let mut first_kept = first;
        if let Some(age) = max_age {
            first_kept = first_kept.max(self.offset_at(view, now.saturating_sub(age)).await?);
        }
        if let Some(max_bytes) = max_bytes {
            first_kept = first_kept.max(self.first_within(view, max_bytes).await?);
        }
        Ok(first_kept - first)
    }

    /// The first offset that a size limit keeps. The limit drops whole segments, oldest first, and
    /// never the newest that has messages.
    async fn first_within(&self, view: &LogView, max_bytes: u64) -> Result<u64, Error> {
        let offsets = view.offsets();
        let (mut extents, mut bytes) = {
            let state = view.state.read();
            let unstored = state.unstored().map(|span| Extent { span, ..Extent::default() });
            let all: Vec<_> = state.manifest.root.iter().copied().chain(unstored).collect();
            (all.into_iter(), state.message_bytes())
        };
        let mut first_kept = offsets.start;
        while bytes > max_bytes
            && let Some(extent) = extents.next()
        {
            let left = bytes.saturating_sub(extent.span.message_bytes());
            let is_newest = extent.span.next_offset >= offsets.end;
            if extent.level > 0 && (is_newest || left <= max_bytes) {
                // The cut is under this node of the manifest, so what follows the node stays.
                extents = self.manifest_node(view.id(), extent).await?.children.clone().into_iter();
            } else if is_newest {
                break;
            } else {
                (bytes, first_kept) = (left, extent.span.next_offset);
            }
        }
        Ok(first_kept)
    }

    /// Drops expired extents from `manifest`. `unstored` are the segments that follow it.
    pub(crate) async fn apply_retention(
        &self,
        round: &ArchiveRound,
        manifest: &mut Manifest,
        unstored: &[Span],
        mut message_bytes: u64,
    ) -> Result<(), Error> {
        manifest.first_offset = manifest.first_offset.max(round.rules.first_offset);
        let mut unstored = unstored.iter().map(|&span| Extent { span, ..Extent::default() });
        for _ in 0..MAX_STEPS_PER_ROUND {
            let Some(oldest) = manifest.root.first().copied().or_else(|| unstored.next()) else {
                break;
            };
            if round.rules.expiry(oldest, message_bytes).is_none_or(|at| at > round.now) {
                break;
            }
            if !manifest.root.is_empty() {
                self.drop_extent(round, manifest, 0).await?;
            }
            if oldest.level == 0 {
                message_bytes = message_bytes.saturating_sub(oldest.span.message_bytes());
                manifest.start = Boundary::after(oldest.span);
                if manifest.end.index < manifest.start.index {
                    manifest.end = manifest.start;
                    manifest.skip_through(round.rules.saved.needed_as_of);
                }
            }
        }
        for _ in 0..MAX_STEPS_PER_ROUND {
            let Some(dead) = round.rules.first_dead(&manifest.root) else { break };
            self.drop_extent(round, manifest, dead).await?;
        }
        Ok(())
    }

    /// Moves the root's `n`th extent to the garbage. A manifest node is replaced by its children.
    async fn drop_extent(
        &self,
        round: &ArchiveRound,
        manifest: &mut Manifest,
        n: usize,
    ) -> Result<(), Error> {
        let extent = manifest.root[n];
        let children = match extent.level {
            0 => Vec::new(),
            _ => self.manifest_node(round.view.id(), extent).await?.children.clone(),
        };
        manifest.root.splice(n..=n, children);
        manifest.garbage.push(extent);
        Ok(())
    }
}
