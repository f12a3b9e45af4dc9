//! Repairs what is found damaged or missing, from whichever disk or object has a good copy.
//!
//! Only committed records are copied, and a copy is checked whole before it replaces anything.
//! With no good copy nothing changes, and the caller reports the damage that it found.

mod files;
mod objects;
mod scrub;

use std::ops::Range;
use std::sync::OnceLock;

use bytes::Bytes;
use fairtail_log::LogId;
use fairtail_storage::{Salvage, Span, Target};
use futures_util::future::BoxFuture;

use crate::view::Place;
use crate::{Error, LogView, Tier, blocking};

/// The other nodes that have a replica of a log.
pub trait Neighbours: Send + Sync {
    fn of(&self, log: LogId) -> Vec<u64>;
    /// What [`LogView::lend`] gives on that node, once it has committed the index `through`.
    fn borrow(
        &self,
        node: u64,
        log: LogId,
        segment: u64,
        through: u64,
    ) -> BoxFuture<'_, Option<Bytes>>;
}

#[derive(Default)]
pub(crate) struct Repairs {
    neighbours: OnceLock<Box<dyn Neighbours>>,
    /// One at a time, since each holds a segment in memory and many readers find the same damage.
    pub turn: tokio::sync::Mutex<()>,
}

impl LogView {
    /// Part of a segment's committed records, unchecked. None until `through` is among them.
    pub async fn lend(
        &self,
        segment: u64,
        through: u64,
        range: Range<u64>,
    ) -> Result<Option<Bytes>, Error> {
        let absent = Error::Missing { log: self.id(), target: Target::Index(segment) };
        let span = match self.local_span(segment) {
            Some(span) if span.last_index >= through => span,
            None if segment <= self.manifest().end_index() => return Err(absent),
            _ => return Ok(None),
        };
        let (dir, range) = (self.dir().clone(), range.start..range.end.min(span.bytes));
        Ok(Some(blocking(move || dir.read_raw(segment, range)).await?))
    }
}

impl Tier {
    pub fn repair_from(&self, neighbours: Box<dyn Neighbours>) {
        self.repairs.neighbours.get_or_init(|| neighbours);
    }

    /// Repairs what holds `target`, and returns where to read it now, if anywhere.
    pub(crate) async fn repair_at(
        &self,
        view: &LogView,
        target: Target,
        bytes: u64,
    ) -> Option<Place> {
        let is_repaired = match view.place(target, bytes) {
            Place::Outside | Place::Memory(_) => true,
            Place::Open { segment, .. } => {
                self.repair_segment(view, view.local_span(segment)?).await
            }
            Place::Sealed(span) => {
                let (is_repaired, manifest) =
                    (self.repair_segment(view, span).await, view.manifest());
                if !is_repaired && span.last_index <= manifest.end_index() {
                    return Some(Place::Store(manifest));
                }
                is_repaired
            }
            Place::Store(manifest) => {
                let fragment = self.fragment(view.id(), &manifest.root, target).await.ok()?;
                self.repair_fragment(view, fragment).await
            }
        };
        is_repaired.then(|| view.place(target, bytes))
    }

    /// Returns whether the local segment is now sound.
    pub(crate) async fn repair_segment(&self, view: &LogView, span: Span) -> bool {
        let _turn = self.repairs.turn.lock().await;
        let dir = view.dir().clone();
        let copy = match self.own_copy(view, span.first_index, span.last_index).await {
            Some(own)
                if !own.is_sealed() || blocking(move || dir.read_sealed(span)).await.is_ok() =>
            {
                return true;
            }
            Some(own) => Some(own),
            None => match self.stored_copy(view, span).await {
                None => self.borrowed_copy(view, span.first_index, span.last_index).await,
                stored => stored,
            },
        };
        // It may have been evicted meanwhile.
        let is_wanted = !view.is_closed() && view.local_span(span.first_index).is_some();
        let Some(copy) = copy.filter(|copy| copy.span() == span && is_wanted) else { return false };
        let dir = view.dir().clone();
        let written = blocking(move || dir.mend(&copy)).await;
        written.inspect_err(|error| tracing::error!(%error, "cannot repair a segment")).is_ok()
    }

    async fn own_copy(&self, view: &LogView, segment: u64, last: u64) -> Option<Salvage> {
        let (dir, committed) = (view.dir().clone(), view.local_span(segment)?.last_index);
        blocking(move || dir.salvage(segment, last.min(committed)).ok()).await
    }

    /// A merged fragment is no copy, but if it is sound the segment is not needed.
    async fn stored_copy(&self, view: &LogView, span: Span) -> Option<Salvage> {
        let (log, target) = (view.id(), Target::Index(span.first_index));
        let fragment = self.fragment(log, &view.manifest().root, target).await.ok()?;
        let (_, _, bytes) = self.store()?.get_segment(log, fragment.name()).await.ok()?;
        if fragment.serial > 0 && fragment.span.first_index <= span.first_index {
            self.discard(view, span).await;
            return None;
        }
        Salvage::new(log, &bytes, span.first_index, span.last_index).ok()
    }

    /// Up to the segment's seal, or else to `last`.
    async fn borrowed_copy(&self, view: &LogView, segment: u64, last: u64) -> Option<Salvage> {
        let (log, neighbours) = (view.id(), self.repairs.neighbours.get()?);
        // The end of a segment that is not here is not known.
        let through = view.local_span(segment).map_or(segment, |span| span.last_index.min(last));
        for node in neighbours.of(log) {
            let bytes = neighbours.borrow(node, log, segment, through).await;
            if let Some(copy) =
                bytes.and_then(|bytes| Salvage::new(log, &bytes, segment, last).ok())
            {
                return Some(copy);
            }
        }
        None
    }
}
