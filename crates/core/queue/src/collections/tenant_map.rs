//! A map from tenant ids, in sorted copy-on-write pages. A clone shares the pages.
//!
//! Every send and delete looks a tenant up, and with many tenants a general persistent B-tree is
//! markedly slower than the standard one. This map needs only two levels, because a new tenant's id
//! is always the highest.

use std::collections::VecDeque;
use std::ops::{Index, Range};
use std::sync::Arc;

use crate::ids::TenantId;

const PAGE_LEN: usize = 64;

#[derive(Clone)]
pub(crate) struct TenantMap<V> {
    /// For each page, a bound that is at most its first id and above all ids of earlier pages.
    bounds: VecDeque<TenantId>,
    /// None is empty.
    pages: VecDeque<Arc<Page<V>>>,
    len: usize,
}

#[derive(Clone)]
struct Page<V> {
    /// Only the first `values.len()` are in use. Keeping them inline saves a cache miss.
    ids: [TenantId; PAGE_LEN],
    values: Vec<V>,
}

impl<V> Page<V> {
    fn ids(&self) -> &[TenantId] {
        &self.ids[..self.values.len()]
    }

    fn push(&mut self, id: TenantId, value: V) {
        self.ids[self.values.len()] = id;
        self.values.push(value);
    }
}

impl<V> Default for TenantMap<V> {
    fn default() -> Self {
        Self { bounds: VecDeque::new(), pages: VecDeque::new(), len: 0 }
    }
}

impl<V: Clone> TenantMap<V> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn last_id(&self) -> Option<TenantId> {
        self.pages.back()?.ids().last().copied()
    }

    pub(crate) fn get(&self, id: TenantId) -> Option<&V> {
        let (page, slot) = self.find(id)?;
        Some(&self.pages[page].values[slot])
    }

    pub(crate) fn get_mut(&mut self, id: TenantId) -> Option<&mut V> {
        let (page, slot) = self.find(id)?;
        Some(&mut Arc::make_mut(&mut self.pages[page]).values[slot])
    }

    pub(crate) fn range(&self, ids: Range<TenantId>) -> impl Iterator<Item = (TenantId, &V)> {
        let pages = self.pages.range(self.page_of(ids.start)..);
        let entries = pages.flat_map(|page| page.ids().iter().copied().zip(&page.values));
        entries.skip_while(move |&(id, _)| id < ids.start).take_while(move |&(id, _)| id < ids.end)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (TenantId, &V)> {
        self.range(0..TenantId::MAX)
    }

    pub(crate) fn push(&mut self, id: TenantId, value: V) {
        assert!(self.last_id() < Some(id), "a new tenant has the highest id");
        if self.pages.back().is_none_or(|last| last.values.len() == PAGE_LEN) {
            self.bounds.push_back(id);
            self.pages.push_back(Arc::new(Page { ids: [0; PAGE_LEN], values: Vec::new() }));
        }
        Arc::make_mut(self.pages.back_mut().expect("there is a page")).push(id, value);
        self.len += 1;
    }

    pub(crate) fn remove(&mut self, id: TenantId) {
        let Some((index, slot)) = self.find(id) else { return };
        let page = Arc::make_mut(&mut self.pages[index]);
        page.ids.copy_within(slot + 1..page.values.len(), slot);
        page.values.remove(slot);
        self.len -= 1;
        if page.values.is_empty() {
            self.remove_page(index);
        } else {
            self.merge_if_sparse(index);
        }
        if index > 0 {
            self.merge_if_sparse(index - 1);
        }
    }

    /// Merges a page with the next one, so that a few long-lived tenants do not keep a page each.
    fn merge_if_sparse(&mut self, index: usize) {
        let Some(next) = self.pages.get(index + 1) else { return };
        if self.pages[index].values.len() + next.values.len() <= PAGE_LEN / 2 {
            let Page { ids, values } = Arc::unwrap_or_clone(self.remove_page(index + 1));
            let page = Arc::make_mut(&mut self.pages[index]);
            ids.into_iter().zip(values).for_each(|(id, value)| page.push(id, value));
        }
    }

    fn remove_page(&mut self, index: usize) -> Arc<Page<V>> {
        self.bounds.remove(index);
        if self.pages.capacity() > 64 + 8 * self.pages.len() {
            self.bounds.shrink_to_fit();
            self.pages.shrink_to_fit();
        }
        self.pages.remove(index).expect("the page exists")
    }

    /// The only page that can hold this id.
    fn page_of(&self, id: TenantId) -> usize {
        self.bounds.partition_point(|&bound| bound <= id).saturating_sub(1)
    }

    fn find(&self, id: TenantId) -> Option<(usize, usize)> {
        let page = self.page_of(id);
        // Counting reads the ids' cache lines at once. A binary search would wait for each in turn.
        let ids = self.pages.get(page)?.ids();
        let slot = ids.iter().filter(|&&other| other < id).count();
        (ids.get(slot) == Some(&id)).then_some((page, slot))
    }
}

impl<V: Clone> Index<TenantId> for TenantMap<V> {
    type Output = V;

    fn index(&self, id: TenantId) -> &V {
        self.get(id).expect("the tenant exists")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_acts_as_a_plain_map_and_keeps_few_pages() {
        let (mut map, mut model) = (TenantMap::default(), BTreeMap::new());
        for round in 0..6 {
            let (clone, cloned) = (map.clone(), model.clone());
            for id in (3000 * round..3000 * (round + 1)).step_by(3) {
                map.push(id, id);
                model.insert(id, id);
            }
            // A prime stride visits the ids in a scattered order.
            let end = 3000 * (round + 1);
            for id in (0..end).map(|n| n * 7919 % end) {
                assert_eq!(map.get(id), model.get(&id));
                if id % (37 + round) > 0 {
                    map.remove(id);
                    model.remove(&id);
                } else if let Some(value) = map.get_mut(id) {
                    *value += 1;
                    model.insert(id, *value);
                }
            }
            assert!(clone.iter().eq(cloned.iter().map(|(&id, value)| (id, value))));
            let ids = end / 3..end - 500;
            assert!(map.range(ids.clone()).eq(model.range(ids).map(|(&id, value)| (id, value))));
            assert!(map.len() == model.len() && map.pages.len() <= 1 + map.len() / 16);
        }
    }
}
