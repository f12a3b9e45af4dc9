//! Keeps each log's newest records in memory, for the consumers that follow its end.
//!
//! A tail holds no more than its quota, which is a power of two. While the quota fits, appends and
//! reads touch only the log's own lock. A tail that needs more takes it from the node's
//! [`TailBudget`], or else halves a quota that would still be no smaller than its own. So the
//! quotas are max-min fair within a factor of two, whichever log was busy first.
//!
//! Locks are taken in this order: the budget, then one tail at a time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use fairtail_log::{Millis, Record};
use parking_lot::{Mutex, RwLock};

const MIN_QUOTA_BYTES: u64 = 1024;
/// One tail gets at most this part of the budget: 4 MiB by default.
const MAX_QUOTA_DIVISOR: u64 = 16;
/// A slow log would otherwise keep records that its readers have long passed.
const MAX_RECORD_AGE: Millis = 30_000;
/// A log stops caching when this many of the largest quotas have been appended with no read.
const UNREAD_QUOTAS: u64 = 4;

/// The memory that all tails of a node share.
pub(crate) struct TailBudget {
    max_quota: u64,
    next_tail_id: AtomicU64,
    holders: Mutex<QuotaHolders>,
    /// Written only under the lock. A tail reads this and `largest_quota` to see, without the lock,
    /// that a request would be refused.
    free_bytes: AtomicU64,
    largest_quota: AtomicU64,
}

#[derive(Default)]
struct QuotaHolders {
    /// By quota and id. A tail with no quota is not listed.
    by_quota: BTreeMap<(u64, u64), Arc<Buffer>>,
    /// The hits of the tails that have been unlisted.
    past_hits: u64,
}

pub(super) struct TailStats {
    pub bytes: u64,
    pub hits: u64,
}

/// One log's newest records that hold messages, with no gap.
pub(crate) struct Tail {
    id: u64,
    budget: Arc<TailBudget>,
    buffer: Arc<Buffer>,
    /// A consumer has read the log, or waited at its end, since the read credit was last renewed.
    was_read: AtomicBool,
}

/// The part of a tail that the budget can shrink.
#[derive(Default)]
struct Buffer {
    ring: RwLock<Ring>,
    hits: AtomicU64,
}

#[derive(Default)]
struct Ring {
    records: VecDeque<Record>,
    bytes: u64,
    /// Changes only under the budget's lock.
    quota: u64,
    /// How many more bytes are cached without another read.
    read_credit: u64,
}

impl Ring {
    fn evict_while(&mut self, should_evict: impl Fn(&Self, &Record) -> bool) {
        while self.records.front().is_some_and(|oldest| should_evict(self, oldest)) {
            self.bytes -= self.records.pop_front().map_or(0, |oldest| oldest.size());
        }
    }

    fn evict_to_quota(&mut self) {
        self.evict_while(|ring, _| ring.bytes > ring.quota);
    }

    /// A quota shrinks only when three quarters are unused, so that it does not flap.
    fn wanted_quota(&self, max_quota: u64) -> u64 {
        if (self.quota / 4..=self.quota).contains(&self.bytes) {
            return self.quota;
        }
        self.bytes.next_power_of_two().max(MIN_QUOTA_BYTES).min(max_quota)
    }

    /// The position of the record that holds `offset`.
    fn position_of(&self, offset: u64) -> Option<usize> {
        let position = self.records.partition_point(|record| record.next_offset() <= offset);
        self.records.get(position).filter(|record| record.first_offset <= offset).map(|_| position)
    }
}

impl TailBudget {
    pub(super) fn new(bytes: u64) -> Self {
        Self {
            max_quota: (bytes / MAX_QUOTA_DIVISOR).checked_ilog2().map_or(0, |bits| 1 << bits),
            next_tail_id: AtomicU64::new(0),
            holders: Mutex::default(),
            free_bytes: AtomicU64::new(bytes),
            largest_quota: AtomicU64::new(0),
        }
    }

    pub(super) fn stats(&self) -> TailStats {
        let holders = self.holders.lock();
        let buffers = || holders.by_quota.values();
        TailStats {
            bytes: buffers().map(|buffer| buffer.ring.read().bytes).sum(),
            hits: holders.past_hits + buffers().map(|b| b.hits.load(Relaxed)).sum::<u64>(),
        }
    }

    fn could_grant(&self, quota: u64, wanted: u64) -> bool {
        wanted <= quota + self.free_bytes.load(Relaxed) || wanted < self.largest_quota.load(Relaxed)
    }

    /// Gives the tail the quota that it wants if that is fair, and in any case evicts to its quota.
    fn request(&self, tail: &Tail, wanted: u64) {
        let holders = &mut *self.holders.lock();
        let quota = tail.buffer.ring.read().quota;
        let fits = || wanted <= quota + self.free_bytes.load(Relaxed);
        if !fits()
            && let Some((&(largest, id), buffer)) = holders.by_quota.last_key_value()
            && wanted < largest
        {
            let buffer = buffer.clone();
            self.set_quota(holders, id, &buffer, largest / 2);
        }
        self.set_quota(holders, tail.id, &tail.buffer, if fits() { wanted } else { quota });
    }

    fn set_quota(&self, holders: &mut QuotaHolders, id: u64, buffer: &Arc<Buffer>, quota: u64) {
        let mut ring = buffer.ring.write();
        let before = std::mem::replace(&mut ring.quota, quota);
        ring.evict_to_quota();
        holders.by_quota.remove(&(before, id));
        if quota > 0 {
            holders.by_quota.insert((quota, id), buffer.clone());
        } else {
            ring.records = VecDeque::new();
            holders.past_hits += buffer.hits.swap(0, Relaxed);
        }
        self.free_bytes.store(self.free_bytes.load(Relaxed) + before - quota, Relaxed);
        let largest = holders.by_quota.last_key_value().map_or(0, |(&(quota, _), _)| quota);
        self.largest_quota.store(largest, Relaxed);
    }
}

impl Tail {
    pub(crate) fn new(budget: Arc<TailBudget>) -> Self {
        let id = budget.next_tail_id.fetch_add(1, Relaxed);
        Self { id, budget, buffer: Arc::default(), was_read: AtomicBool::new(false) }
    }

    /// Adds the log's next record that holds messages. A log that nobody reads on this node, such
    /// as a queue's follower, caches nothing.
    pub(crate) fn push(&self, record: &Record) {
        let mut ring = self.buffer.ring.write();
        if ring.read_credit == 0 {
            if !self.was_read.swap(false, Relaxed) {
                drop(ring);
                return self.clear();
            }
            ring.read_credit = UNREAD_QUOTAS * self.budget.max_quota;
        }
        ring.read_credit = ring.read_credit.saturating_sub(record.size());
        ring.records.push_back(record.clone());
        ring.bytes += record.size();
        ring.evict_while(|_, oldest| oldest.time + MAX_RECORD_AGE < record.time);

        let wanted = ring.wanted_quota(self.budget.max_quota);
        if wanted != ring.quota && self.budget.could_grant(ring.quota, wanted) {
            drop(ring);
            self.budget.request(self, wanted);
        } else {
            ring.evict_to_quota();
        }
    }

    /// Drops the records, and returns the quota to the budget.
    pub(crate) fn clear(&self) {
        if self.buffer.ring.read().quota > 0 {
            self.budget.request(self, 0);
        }
    }

    /// Notes that the log has a consumer on this node, so that its next records are cached.
    pub(crate) fn note_reader(&self) {
        if !self.was_read.load(Relaxed) {
            self.was_read.store(true, Relaxed);
        }
    }

    pub(crate) fn first_offset(&self) -> Option<u64> {
        self.buffer.ring.read().records.front().map(|oldest| oldest.first_offset)
    }

    /// The record that holds `offset`.
    pub(crate) fn record_at(&self, offset: u64) -> Option<Record> {
        let ring = self.buffer.ring.read();
        let position = ring.position_of(offset)?;
        self.buffer.hits.fetch_add(1, Relaxed);
        ring.records.get(position).cloned()
    }

    /// About `bytes` of records, from the one that holds `offset`.
    pub(crate) fn records_from(&self, offset: u64, bytes: u64) -> Option<Vec<Record>> {
        let ring = self.buffer.ring.read();
        let position = ring.position_of(offset)?;
        self.buffer.hits.fetch_add(1, Relaxed);
        let mut taken = 0;
        let records = ring.records.range(position..).take_while(|record| {
            let wants_more = taken < bytes;
            taken += record.size();
            wants_more
        });
        Some(records.cloned().collect())
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use fairtail_log::{Kind, Payload};

    use super::*;

    const BUDGET: u64 = 64 << 20;
    const MAX_QUOTA: u64 = 4 << 20;
    static ZEROS: [u8; 1 << 20] = [0; 1 << 20];

    /// A log whose records each hold one message.
    struct TestLog {
        tail: Tail,
        next_offset: u64,
        time: Millis,
    }

    impl TestLog {
        fn new(budget: &Arc<TailBudget>) -> Self {
            Self { tail: Tail::new(budget.clone()), next_offset: 0, time: 0 }
        }

        fn append_unread(&mut self, count: u64, bytes: usize) {
            for _ in 0..count {
                let data = Bytes::from_static(&ZEROS[..bytes]);
                self.tail.push(&Record {
                    index: self.next_offset,
                    term: 1,
                    kind: Kind::Command,
                    time: self.time,
                    first_offset: self.next_offset,
                    payload: Payload { data, entries: 1, messages: 1, ..Payload::default() },
                    command: Bytes::new(),
                });
                self.next_offset += 1;
            }
        }

        fn append(&mut self, count: u64, bytes: usize) {
            for _ in 0..count {
                self.tail.note_reader();
                self.append_unread(1, bytes);
            }
        }

        fn cached_bytes(&self) -> u64 {
            self.tail.buffer.ring.read().bytes
        }
    }

    fn busy_logs(budget: &Arc<TailBudget>, count: usize) -> Vec<TestLog> {
        let mut logs: Vec<_> = (0..count).map(|_| TestLog::new(budget)).collect();
        logs.iter_mut().for_each(|log| log.append(500, 10_000));
        logs
    }

    #[test]
    fn a_newly_busy_log_gets_its_share_from_logs_that_have_gone_quiet() {
        let budget = Arc::new(TailBudget::new(BUDGET));
        for count in [17, 64, 200] {
            let logs = busy_logs(&budget, count);
            let smallest = logs.iter().map(TestLog::cached_bytes).min().unwrap();
            assert!(smallest >= BUDGET / count as u64 / 2, "{count} logs, one has {smallest}");
            assert!(budget.stats().bytes <= BUDGET);
        }
    }

    #[test]
    fn a_busy_log_gets_what_many_slow_ones_leave() {
        let budget = Arc::new(TailBudget::new(BUDGET));
        let mut slow: Vec<_> = (0..5000).map(|_| TestLog::new(&budget)).collect();
        slow.iter_mut().for_each(|log| log.append(3, 1000));
        assert!(busy_logs(&budget, 1)[0].cached_bytes() > MAX_QUOTA - 20_000);
        assert!(slow.iter().all(|log| log.tail.first_offset() == Some(0)));
    }

    #[test]
    fn steady_appends_and_reads_take_no_shared_lock_even_when_memory_is_short() {
        let budget = Arc::new(TailBudget::new(BUDGET));
        let (mut logs, mut follower) = (busy_logs(&budget, 40), TestLog::new(&budget));
        let locked = budget.holders.lock();
        let (done, finished) = std::sync::mpsc::channel();
        let worker = std::thread::spawn(move || {
            follower.append_unread(500, 10_000);
            for log in &mut logs {
                log.append(500, 10_000);
                log.tail.record_at(log.next_offset - 1).unwrap();
            }
            done.send(()).unwrap();
        });
        let outcome = finished.recv_timeout(std::time::Duration::from_secs(60));
        drop(locked);
        worker.join().unwrap();
        assert!(outcome.is_ok(), "an append waited for the node's lock");
    }

    #[test]
    fn a_log_caches_only_while_it_has_readers() {
        let budget = Arc::new(TailBudget::new(BUDGET));
        let mut log = TestLog::new(&budget);
        log.append_unread(100, 10_000);
        assert_eq!(log.cached_bytes(), 0);

        // A reader that pauses, or a log that goes idle in between, does not turn caching off.
        log.tail.note_reader();
        log.append_unread(100, 10_000);
        assert_eq!(log.tail.first_offset(), Some(100));
        log.tail.clear();
        log.append_unread(1, 10_000);
        assert_eq!(log.tail.first_offset(), Some(200));

        log.append_unread(UNREAD_QUOTAS * MAX_QUOTA / 10_000, 10_000);
        assert_eq!((log.cached_bytes(), budget.free_bytes.load(Relaxed)), (0, BUDGET));
    }

    #[test]
    fn any_mix_stays_within_the_budget_and_has_no_gap() {
        let mut rng = fastrand::Rng::with_seed(1);
        let budget = Arc::new(TailBudget::new(BUDGET / 16));
        let mut logs: Vec<_> = (0..60).map(|_| TestLog::new(&budget)).collect();
        let mut hits = 0;
        for _ in 0..20_000 {
            let log = &mut logs[rng.usize(..60)];
            let bytes = 1 << rng.u32(..20);
            match rng.u8(..40) {
                0 => *log = TestLog::new(&budget),
                1 => log.tail.clear(),
                2 => log.time += MAX_RECORD_AGE + 1,
                3..10 => log.append_unread(rng.u64(..20), bytes),
                _ => log.append(rng.u64(..20), bytes),
            }
            if let Some(first) = log.tail.first_offset() {
                let records = log.tail.records_from(first, u64::MAX).unwrap();
                assert!(records.iter().map(|r| r.first_offset).eq(first..log.next_offset));
                hits += 1;
            }
            assert!(logs.iter().map(TestLog::cached_bytes).sum::<u64>() <= BUDGET / 16);
        }
        drop(logs);
        assert_eq!((budget.free_bytes.load(Relaxed), budget.stats().hits), (BUDGET / 16, hits));
    }
}
