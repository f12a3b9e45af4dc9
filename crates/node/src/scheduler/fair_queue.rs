//! Hierarchical fair queuing. Each level shares its turns equally among the flows below it, by
//! the cost of their items. Only a flow with items waiting takes any memory.

use std::collections::{BTreeMap, VecDeque};

pub(super) struct FairQueue<T> {
    flows: BTreeMap<u64, FairQueue<T>>,
    /// The keys of `flows`, by the virtual time at which each is next served, and then by arrival.
    order: BTreeMap<(u64, u64), u64>,
    virtual_time: u64,
    arrivals: u64,
    /// Only the lowest level has items, each with its cost.
    items: VecDeque<(u64, T)>,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        Self {
            flows: BTreeMap::new(),
            order: BTreeMap::new(),
            virtual_time: 0,
            arrivals: 0,
            items: VecDeque::new(),
        }
    }
}

impl<T> FairQueue<T> {
    fn is_empty(&self) -> bool {
        self.flows.is_empty() && self.items.is_empty()
    }

    /// `path` has the flow's key at each level. Every path must have the same length.
    pub(super) fn push(&mut self, path: &[u64], cost: u64, item: T) {
        let Some((&key, below)) = path.split_first() else {
            return self.items.push_back((cost, item));
        };
        if !self.flows.contains_key(&key) {
            self.schedule(key, self.virtual_time);
        }
        self.flows.entry(key).or_default().push(below, cost, item);
    }

    fn schedule(&mut self, key: u64, at: u64) {
        self.arrivals += 1;
        self.order.insert((at, self.arrivals), key);
    }

    pub(super) fn pop(&mut self) -> Option<(u64, T)> {
        let Some(((start, _), key)) = self.order.pop_first() else { return self.items.pop_front() };
        let flow_count = self.flows.len() as u64;
        let flow = self.flows.get_mut(&key).expect("every scheduled flow is listed");
        let (cost, item) = flow.pop().expect("a listed flow has an item");
        // Time moves on with every item, or a stream of new flows would starve the older ones.
        self.virtual_time = start.max(self.virtual_time + cost.div_ceil(flow_count));
        if flow.is_empty() {
            self.flows.remove(&key);
        } else {
            self.schedule(key, start + cost);
        }
        Some((cost, item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(queue: &mut FairQueue<&'static str>, count: usize) -> Vec<&'static str> {
        (0..count).map(|_| queue.pop().unwrap().1).collect()
    }

    #[test]
    fn a_new_flow_waits_for_at_most_one_item_of_a_flood() {
        let mut queue = FairQueue::default();
        (0..1000).for_each(|_| queue.push(&[1, 1], 10, "flood"));
        take(&mut queue, 100);
        for path in [[1, 2], [2, 1]] {
            queue.push(&path, 10, "quiet");
            assert!(take(&mut queue, 2).contains(&"quiet"));
        }
    }

    #[test]
    fn many_flows_under_one_key_get_one_share() {
        let mut queue = FairQueue::default();
        for n in 0..1000 {
            queue.push(&[1, n], 10, "many");
            queue.push(&[2, 0], 10, "one");
        }
        assert_eq!(take(&mut queue, 100).iter().filter(|&&name| name == "one").count(), 50);
    }

    #[test]
    fn shares_are_of_cost_and_not_of_items() {
        let mut queue = FairQueue::default();
        for _ in 0..1000 {
            queue.push(&[1], 100, "large");
            queue.push(&[2], 1, "small");
        }
        assert_eq!(take(&mut queue, 505).iter().filter(|&&name| name == "large").count(), 5);
    }

    #[test]
    fn a_stream_of_new_flows_starves_no_one() {
        let mut queue = FairQueue::default();
        (0..5).for_each(|_| queue.push(&[0], 10, "steady"));
        (1..10).for_each(|key| queue.push(&[key], 10, "new"));
        let mut served = 0;
        for key in 10..100 {
            queue.push(&[key], 10, "new");
            served += usize::from(take(&mut queue, 1) == ["steady"]);
        }
        assert_eq!(served, 5);
    }
}
