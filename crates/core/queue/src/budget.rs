//! Bounds the work that a queue does in one turn of its driver.

/// How many steps are left. A step is O(log n) work on one tenant, lease or delay, and takes a few
/// microseconds. Work that finds the budget spent goes on in a later turn.
#[derive(Clone, Copy)]
pub(crate) struct Budget(usize);

impl Budget {
    pub(crate) const UNLIMITED: Self = Self(usize::MAX);

    pub(crate) fn new(steps: usize) -> Self {
        Self(steps)
    }

    pub(crate) fn left(self) -> usize {
        self.0
    }

    pub(crate) fn is_spent(self) -> bool {
        self.0 == 0
    }

    pub(crate) fn spend(&mut self, steps: usize) {
        self.0 = self.0.saturating_sub(steps);
    }

    /// Spends a step, unless none is left.
    pub(crate) fn try_spend(&mut self) -> bool {
        self.next(|| Some(())).is_some()
    }

    /// Spends a step if `next` yields an item. Does not call `next` if no step is left.
    pub(crate) fn next<T>(&mut self, next: impl FnOnce() -> Option<T>) -> Option<T> {
        let item = (!self.is_spent()).then(next)??;
        self.0 -= 1;
        Some(item)
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::UNLIMITED
    }
}
