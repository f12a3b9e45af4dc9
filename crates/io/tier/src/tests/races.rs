//! Requests that fail, hang, or are overtaken by a change of the log.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::{Fixture, LOG, Writer, next_offset};
use crate::archive::FANOUT;
use crate::name::ObjectKind;
use crate::{ArchiveRound, Claim, Error, Fault, Operation};

impl Fixture {
    /// The next such request waits until the result is dropped.
    fn stall(&self, operation: Operation) -> oneshot::Sender<()> {
        let (release, released) = oneshot::channel();
        *self.trap.lock() = Some((operation, Fault::Stall(released)));
        release
    }

    /// Spawns `work`, and returns once the store has stalled its first get.
    async fn spawn_stalled<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> (oneshot::Sender<()>, JoinHandle<T>) {
        let release = self.stall(Operation::Get);
        let task = tokio::spawn(work);
        while self.trap.lock().is_some() {
            assert!(!task.is_finished(), "the task did not read from the store");
            tokio::task::yield_now().await;
        }
        (release, task)
    }
}

impl Writer {
    async fn with_fragments(count: u64, local_cache: u64) -> Self {
        let mut writer = Self::new(local_cache).await;
        (0..count).for_each(|_| writer.write_segment(1, 8));
        writer.archive().await;
        writer
    }

    async fn keep(&mut self, fragments: u64) {
        self.retention.max_bytes =
            Some(fragments * self.view.manifest().root[0].span.message_bytes());
        self.archive().await;
    }

    /// Begins a seek for this offset, or its time, and returns once the store has stalled it.
    async fn stalled_seek(
        &self,
        offset: u64,
        is_by_time: bool,
    ) -> (oneshot::Sender<()>, JoinHandle<Result<Option<u64>, Error>>) {
        let (tier, view) = (self.fixture.tier.clone(), self.view.clone());
        let seek = async move {
            if is_by_time {
                return tier.offset_at(&view, 20 * offset + 1).await.map(Some);
            }
            Ok(tier.record_at(&view, offset).await?.map(|record| record.first_offset))
        };
        self.fixture.spawn_stalled(seek).await
    }
}

#[tokio::test]
async fn a_seek_that_a_change_of_the_tree_overtakes_finds_what_a_scan_would() {
    let fanout = FANOUT as u64;
    let mut writer = Writer::with_fragments(2 * fanout, 0).await;
    let has_node = |writer: &Writer| writer.view.manifest().root.iter().any(|e| e.level > 0);
    let mut seeks = Vec::new();
    for offset in [0, 1, fanout - 1, fanout, fanout + 1, 2 * fanout - 1] {
        seeks.push((offset, writer.stalled_seek(offset, offset % 2 == 1).await));
    }
    assert!(!has_node(&writer));
    (0..fanout / 4).for_each(|_| writer.write_segment(1, 8));
    writer.archive().await;
    assert!(has_node(&writer));
    for (offset, (release, seek)) in seeks {
        drop(release);
        assert_eq!(seek.await.unwrap().unwrap(), Some(offset));
    }

    // Retention now unpacks the node and deletes it, with the fragments that two of these want.
    let start = fanout + 100;
    // The node is read first, or retention would share the fetch that is stalled.
    assert_eq!(next_offset(&mut writer.cursor(start)).await, start);
    let cases = [(start + 1, true, Some(start + 1)), (2, true, Some(start)), (3, false, None)];
    let mut seeks = Vec::new();
    for (offset, is_by_time, expected) in cases {
        seeks.push((expected, writer.stalled_seek(offset, is_by_time).await));
    }
    writer.keep(writer.view.offsets().end - start).await;
    assert!(!has_node(&writer) && writer.view.offsets().start == start);
    for (expected, (release, seek)) in seeks {
        drop(release);
        assert_eq!(seek.await.unwrap().unwrap(), expected);
    }
}

#[tokio::test]
async fn eviction_and_retention_at_every_place_skip_only_what_is_dropped() {
    for (place, kept) in (0..6).flat_map(|place| (1..=6).map(move |kept| (place, kept))) {
        let mut writer = Writer::with_fragments(6, u64::MAX).await;
        let mut cursor = writer.cursor(0);
        for offset in 0..place {
            assert_eq!(next_offset(&mut cursor).await, offset);
        }
        writer.fixture.tier.release(u64::MAX);
        assert!(writer.fixture.dir.segments().unwrap().is_empty());
        writer.keep(kept).await;
        writer.write_segment(2, 8);
        for offset in place.max(6 - kept)..8 {
            assert_eq!(next_offset(&mut cursor).await, offset);
        }
    }
}

#[tokio::test]
async fn a_segment_that_a_later_snapshot_frees_before_its_upload_is_not_reported_missing() {
    let mut writer = Writer::new(0).await;
    (0..3).for_each(|_| writer.write_segment(1, 8));
    writer.needed = Some((0..3).collect());
    let overtaken = writer.plan_round().unwrap();
    writer.needed = Some([0, 2].into_iter().collect());
    writer.plan_round();
    let outcome = writer.fixture.tier.clone().archive(overtaken).await;
    assert!(outcome.failure.is_none(), "{:?}", outcome.failure);
    assert!(outcome.has_left_orphans);
    writer.view.edit(&outcome.edit.unwrap());
    assert!(writer.view.has_unstored());
    writer.archive().await;
    let stored = writer.view.manifest().root.clone();
    assert_eq!(Vec::from_iter(stored.iter().map(|extent| extent.span.first_offset)), [0, 2]);
}

#[tokio::test]
async fn a_segment_that_is_freed_during_its_round_is_no_failure_and_a_sweep_follows() {
    let mut writer = Writer::new(0).await;
    (0..3).for_each(|_| writer.write_segment(1, 8));
    writer.needed = Some((0..3).collect());
    let (tier, overtaken) = (writer.fixture.tier.clone(), writer.plan_round().unwrap());
    // The round picks its segments, and then reads the claim.
    let (release, round) = writer.fixture.spawn_stalled(tier.clone().archive(overtaken)).await;
    writer.needed = Some([0, 2].into_iter().collect());
    writer.plan_round();
    drop(release);
    let outcome = round.await.unwrap();
    assert!(outcome.failure.is_none(), "{:?}", outcome.failure);
    assert!(outcome.has_left_orphans && !outcome.has_swept);
    writer.view.edit(&outcome.edit.unwrap());

    // The last segment is in the store, unlisted, and is now freed too.
    let fragments = async || {
        let listed = tier.store().unwrap().objects_of(LOG, None).await.unwrap();
        listed.iter().filter(|(name, _)| name.kind == ObjectKind::Segment).count()
    };
    assert_eq!(fragments().await, 2);
    writer.write_segment(1, 8);
    writer.needed = Some([0, 3].into_iter().collect());
    while let Some(round) = writer.plan_round() {
        let outcome = tier.clone().archive(ArchiveRound { suspects_orphans: true, ..round }).await;
        writer.view.edit(&outcome.edit.unwrap());
    }
    assert_eq!((fragments().await, writer.view.manifest().root.len()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_get_and_a_put_that_hang_end_at_their_deadline_and_hold_up_no_other() {
    let mut writer = Writer::with_fragments(3, 0).await;
    let began = tokio::time::Instant::now();
    let (_get, seek) = writer.stalled_seek(0, false).await;
    writer.write_segment(1, 8);
    let _put = writer.fixture.stall(Operation::Put);
    let others = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let mut cursor = writer.cursor(1);
        for offset in 1..4 {
            assert_eq!(next_offset(&mut cursor).await, offset);
        }
        assert!(began.elapsed() < Duration::from_secs(2));
    };
    let both = async { tokio::join!(writer.round(), seek, others) };
    let (round, seek, ()) = tokio::time::timeout(Duration::from_secs(61), both).await.unwrap();
    for error in [round.unwrap().failure.unwrap(), seek.unwrap().unwrap_err()] {
        assert!(error.to_string().contains("did not answer in time"), "{error}");
    }
    writer.archive().await;
    assert!(!writer.view.has_unstored());
    assert_eq!(next_offset(&mut writer.cursor(0)).await, 0);
}

#[tokio::test]
async fn a_claim_whose_put_fails_is_read_back_before_it_is_judged() {
    let fixture = Fixture::new(0).await;
    let (store, ours) = (fixture.tier.store().unwrap(), Claim { cluster: 1, generation: 1 });
    *fixture.trap.lock() = Some((Operation::Put, Fault::Refuse));
    assert!(matches!(store.claim(ours).await, Err(Error::Store { .. })));
    *fixture.trap.lock() = Some((Operation::Put, Fault::Conflict));
    assert!(matches!(store.claim(ours).await, Err(Error::Store { .. })));
    *fixture.trap.lock() = Some((Operation::Put, Fault::LoseReply));
    store.claim(ours).await.unwrap();
    store.claim(ours).await.unwrap();
    assert!(matches!(store.claim(Claim { cluster: 2, ..ours }).await, Err(Error::Foreign)));
}
