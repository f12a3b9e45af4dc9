//! A queue of values in copy-on-write chunks. A clone shares the chunks, growth moves no value, and
//! removing many values from the front costs one step a chunk.

use std::collections::VecDeque;
use std::sync::Arc;

const CHUNK_LEN: usize = 512;

#[derive(Clone)]
pub(crate) struct ChunkedDeque<T> {
    /// All but the last are full.
    chunks: VecDeque<Arc<Vec<T>>>,
    /// How many values at the start of the first chunk have been removed.
    removed: usize,
    len: usize,
}

impl<T> Default for ChunkedDeque<T> {
    fn default() -> Self {
        Self { chunks: VecDeque::new(), removed: 0, len: 0 }
    }
}

impl<T: Clone> ChunkedDeque<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        let position = self.removed + index;
        self.chunks.get(position / CHUNK_LEN)?.get(position % CHUNK_LEN)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().flat_map(|chunk| chunk.iter()).skip(self.removed)
    }

    pub(crate) fn back_mut(&mut self) -> Option<&mut T> {
        Arc::make_mut(self.chunks.back_mut()?).last_mut()
    }

    pub(crate) fn push_back(&mut self, value: T) {
        match self.chunks.back_mut().filter(|last| last.len() < CHUNK_LEN) {
            Some(last) => Arc::make_mut(last).push(value),
            None => self.chunks.push_back(Arc::new(vec![value])),
        }
        self.len += 1;
    }

    pub(crate) fn remove_front(&mut self, count: usize) {
        self.len -= count;
        self.removed += count;
        if self.len == 0 {
            *self = Self::default();
        } else if self.removed >= CHUNK_LEN {
            self.chunks.drain(..self.removed / CHUNK_LEN);
            self.removed %= CHUNK_LEN;
        }
    }

    /// The first index from `start` on whose value is not `is_before`, in a sorted deque. This is an
    /// exponential search, because the answer is usually near the start.
    pub(crate) fn partition_point(&self, start: usize, is_before: impl Fn(&T) -> bool) -> usize {
        let is_before = |index| self.get(index).is_some_and(&is_before);
        let (mut low, mut high) = (start, start);
        while is_before(high) {
            low = high + 1;
            high = start + 2 * (low - start);
        }
        while low < high {
            let middle = low.midpoint(high);
            if is_before(middle) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }
}

impl<T: Clone> FromIterator<T> for ChunkedDeque<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut deque = Self::default();
        values.into_iter().for_each(|value| deque.push_back(value));
        deque
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_keeps_its_values_while_the_deque_moves_on() {
        let (mut deque, mut expected) = (ChunkedDeque::default(), 0..0);
        for (added, removed) in [(1, 0), (511, 1), (1, 511), (2000, 1025), (3, 979), (700, 0)] {
            let (clone, cloned) = (deque.clone(), expected.clone());
            (expected.end..expected.end + added).for_each(|value| deque.push_back(value));
            deque.remove_front(removed);
            expected = expected.start + removed..expected.end + added;

            assert!(clone.iter().copied().eq(cloned) && deque.iter().copied().eq(expected.clone()));
            assert_eq!((deque.len(), deque.get(expected.len())), (expected.len(), None));
            for index in 0..=expected.len() {
                let is_before = |value: &usize| *value < expected.start + index;
                assert_eq!(deque.partition_point(index / 3, is_before), index);
            }
        }
    }
}
