//! Raft's messages, snapshots, and the liveness of nodes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_log::{LogId, Position, RaftConfig, envelope};
use fairtail_raft::{PeerMessage, Peers, Wire};
use fairtail_tier::{Checkpoint, Snapshot};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::test_network::Direction::{FromDialler, ToDialler};
use super::test_network::{MIB, Pair, echo, filled, settle};
use crate::proto::ConnectionKind::{Appends, Calls, Control, Snapshots};
use crate::{InboxFull, RaftHandler};

const LOG_KIND: u8 = 1;
// The numbers of these kinds of message on the wire.
const APPEND: u32 = 1;
const VOTE: u32 = 3;
const SNAPSHOT: u32 = 9;

/// Stands for the second node's drivers.
#[derive(Default)]
struct Recorder {
    messages: Mutex<Vec<Wire>>,
    /// Whether the first node was live, after each change.
    liveness: Mutex<Vec<bool>>,
    is_full: Mutex<bool>,
}

impl RaftHandler for Recorder {
    fn deliver(&self, log: LogId, message: PeerMessage, _: usize) -> Result<(), InboxFull> {
        if *self.is_full.lock() {
            return Err(InboxFull);
        }
        self.messages.lock().push(message.into_wire(log));
        Ok(())
    }

    fn peers_changed(&self, peers: &Arc<Peers>) {
        self.liveness.lock().push(peers.is_live(1));
    }
}

impl Recorder {
    /// The log, kind and index of each message since the last call.
    fn take(&self) -> Vec<(u64, u32, u64)> {
        self.messages.lock().drain(..).map(|wire| (wire.log, wire.kind, wire.index)).collect()
    }
}

async fn start() -> (Pair, Arc<Recorder>) {
    let pair = Pair::start(echo).await;
    let recorder = Arc::new(Recorder::default());
    pair.second.add_handler(LOG_KIND, recorder.clone());
    (pair, recorder)
}

fn wire(log: u64, kind: u32, index: u64) -> Wire {
    Wire { log, kind, index, from: 1, to: 2, term: 1, ..Wire::default() }
}

fn snapshot(state_bytes: usize) -> Bytes {
    let end = Position { index: 1, term: 1, ..Position::default() };
    envelope::wrap(&Snapshot {
        checkpoint: Checkpoint { end, state: filled(state_bytes), ..Checkpoint::default() },
        members: RaftConfig { voters: vec![1, 2], ..RaftConfig::default() },
        ..Snapshot::default()
    })
}

fn send(pair: &Pair, wire: Wire) {
    let (log, message) = PeerMessage::from_wire(wire).unwrap();
    pair.first.send(LOG_KIND, log, message);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_may_be_larger_than_any_frame() {
    let (pair, recorder) = start().await;
    let snapshot = snapshot(crate::frame::MAX_MESSAGE_BYTES + MIB);
    send(&pair, Wire { snapshot: snapshot.clone(), ..wire(5, SNAPSHOT, 0) });
    settle().await;
    assert!(recorder.messages.lock()[0].snapshot == snapshot);
    assert_eq!(*recorder.liveness.lock(), [true]);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_holds_back_only_its_own_logs_appends() {
    let (pair, recorder) = start().await;
    pair.network.pause(Snapshots, FromDialler);
    send(&pair, Wire { snapshot: snapshot(8 * MIB), ..wire(5, SNAPSHOT, 0) });
    for index in [10, 11] {
        send(&pair, wire(5, APPEND, index));
        send(&pair, wire(6, APPEND, index));
    }
    send(&pair, Wire { snapshot: snapshot(MIB), ..wire(5, SNAPSHOT, 1) });
    settle().await;
    assert_eq!(recorder.take(), [(6, APPEND, 10), (6, APPEND, 11)]);

    pair.network.resume();
    settle().await;
    send(&pair, wire(5, APPEND, 12));
    settle().await;
    assert_eq!(recorder.take(), [(5, SNAPSHOT, 0), (5, APPEND, 11), (5, APPEND, 12)]);
}

#[tokio::test(start_paused = true)]
async fn small_snapshots_pass_a_large_one() {
    let (pair, recorder) = start().await;
    send(&pair, Wire { snapshot: snapshot(32 * MIB), ..wire(1, SNAPSHOT, 0) });
    for log in 2..=20 {
        send(&pair, Wire { snapshot: snapshot(100), ..wire(log, SNAPSHOT, 0) });
    }
    settle().await;
    let arrived = recorder.take();
    assert_eq!((arrived.len(), arrived[19]), (20, (1, SNAPSHOT, 0)));
}

#[tokio::test(start_paused = true)]
async fn votes_and_heartbeats_pass_stalled_data_and_the_appends_that_wait_are_bounded() {
    let (pair, recorder) = start().await;
    for kind in [Appends, Snapshots, Calls] {
        pair.network.pause(kind, FromDialler);
        pair.network.pause(kind, ToDialler);
    }
    let context = filled(MIB);
    for index in 0..200 {
        send(&pair, Wire { context: context.clone(), ..wire(5, APPEND, index) });
    }
    send(&pair, wire(5, VOTE, 0));
    sleep(Duration::from_secs(5)).await;
    assert_eq!(recorder.take(), [(5, VOTE, 0)]);
    assert_eq!(*recorder.liveness.lock(), [true]);

    pair.network.resume();
    settle().await;
    assert_eq!(recorder.take(), (0..128).map(|index| (5, APPEND, index)).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn a_full_inbox_loses_an_append_quietly_but_a_vote_only_with_the_link() {
    let (pair, recorder) = start().await;
    *recorder.is_full.lock() = true;
    send(&pair, wire(5, APPEND, 0));
    sleep(Duration::from_secs(1)).await;
    assert_eq!(*recorder.liveness.lock(), [true]);
    send(&pair, wire(5, VOTE, 0));
    sleep(Duration::from_secs(1)).await;
    assert_eq!(*recorder.liveness.lock(), [true, false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_corrupted_append_or_snapshot_is_never_delivered() {
    let append = Wire { context: filled(100), ..wire(5, APPEND, 0) };
    let snapshot = Wire { snapshot: snapshot(100), ..wire(5, SNAPSHOT, 0) };
    for (kind, message) in [(Appends, append), (Snapshots, snapshot)] {
        let (pair, recorder) = start().await;
        pair.network.corrupt(kind, FromDialler);
        send(&pair, message.clone());
        sleep(Duration::from_secs(1)).await;
        assert_eq!(recorder.take(), []);
        assert_eq!(*recorder.liveness.lock(), [true, false, true]);
        send(&pair, message);
        settle().await;
        assert_eq!(recorder.take().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_node_is_taken_for_dead_until_it_is_heard_again() {
    let (pair, _) = start().await;
    pair.network.pause(Control, FromDialler);
    sleep(Duration::from_secs(2)).await;
    assert!(!pair.first.peers().is_live(2) && !pair.second.peers().is_live(1));
    assert!(pair.first.channel(2).is_none());
    pair.network.resume();
    sleep(Duration::from_secs(3)).await;
    assert!(pair.first.peers().is_live(2) && pair.second.peers().is_live(1));
}

#[tokio::test(start_paused = true)]
async fn a_new_node_takes_the_time_of_a_running_one() {
    let (pair, _) = start().await;
    pair.first.resume_clock(1_000_000);
    pair.first.settle_clock();
    assert!(pair.second.await_settled_clock().await);
    pair.second.settle_clock();
    let offsets = pair.second.system_offsets();
    assert!(offsets[0] > 1 << 40 && offsets[0].abs_diff(offsets[1]) < 60_000, "{offsets:?}");
}
