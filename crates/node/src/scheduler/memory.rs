//! A bound on the bytes that requests hold, of which no log can take all.
//!
//! A log may hold as much as is still free, like a port in a switch with a shared buffer. So one
//! stalled log holds half, and any number of them leave as much free as one of them holds.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use fairtail_log::LogId;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::budget::MIN_CHARGE;

pub(crate) struct FairBudget {
    state: Arc<Mutex<State>>,
    /// A larger request is charged only this, so that it can be admitted at all.
    max_charge: usize,
}

struct State {
    free: usize,
    /// Only the logs that hold or wait for something.
    shares: HashMap<LogId, Share>,
    /// The logs that wait, by how much must be free for their next request.
    blocked: BTreeSet<(usize, LogId)>,
}

#[derive(Default)]
struct Share {
    held: usize,
    waiting: VecDeque<(usize, oneshot::Sender<MemoryPermit>)>,
}

pub(crate) struct MemoryPermit {
    state: Arc<Mutex<State>>,
    log: LogId,
    bytes: usize,
}

impl FairBudget {
    pub(crate) fn new(bytes: usize) -> Self {
        let state = State { free: bytes, shares: HashMap::default(), blocked: BTreeSet::new() };
        Self { state: Arc::new(Mutex::new(state)), max_charge: bytes / 8 }
    }

    /// One log's requests are admitted in order.
    pub(crate) async fn acquire(&self, log: LogId, bytes: usize) -> MemoryPermit {
        let bytes = bytes.clamp(MIN_CHARGE, self.max_charge);
        let permit = {
            let state = &mut *self.state.lock();
            let share = state.shares.entry(log).or_default();
            if share.waiting.is_empty() && share.held + bytes <= state.free {
                share.held += bytes;
                state.free -= bytes;
                return MemoryPermit { state: self.state.clone(), log, bytes };
            }
            let (grant, permit) = oneshot::channel();
            state.change_share(log, |share| {
                // The callers of a log that stays stalled give up, and others take their place.
                while share.waiting.pop_front_if(|(_, grant)| grant.is_closed()).is_some() {}
                share.waiting.push_back((bytes, grant));
            });
            permit
        };
        admit_waiting(&self.state);
        permit.await.expect("a caller that waits is never dropped")
    }
}

impl Share {
    fn needed(&self) -> Option<usize> {
        self.waiting.front().map(|(bytes, _)| self.held + bytes)
    }
}

impl State {
    fn change_share<T>(&mut self, log: LogId, change: impl FnOnce(&mut Share) -> T) -> T {
        let share = self.shares.get_mut(&log).expect("it holds or waits for something");
        if let Some(needed) = share.needed() {
            self.blocked.remove(&(needed, log));
        }
        let outcome = change(share);
        if let Some(needed) = share.needed() {
            self.blocked.insert((needed, log));
        } else if share.held == 0 {
            self.shares.remove(&log);
        }
        outcome
    }

    /// Charges the next request that fits, and returns it.
    fn admit_next(&mut self) -> Option<(LogId, usize, oneshot::Sender<MemoryPermit>)> {
        loop {
            let &(_, log) = self.blocked.first().filter(|&&(needed, _)| needed <= self.free)?;
            let admitted = self.change_share(log, |share| {
                let first = share.waiting.pop_front().filter(|(_, grant)| !grant.is_closed());
                first.inspect(|(bytes, _)| share.held += bytes)
            });
            if let Some((bytes, grant)) = admitted {
                self.free -= bytes;
                return Some((log, bytes, grant));
            }
        }
    }
}

fn admit_waiting(state: &Arc<Mutex<State>>) {
    loop {
        // The lock is let go first, since a permit that nobody takes is dropped here.
        let Some((log, bytes, grant)) = state.lock().admit_next() else { return };
        let _ = grant.send(MemoryPermit { state: state.clone(), log, bytes });
    }
}

impl Drop for MemoryPermit {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.free += self.bytes;
        state.change_share(self.log, |share| share.held -= self.bytes);
        if !state.blocked.is_empty() {
            drop(state);
            admit_waiting(&self.state);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const REQUEST: usize = 1000;

    fn fill(budget: &FairBudget, log: u64) -> Vec<MemoryPermit> {
        std::iter::from_fn(|| budget.acquire(LogId(log), REQUEST).now_or_never()).collect()
    }

    #[test]
    fn stalled_logs_leave_room_for_a_healthy_one_and_give_all_back() {
        let budget = FairBudget::new(1000 * REQUEST);
        let stalled: Vec<_> = (1..=5).map(|log| fill(&budget, log)).collect();
        assert_eq!(stalled[0].len(), 500);
        assert!(fill(&budget, 0).len() >= 15);
        drop(stalled);
        let state = budget.state.lock();
        assert_eq!(state.free, 1000 * REQUEST);
        assert!(state.shares.is_empty() && state.blocked.is_empty());
    }

    #[test]
    fn requests_of_one_log_are_admitted_in_order_whatever_their_size() {
        let budget = FairBudget::new(1000 * REQUEST);
        let mut held = fill(&budget, 1);
        let mut large = Box::pin(budget.acquire(LogId(1), usize::MAX));
        let mut small = Box::pin(budget.acquire(LogId(1), REQUEST));
        assert!((&mut large).now_or_never().is_none() && (&mut small).now_or_never().is_none());
        held.truncate(490);
        assert!((&mut small).now_or_never().is_none());
        held.clear();
        assert!(large.now_or_never().is_some() && small.now_or_never().is_some());
    }
}
