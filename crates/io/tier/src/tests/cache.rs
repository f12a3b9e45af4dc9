//! What the block cache keeps, and what may evict it.

use fairtail_log::Kind;
use fairtail_machine::Residence;

use super::{Fixture, Writer, next_offset};

const CACHE_BYTES: u64 = 64 << 20;
const MESSAGE_BYTES: usize = 100_000;
const MESSAGES_PER_SEGMENT: u64 = 60;

impl Writer {
    /// A log whose segments of 6 MB are only in the store.
    async fn with_backlog(segments: u64) -> Self {
        let mut writer = Self::on(Fixture::with_block_cache(0, CACHE_BYTES).await);
        for _ in 0..segments {
            writer.write_segment(MESSAGES_PER_SEGMENT as usize, MESSAGE_BYTES);
        }
        writer.archive().await;
        writer.fixture.tier.release(u64::MAX);
        writer
    }

    fn is_prefetched(&self, offset: u64) -> bool {
        matches!(self.fixture.tier.residence(&self.view, offset), Residence::Warm(..))
    }

    /// Reads a message, and returns whether it came from memory.
    async fn is_hit(&self, offset: u64) -> bool {
        let tier = &self.fixture.tier;
        let before = tier.cache_stats();
        let record = tier.record_at(&self.view, offset).await.unwrap().unwrap();
        assert_eq!(record.payload.body(0).unwrap()[..8], offset.to_be_bytes());
        let after = tier.cache_stats();
        assert_eq!(after.hits + after.misses, before.hits + before.misses + 1);
        after.hits > before.hits
    }
}

#[tokio::test]
async fn a_miss_in_the_open_segment_hits_next_time_although_the_segment_grows() {
    let mut writer = Writer::new(0).await;
    let write_uncached = |writer: &mut Writer| {
        writer.write(Kind::Command, 80);
        writer.view.clear_tail();
    };
    (0..3).for_each(|_| write_uncached(&mut writer));
    assert!(!writer.is_hit(0).await);
    write_uncached(&mut writer);
    assert!(writer.is_hit(0).await && writer.is_hit(2).await);

    // The cached block ends before this message, and before this time.
    assert!(!writer.is_hit(3).await);
    assert!(writer.is_hit(3).await);
    (0..2).for_each(|_| write_uncached(&mut writer));
    assert_eq!(writer.fixture.tier.offset_at(&writer.view, 55).await.unwrap(), 5);
}

#[tokio::test]
async fn a_replica_caches_its_tail_once_it_has_a_reader() {
    let mut writer = Writer::new(0).await;
    (0..10).for_each(|_| writer.write(Kind::Command, 800));
    assert_eq!(writer.fixture.tier.cache_stats().tail_bytes, 0);
    assert_eq!(next_offset(&mut writer.cursor(9)).await, 9);
    writer.write(Kind::Command, 800);
    assert!(writer.view.tail_record(10).is_some());
    assert!(writer.is_hit(10).await);
}

#[tokio::test]
async fn a_replay_evicts_neither_a_live_tail_nor_a_prefetched_backlog() {
    let mut writer = Writer::with_backlog(12).await;
    let (tier, end) = (writer.fixture.tier.clone(), writer.view.offsets().end);
    let prefetched = 0..3 * MESSAGES_PER_SEGMENT;
    for offset in prefetched.clone() {
        tier.prefetch(&writer.view, offset).await.unwrap();
    }
    writer.view.note_reader();
    writer.write(Kind::Command, 800);

    let mut cursor = writer.cursor(0);
    let mut peak_read_ahead = 0;
    for offset in 0..end {
        assert_eq!(next_offset(&mut cursor).await, offset);
        let stats = tier.cache_stats();
        assert!(
            stats.tail_bytes + stats.block_bytes + stats.read_ahead_bytes <= stats.capacity_bytes
        );
        peak_read_ahead = stats.read_ahead_bytes.max(peak_read_ahead);
    }
    assert_eq!(peak_read_ahead, 24 << 20, "the replay used its whole share");
    for offset in prefetched.chain([end]) {
        assert!(writer.is_hit(offset).await, "{offset}");
    }
}

#[tokio::test]
async fn a_backlog_larger_than_the_cache_is_read_once_with_pieces_fetched_ahead() {
    let writer = Writer::with_backlog(12).await;
    let (tier, end) = (&writer.fixture.tier, writer.view.offsets().end);
    let mut fetched_bytes = 0;
    for offset in 0..end {
        fetched_bytes += tier.prefetch(&writer.view, offset).await.unwrap().1;
        // Three pieces ahead, as a queue with several tenants would.
        fetched_bytes += tier.prefetch(&writer.view, (offset + 30).min(end - 1)).await.unwrap().1;
        assert!(writer.is_prefetched(offset) && writer.is_hit(offset).await, "{offset}");
        assert!(tier.cache_stats().block_bytes <= CACHE_BYTES * 2 / 5);
    }
    assert!(fetched_bytes < end * MESSAGE_BYTES as u64 * 101 / 100, "{fetched_bytes}");
}

#[tokio::test]
async fn a_message_larger_than_the_cache_can_still_be_prefetched() {
    let mut writer = Writer::on(Fixture::with_block_cache(0, 1 << 20).await);
    (0..2).for_each(|_| writer.write_segment(1, 2_000_000));
    writer.archive().await;
    writer.fixture.tier.release(u64::MAX);
    for offset in 0..2 {
        assert!(!writer.is_prefetched(offset));
        writer.fixture.tier.prefetch(&writer.view, offset).await.unwrap();
        assert!(writer.is_prefetched(offset));
    }
}

#[tokio::test]
async fn a_trim_keeps_only_what_was_used_since_the_last_one() {
    let writer = Writer::with_backlog(2).await;
    let (tier, used, unused) = (&writer.fixture.tier, 0, MESSAGES_PER_SEGMENT);
    for offset in [used, unused] {
        tier.prefetch(&writer.view, offset).await.unwrap();
    }
    tier.trim_caches();
    assert!(writer.is_hit(used).await);
    tier.trim_caches();
    assert!(writer.is_prefetched(used) && !writer.is_prefetched(unused));
    tier.trim_caches();
    tier.trim_caches();
    assert_eq!(tier.cache_stats().block_bytes, 0);
}
