//! Lists the whole cluster's queues or streams with their stats, and wakes none.
//!
//! The node that is asked takes the names from its catalogue, and sends every node their logs in
//! that order. Each answers for those that it leads, and names a log by its place in the list.

use std::collections::BTreeMap;
use std::sync::Arc;

use fairtail_machine::{Machine, NodeId};
use fairtail_metadata::CatalogueEntry;
use fairtail_raft::LogStats;
use foldhash::HashMap;

use crate::pool::Pool;
pub(super) use crate::proto::RowSource;

pub struct Table<T> {
    /// A log has no row while most of its replicas, or its leader, are out of reach.
    pub rows: Vec<(String, Option<T>)>,
    /// How many match, on all pages.
    pub total: usize,
    /// The name that the next page comes after, if there is one and the order is that of names.
    pub next: Option<String>,
    pub unreached: Vec<NodeId>,
}

/// Keeps up to `limit` listings past `after`. Returns what the next page comes after.
pub(super) fn cut_to_page(
    entries: &mut Vec<Arc<CatalogueEntry>>,
    after: &str,
    limit: usize,
) -> Option<String> {
    entries.drain(..entries.partition_point(|entry| entry.name.as_str() <= after));
    let has_more = entries.len() > limit;
    entries.truncate(limit);
    entries.last().filter(|_| has_more).map(|last| last.name.clone())
}

pub(super) fn ids(entries: &[Arc<CatalogueEntry>]) -> Vec<u64> {
    entries.iter().map(|entry| entry.id().0).collect()
}

/// The rows of those `logs` that this node answers for.
pub(super) async fn local_rows<M: Machine, T: Send + 'static>(
    pool: &Pool<M>,
    logs: &[u64],
    row: impl Fn(RowSource, LogStats<'_, M>) -> T + Clone + Send + 'static,
) -> Vec<T> {
    let places = Arc::new(logs.iter().copied().zip(0..).collect::<HashMap<u64, u64>>());
    let stats = pool.stats(move |log| {
        let place = *places.get(&log.view.id().0)?;
        Some(row(RowSource { place, is_leader: log.is_leader }, log))
    });
    stats.await.logs.into_iter().flatten().collect()
}

/// A node that has not heard of a log's leader yet may answer for it too. The leader's row counts.
pub(super) fn by_place<T>(
    rows: impl Iterator<Item = T>,
    source: fn(&T) -> RowSource,
) -> BTreeMap<usize, T> {
    let mut kept = BTreeMap::new();
    for row in rows {
        let RowSource { place, is_leader } = source(&row);
        if is_leader || !kept.contains_key(&(place as usize)) {
            kept.insert(place as usize, row);
        }
    }
    kept
}

pub(super) fn with_names<T>(
    entries: &[Arc<CatalogueEntry>],
    mut rows: BTreeMap<usize, T>,
) -> Vec<(String, Option<T>)> {
    let places = entries.iter().enumerate();
    places.map(|(place, entry)| (entry.name.clone(), rows.remove(&place))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_that_two_nodes_answer_for_has_its_leaders_row() {
        let row = |place, is_leader, text| (RowSource { place, is_leader }, text);
        let rows = [
            row(0, false, "stale"),
            row(0, true, "led"),
            row(1, true, "led"),
            row(1, false, "stale"),
            row(2, false, "idle"),
        ];
        let kept = by_place(rows.into_iter(), |row| row.0);
        assert_eq!(kept.values().map(|row| row.1).collect::<Vec<_>>(), ["led", "led", "idle"]);
    }
}
