//! A channel to threads that sleep without spinning, and can take all that waits at once.
//!
//! It has no bound of its own: requests and other nodes' messages hold permits of their driver's
//! budgets, and a log has at most one job of each kind under way.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

pub(crate) struct Inbox<T> {
    items: Mutex<VecDeque<T>>,
    arrived: Condvar,
    #[cfg(feature = "simulation")]
    arrived_for_tasks: tokio::sync::Notify,
}

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        Self {
            items: Mutex::default(),
            arrived: Condvar::new(),
            #[cfg(feature = "simulation")]
            arrived_for_tasks: tokio::sync::Notify::new(),
        }
    }
}

impl<T> Inbox<T> {
    pub(crate) fn push<I: Into<T>>(&self, item: I) {
        self.items.lock().push_back(item.into());
        self.arrived.notify_one();
        #[cfg(feature = "simulation")]
        self.arrived_for_tasks.notify_one();
    }

    /// For a task that stands in for a thread. Returns when taking an item would not block.
    #[cfg(feature = "simulation")]
    pub(crate) async fn has_item(&self) {
        while self.items.lock().is_empty() {
            self.arrived_for_tasks.notified().await;
        }
    }

    pub(crate) fn take_one(&self) -> T {
        let mut items = self.items.lock();
        self.arrived.wait_while(&mut items, |items| items.is_empty());
        items.pop_front().expect("the wait ended with an item")
    }

    /// Swaps all that waits into `empty`, once there is something or `time_limit` has run out.
    pub(crate) fn take_all(&self, empty: &mut VecDeque<T>, time_limit: Option<Duration>) {
        let mut items = self.items.lock();
        match time_limit {
            Some(time_limit) => {
                self.arrived.wait_while_for(&mut items, |items| items.is_empty(), time_limit);
            }
            None => self.arrived.wait_while(&mut items, |items| items.is_empty()),
        }
        std::mem::swap(&mut *items, empty);
    }
}
