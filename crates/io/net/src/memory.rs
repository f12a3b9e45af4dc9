//! Bounds the memory that clients keep a node waiting with: replies that they have not read, and
//! requests that they have not finished.
//!
//! Making new clients wait for memory would let a few stalled ones hold up all others. So memory
//! that a connection needs is always granted, and the connection that has held memory the longest
//! is evicted to make room. Large replies could evict each other endlessly, so they wait below that
//! limit, and evict only stalled connections. Memory that only adds speed is a loan from a pool,
//! and may be refused.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// While memory is tight, a connection that holds some for longer than this is evicted.
const HOLD_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection that has made no progress for this long may be evicted for a large reply.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Half of the total is for [`MemoryAccount::hold`], a quarter for loans, and a quarter for HTTP
/// bodies.
pub struct ClientMemory {
    total: usize,
    /// A pool for each [`LoanPurpose`], so that neither can starve the other.
    loan_pools: [Arc<Semaphore>; 2],
    holds: Mutex<Holds>,
    is_tight: AtomicBool,
    large_replies: tokio::sync::Mutex<()>,
}

pub enum LoanPurpose {
    Input,
    ReadAhead,
}

#[derive(Default)]
struct Holds {
    oldest_first: BTreeMap<u64, Hold>,
    bytes: usize,
    last_id: u64,
}

struct Hold {
    bytes: usize,
    since: Instant,
    holder: Arc<Holder>,
}

struct Holder {
    evicted: CancellationToken,
    wrote_at: Mutex<Instant>,
}

/// One connection's use of the memory.
#[derive(Clone)]
pub struct MemoryAccount {
    memory: Arc<ClientMemory>,
    holder: Arc<Holder>,
}

/// Memory that counts until this is dropped.
pub struct HeldMemory {
    memory: Arc<ClientMemory>,
    id: u64,
}

pub type MemoryLoan = OwnedSemaphorePermit;

impl ClientMemory {
    pub fn new(total: usize) -> Arc<Self> {
        let loan_pools = [(); 2].map(|()| Arc::new(Semaphore::new(total / 8)));
        Arc::new(Self {
            total,
            loan_pools,
            holds: Mutex::default(),
            is_tight: AtomicBool::default(),
            large_replies: tokio::sync::Mutex::default(),
        })
    }

    pub fn for_bodies(&self) -> usize {
        self.total / 4
    }

    pub fn account(self: &Arc<Self>) -> MemoryAccount {
        let holder = Holder { evicted: CancellationToken::new(), wrote_at: Instant::now().into() };
        MemoryAccount { memory: self.clone(), holder: Arc::new(holder) }
    }

    /// Whether a large reply fits. Stalled connections are evicted to make it fit.
    pub fn has_room(&self) -> bool {
        if !self.is_tight.load(Relaxed) {
            return true;
        }
        let holds = &mut *self.holds.lock();
        let now = Instant::now();
        let limit = self.total / 8 * 3;
        self.make_room(holds, now);
        while holds.bytes > limit
            && let Some((_, stalled)) =
                holds.oldest_first.extract_if(.., |_, hold| hold.has_stalled(now)).next()
        {
            holds.bytes -= stalled.bytes;
            stalled.holder.evicted.cancel();
        }
        self.update_tightness(holds);
        holds.bytes <= limit
    }

    /// The newest hold stays, so one reply that is larger than the limit can still be sent.
    fn make_room(&self, holds: &mut Holds, now: Instant) {
        while holds.oldest_first.len() > 1
            && let Some(oldest) = holds.oldest_first.first_entry()
        {
            let is_overdue = now - oldest.get().since > HOLD_TIMEOUT;
            if holds.bytes <= self.total / if is_overdue { 4 } else { 2 } {
                break;
            }
            let oldest = oldest.remove();
            holds.bytes -= oldest.bytes;
            oldest.holder.evicted.cancel();
        }
        self.update_tightness(holds);
    }

    fn update_tightness(&self, holds: &Holds) {
        self.is_tight.store(holds.bytes > self.total / 4, Relaxed);
    }
}

impl Hold {
    fn has_stalled(&self, now: Instant) -> bool {
        now - self.since.max(*self.holder.wrote_at.lock()) > STALL_TIMEOUT
    }
}

impl MemoryAccount {
    pub fn hold(&self, bytes: usize) -> HeldMemory {
        let memory = self.memory.clone();
        let since = Instant::now();
        let mut holds = self.memory.holds.lock();
        holds.last_id += 1;
        holds.bytes += bytes;
        let id = holds.last_id;
        holds.oldest_first.insert(id, Hold { bytes, since, holder: self.holder.clone() });
        memory.make_room(&mut holds, since);
        HeldMemory { memory, id }
    }

    /// Like [`Self::hold`], but waits for room in FIFO order. For large replies.
    pub async fn hold_when_free(&self, bytes: usize) -> HeldMemory {
        let _first_in_line = self.memory.large_replies.lock().await;
        while !self.memory.has_room() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.hold(bytes)
    }

    /// Records that the socket has made progress, so the connection is not stalled.
    pub fn note_progress(&self) {
        *self.holder.wrote_at.lock() = Instant::now();
    }

    pub fn borrow(&self, purpose: LoanPurpose, bytes: usize) -> Option<MemoryLoan> {
        let pool = self.memory.loan_pools[purpose as usize].clone();
        pool.try_acquire_many_owned(bytes.try_into().ok()?).ok()
    }

    /// Whether connections should hold as little as they can.
    pub fn is_tight(&self) -> bool {
        self.memory.is_tight.load(Relaxed)
    }

    /// Returns when the connection must be closed at once.
    pub async fn evicted(&self) {
        self.holder.evicted.cancelled().await;
        tracing::warn!("closing a connection that is too slow: see --max-client-memory");
    }
}

impl Drop for HeldMemory {
    fn drop(&mut self) {
        let mut holds = self.memory.holds.lock();
        holds.bytes -= holds.oldest_first.remove(&self.id).map_or(0, |hold| hold.bytes);
        self.memory.update_tightness(&holds);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evicted<const N: usize>(accounts: &[MemoryAccount; N]) -> [bool; N] {
        accounts.each_ref().map(|account| account.holder.evicted.is_cancelled())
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

    #[tokio::test(start_paused = true)]
    async fn a_large_reply_waits_for_those_who_read_and_closes_those_who_do_not() {
        let memory = ClientMemory::new(800);
        let accounts = std::array::from_fn(|_| memory.account());
        let _held = [accounts[0].hold(160), accounts[1].hold(160)];
        let mut waiting = std::pin::pin!(accounts[2].hold_when_free(60));
        let mut wait_while_reading = async |readers: usize| {
            for _ in 0..10 {
                accounts[..readers].iter().for_each(MemoryAccount::note_progress);
                if tokio::time::timeout(STALL_TIMEOUT / 2, &mut waiting).await.is_ok() {
                    return true;
                }
            }
            false
        };
        assert_eq!((wait_while_reading(2).await, evicted(&accounts)), (false, [false; 3]));
        assert_eq!((wait_while_reading(1).await, evicted(&accounts)), (true, [false, true, false]));
    }

    #[test]
    fn stalled_holders_do_not_keep_memory_tight_for_good() {
        let memory = ClientMemory::new(200);
        let accounts = std::array::from_fn(|_| memory.account());
        let _held = accounts.each_ref().map(|account| account.hold(30));
        assert!(accounts[0].is_tight());
        memory.make_room(&mut memory.holds.lock(), Instant::now() + 2 * HOLD_TIMEOUT);
        assert_eq!((evicted(&accounts), accounts[0].is_tight()), ([true, true, false], false));
    }
}
