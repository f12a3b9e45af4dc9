//! Bounds the memory that clients keep a node waiting with: replies that they have not read, and
//! requests that they have not finished.
//!
//! Having new clients wait for room would let a few that have stalled hold up all others. So what
//! a connection cannot do without is always granted, and room is made by closing the connection
//! that has held memory the longest. What only adds speed is lent from a pool, and may be refused.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// While memory is tight, nobody may hold any for longer.
const LONGEST_HOLD: Duration = Duration::from_secs(30);

/// Half of it is for [`Account::hold`], a quarter is lent, and a quarter is for HTTP bodies.
pub struct ClientMemory {
    total: usize,
    spare: Arc<Semaphore>,
    holds: Mutex<Holds>,
    is_tight: AtomicBool,
}

#[derive(Default)]
struct Holds {
    oldest_first: BTreeMap<u64, Hold>,
    bytes: usize,
    count: u64,
}

struct Hold {
    bytes: usize,
    since: Instant,
    evicted: CancellationToken,
}

/// One connection's use of the memory.
#[derive(Clone)]
pub struct Account {
    memory: Arc<ClientMemory>,
    evicted: CancellationToken,
}

/// Memory that counts until this is dropped.
pub struct Held {
    memory: Arc<ClientMemory>,
    number: u64,
}

pub type Lent = OwnedSemaphorePermit;

impl ClientMemory {
    pub fn new(total: usize) -> Arc<Self> {
        let (spare, (holds, is_tight)) = (Arc::new(Semaphore::new(total / 4)), Default::default());
        Arc::new(Self { total, spare, holds, is_tight })
    }

    pub fn for_bodies(&self) -> usize {
        self.total / 4
    }

    pub fn account(self: &Arc<Self>) -> Account {
        Account { memory: self.clone(), evicted: CancellationToken::new() }
    }

    /// The newest hold stays, so one reply that is larger than the limit can still be sent.
    fn make_room(&self, holds: &mut Holds, now: Instant) {
        while holds.oldest_first.len() > 1
            && let Some(oldest) = holds.oldest_first.first_entry()
        {
            let is_overdue = now - oldest.get().since > LONGEST_HOLD;
            if holds.bytes <= self.total / if is_overdue { 4 } else { 2 } {
                break;
            }
            let oldest = oldest.remove();
            holds.bytes -= oldest.bytes;
            oldest.evicted.cancel();
        }
        self.note_level(holds);
    }

    fn note_level(&self, holds: &Holds) {
        self.is_tight.store(holds.bytes > self.total / 4, Relaxed);
    }
}

impl Account {
    pub fn hold(&self, bytes: usize) -> Held {
        let (memory, since) = (self.memory.clone(), Instant::now());
        let mut holds = self.memory.holds.lock();
        holds.count += 1;
        holds.bytes += bytes;
        let number = holds.count;
        holds.oldest_first.insert(number, Hold { bytes, since, evicted: self.evicted.clone() });
        memory.make_room(&mut holds, since);
        Held { memory, number }
    }

    pub fn borrow(&self, bytes: usize) -> Option<Lent> {
        self.memory.spare.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()
    }

    /// Whether connections should hold as little as they can.
    pub fn is_tight(&self) -> bool {
        self.memory.is_tight.load(Relaxed)
    }

    /// Returns when the connection must be closed at once.
    pub async fn evicted(&self) {
        self.evicted.cancelled().await;
        tracing::warn!("closing a connection that is too slow: see --max-client-memory");
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut holds = self.memory.holds.lock();
        holds.bytes -= holds.oldest_first.remove(&self.number).map_or(0, |hold| hold.bytes);
        self.memory.note_level(&holds);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evicted<const N: usize>(accounts: &[Account; N]) -> [bool; N] {
        accounts.each_ref().map(|account| account.evicted.is_cancelled())
    }

    #[test]
    fn the_oldest_holder_makes_room_and_what_was_returned_does_not_count() {
        let memory = ClientMemory::new(200);
        let accounts = std::array::from_fn(|_| memory.account());
        drop(accounts[0].hold(90));
        let _held = [accounts[1].hold(20), accounts[2].hold(60), accounts[0].hold(20)];
        assert_eq!(evicted(&accounts), [false; 4]);
        let _held = accounts[3].hold(20);
        assert_eq!(evicted(&accounts), [false, true, false, false]);
        let _held = accounts[3].hold(500);
        assert_eq!(evicted(&accounts)[..3], [true; 3]);
    }

    #[test]
    fn stalled_holders_do_not_keep_memory_tight_for_good() {
        let memory = ClientMemory::new(200);
        let accounts = std::array::from_fn(|_| memory.account());
        let _held = accounts.each_ref().map(|account| account.hold(30));
        assert!(accounts[0].is_tight());
        memory.make_room(&mut memory.holds.lock(), Instant::now() + 2 * LONGEST_HOLD);
        assert_eq!((evicted(&accounts), accounts[0].is_tight()), ([true, true, false], false));
    }
}
