//! Unary calls.

use std::future::pending;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::task::JoinHandle;

use super::test_network::Direction::ToDialler;
use super::test_network::{LOG, MIB, Pair, Raw, Tracker, assert_echoes, echo, filled};
use super::test_network::{promptly, settle};
use crate::proto::ConnectionKind::Calls;
use crate::{CallError, CallErrorKind, Channel, IncomingCall};

/// Starts a call of method 2, which gives the length of its response.
fn spawn_call(channel: &Channel, request: Bytes) -> JoinHandle<Result<usize, CallError>> {
    let channel = channel.clone();
    tokio::spawn(async move { Ok(channel.call::<Raw<2>>(LOG, &request).await?.len()) })
}

/// Method 2 never answers. The tracker counts its running calls.
async fn pair_with_waiting_calls() -> (Pair, Tracker) {
    let running = Tracker::default();
    let tracker = running.clone();
    let handler = move |call: IncomingCall| {
        let tracked = tracker.track();
        async move {
            let _running = tracked;
            if call.method() == 2 { pending().await } else { echo(call).await }
        }
    };
    (Pair::start(handler).await, running)
}

#[tokio::test(start_paused = true)]
async fn messages_of_every_size_arrive_whole() {
    let pair = Pair::start(echo).await;
    let around = |length: usize| length - 12..length + 4;
    for length in [0, 1, 5 * MIB].into_iter().chain(around(16 << 10)).chain(around(256 << 10)) {
        let request = Bytes::from(b"0123456".repeat(length / 7 + 1)).slice(..length);
        assert!(pair.channel.call::<Raw<1>>(LOG, &request).await == Ok(request), "{length}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_reaches_the_caller_with_its_facts() {
    let pair = Pair::start(async |call: IncomingCall| {
        let error = CallError::new(CallErrorKind::NotLeader, format!("log {}", call.log().0));
        Err(CallError { leader: Some(3), ..error })
    })
    .await;
    let error = pair.channel.call::<Raw<1>>(LOG, &Bytes::new()).await.unwrap_err();
    assert_eq!(error.kind(), CallErrorKind::NotLeader);
    assert_eq!((error.to_string().as_str(), error.leader), ("log 7", Some(3)));
}

#[tokio::test(start_paused = true)]
async fn an_unknown_method_gets_a_clear_error_and_harms_no_other_call() {
    let pair = Pair::start(echo).await;
    let unary = pair.channel.call::<Raw<40>>(LOG, &filled(MIB)).await.unwrap_err();
    let (mut sender, mut receiver) = pair.channel.open::<Raw<40>>(LOG).await.unwrap();
    sender.send(&filled(10)).await.unwrap();
    for error in [unary, receiver.receive().await.unwrap_err()] {
        assert_eq!(error.kind(), CallErrorKind::UnknownMethod);
        assert_eq!(error.cause, "another node does not know RPC method 40: finish the upgrade");
    }
    assert_echoes(&pair.channel).await;
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_panics_fails_only_its_own_call() {
    let pair = Pair::start(async |call: IncomingCall| {
        assert_eq!(call.method(), 1, "a planted panic");
        echo(call).await
    })
    .await;
    let error = spawn_call(&pair.channel, Bytes::new()).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), CallErrorKind::Interrupted);
    assert_echoes(&pair.channel).await;
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_waiting_calls_hold_up_no_other_and_are_cancelled_at_the_callee() {
    let (pair, running) = pair_with_waiting_calls().await;
    let polls: Vec<_> = (0..10_000).map(|_| spawn_call(&pair.channel, filled(100))).collect();
    settle().await;
    assert_eq!(running.alive(), 10_000);
    assert_echoes(&pair.channel).await;
    polls.iter().for_each(JoinHandle::abort);
    settle().await;
    assert_eq!(running.alive(), 0);
}

#[tokio::test(start_paused = true)]
async fn large_requests_past_the_bound_are_refused_and_small_ones_still_served() {
    let (pair, running) = pair_with_waiting_calls().await;
    let request = filled(16 * MIB);
    let stuck: Vec<_> = (0..16).map(|_| spawn_call(&pair.channel, request.clone())).collect();
    settle().await;
    let refused = pair.channel.call::<Raw<1>>(LOG, &filled(MIB)).await.unwrap_err();
    assert_eq!((refused.kind(), running.alive()), (CallErrorKind::Overloaded, 16));
    assert_echoes(&pair.channel).await;
    stuck[0].abort();
    settle().await;
    assert!(pair.channel.call::<Raw<1>>(LOG, &filled(MIB)).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_small_call_passes_large_responses() {
    let pair = Pair::start(async |call: IncomingCall| match call.method() {
        2 => call.into_unary::<Raw<2>>()?.1.respond(&filled(10 * MIB)).await,
        _ => echo(call).await,
    })
    .await;
    pair.network.pause(Calls, ToDialler);
    let large: Vec<_> = (0..8).map(|_| spawn_call(&pair.channel, Bytes::new())).collect();
    settle().await;
    pair.network.resume();
    assert_echoes(&pair.channel).await;
    let carried = pair.network.carried(Calls, ToDialler);
    assert!(carried < 2 * MIB, "the small call waited for {carried} bytes");
    for call in large {
        assert_eq!(call.await.unwrap(), Ok(10 * MIB));
    }
}

struct TrackedBytes {
    bytes: Bytes,
    _alive: Weak<()>,
}

impl AsRef<[u8]> for TrackedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[tokio::test(start_paused = true)]
async fn responses_that_the_network_does_not_take_are_bounded_and_all_arrive_later() {
    let handed_over = Arc::new(AtomicUsize::new(0));
    let in_hand = Tracker::default();
    let (count, tracker) = (handed_over.clone(), in_hand.clone());
    let pair = Pair::start(move |call: IncomingCall| {
        let (count, tracker) = (count.clone(), tracker.clone());
        async move {
            if call.method() == 1 {
                return echo(call).await;
            }
            let (_, responder) = call.into_unary::<Raw<2>>()?;
            let response = || TrackedBytes { bytes: filled(10 * MIB), _alive: tracker.track() };
            responder.respond_with(|| async { Ok(Bytes::from_owner(response())) }).await?;
            count.fetch_add(1, Relaxed);
            Ok(())
        }
    })
    .await;
    pair.network.pause(Calls, ToDialler);
    let calls: Vec<_> = (0..20).map(|_| spawn_call(&pair.channel, Bytes::new())).collect();
    settle().await;
    assert_eq!(handed_over.load(Relaxed), 6, "64 MiB hold six responses");
    assert_eq!(in_hand.alive(), 0, "the calls that wait hold no response");
    pair.network.resume();
    assert_echoes(&pair.channel).await;
    for call in calls {
        assert_eq!(call.await.unwrap(), Ok(10 * MIB));
    }
    assert_eq!(handed_over.load(Relaxed), 20);
}

#[tokio::test(start_paused = true)]
async fn a_response_that_crosses_a_cancellation_is_still_adopted_and_dropped() {
    let pair = Pair::start(echo).await;
    let adopted = Arc::new(AtomicUsize::new(0));
    let leases = Tracker::default();
    let adopt = {
        let (adopted, leases) = (adopted.clone(), leases.clone());
        move |response: Bytes| {
            adopted.store(response.len(), Relaxed);
            leases.track()
        }
    };
    pair.network.pause(Calls, ToDialler);
    let request = filled(2 * MIB);
    let mut call = pair.channel.call_and_adopt::<Raw<1>, _>(LOG, &request, adopt).boxed();
    assert!((&mut call).now_or_never().is_none());
    settle().await;
    drop(call);
    settle().await;
    pair.network.resume();
    settle().await;
    assert_eq!((adopted.load(Relaxed), leases.alive()), (2 * MIB, 0));
}

#[tokio::test(start_paused = true)]
async fn a_lost_connection_interrupts_calls_at_both_ends_and_the_link_comes_back() {
    let (pair, running) = pair_with_waiting_calls().await;
    let waiting = spawn_call(&pair.channel, Bytes::new());
    pair.network.corrupt(Calls, ToDialler);
    let corrupted = pair.channel.call::<Raw<1>>(LOG, &filled(10)).await.unwrap_err();
    assert_eq!(corrupted.kind(), CallErrorKind::Interrupted);
    assert_eq!(promptly(waiting).await.unwrap().unwrap_err().kind(), CallErrorKind::Interrupted);
    let late = pair.channel.call::<Raw<1>>(LOG, &Bytes::new()).await.unwrap_err();
    assert_eq!(late.kind(), CallErrorKind::NotSent);

    pair.first.watch_peers().wait_for(|peers| peers.is_live(2)).await.unwrap();
    assert_eq!(running.alive(), 0);
    assert_echoes(&pair.first.channel(2).unwrap()).await;
}
