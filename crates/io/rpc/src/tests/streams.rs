//! Streaming calls.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use super::test_network::Direction::ToDialler;
use super::test_network::{LOG, MIB, Pair, Raw, Tracker, assert_echoes, echo, filled};
use super::test_network::{promptly, settle};
use crate::proto::ConnectionKind::Calls;
use crate::{CallError, CallErrorKind, Channel, IncomingCall};

/// Method 2 sends each message back, and method 3 never reads.
async fn serve(call: IncomingCall) -> Result<(), CallError> {
    match call.method() {
        2 => {
            let (mut sender, mut receiver) = call.into_streaming::<Raw<2>>()?;
            while let Some(message) = receiver.receive().await? {
                sender.send(&message).await?;
            }
            Ok(())
        }
        3 => {
            let _halves = call.into_streaming::<Raw<3>>()?;
            pending().await
        }
        _ => echo(call).await,
    }
}

/// Sends several windows of messages of mixed sizes through method 2.
async fn assert_streams_in_order(channel: &Channel) {
    let message = |n: usize| Bytes::from(vec![n as u8; [3, 2 * MIB, 0, 20_000, 100][n % 5]]);
    let (mut sender, mut receiver) = channel.open::<Raw<2>>(LOG).await.unwrap();
    let send = async {
        for n in 0..25 {
            sender.send(&message(n)).await.unwrap();
        }
        sender.finish();
    };
    let receive = async {
        for n in 0..25 {
            assert!(receiver.receive().await == Ok(Some(message(n))), "message {n}");
        }
        assert_eq!(receiver.receive().await, Ok(None));
    };
    promptly(async { tokio::join!(send, receive) }).await;
}

#[tokio::test(start_paused = true)]
async fn messages_keep_their_order_in_both_directions() {
    let pair = Pair::start(serve).await;
    tokio::join!(assert_streams_in_order(&pair.channel), assert_streams_in_order(&pair.channel));
}

#[tokio::test(start_paused = true)]
async fn a_callee_that_does_not_read_stops_its_sender_at_the_window_and_no_other_call() {
    let pair = Pair::start(serve).await;
    let (mut sender, _receiver) = pair.channel.open::<Raw<3>>(LOG).await.unwrap();
    let mut sent = 0;
    while timeout(Duration::from_secs(30), sender.send(&filled(MIB / 8))).await.is_ok() {
        sent += 1;
    }
    assert_eq!(sent, 8);
    assert_echoes(&pair.channel).await;
    assert_streams_in_order(&pair.channel).await;
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_does_not_read_stops_its_callee_and_no_other_call() {
    let pushed = Arc::new(AtomicUsize::new(0));
    let running = Tracker::default();
    let (count, tracker) = (pushed.clone(), running.clone());
    let pair = Pair::start(move |call: IncomingCall| {
        let (count, tracked) = (count.clone(), tracker.track());
        async move {
            let _running = tracked;
            if call.method() != 4 {
                return serve(call).await;
            }
            let (mut sender, _) = call.into_streaming::<Raw<4>>()?;
            loop {
                sender.send(&filled(MIB / 8)).await?;
                count.fetch_add(1, Relaxed);
            }
        }
    })
    .await;
    let (_, mut receiver) = pair.channel.open::<Raw<4>>(LOG).await.unwrap();
    settle().await;
    assert_eq!(pushed.load(Relaxed), 8);
    assert_echoes(&pair.channel).await;
    assert_streams_in_order(&pair.channel).await;

    for _ in 0..4 {
        receiver.receive().await.unwrap();
    }
    settle().await;
    assert_eq!((pushed.load(Relaxed), running.alive()), (12, 1));
    drop(receiver);
    settle().await;
    assert_eq!(running.alive(), 0, "the cancellation reaches the callee");
}

#[tokio::test(start_paused = true)]
async fn when_too_much_is_unread_the_call_that_holds_the_most_is_ended() {
    let pair = Pair::start(serve).await;
    let message = filled(40 * MIB);
    let mut stalled = Vec::new();
    for mebibytes in [36, 36, 40, 36, 36, 36, 37] {
        let (mut sender, receiver) = pair.channel.open::<Raw<3>>(LOG).await.unwrap();
        sender.send(&message.slice(..mebibytes * MIB)).await.unwrap();
        stalled.push(receiver);
        settle().await;
    }
    let error = promptly(stalled.remove(2).receive()).await.unwrap_err();
    assert!(error.cause.contains("too many messages unread"), "{error}");
    for receiver in &mut stalled {
        assert!(timeout(Duration::from_millis(1), receiver.receive()).await.is_err());
    }
    assert_streams_in_order(&pair.channel).await;
}

#[tokio::test(start_paused = true)]
async fn messages_sent_before_an_error_are_read_before_it() {
    let pair = Pair::start(async |call: IncomingCall| {
        call.into_streaming::<Raw<2>>()?.0.send(&filled(MIB / 2)).await?;
        Err(CallError::new(CallErrorKind::NotFound, "it is gone"))
    })
    .await;
    let (mut sender, mut receiver) = pair.channel.open::<Raw<2>>(LOG).await.unwrap();
    settle().await;
    assert_eq!(sender.send(&filled(1)).await.unwrap_err().kind(), CallErrorKind::NotFound);
    assert!(receiver.receive().await == Ok(Some(filled(MIB / 2))));
    assert_eq!(receiver.receive().await.unwrap_err().kind(), CallErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_lost_connection_wakes_both_halves() {
    let pair = Pair::start(serve).await;
    let (mut sender, mut receiver) = pair.channel.open::<Raw<3>>(LOG).await.unwrap();
    let message = filled(MIB);
    sender.send(&message).await.unwrap();
    pair.network.corrupt(Calls, ToDialler);
    let corrupted = pair.channel.call::<Raw<1>>(LOG, &message);
    let (sent, received, _) = tokio::join!(sender.send(&message), receiver.receive(), corrupted);
    assert_eq!(sent.unwrap_err().kind(), CallErrorKind::Interrupted);
    assert_eq!(received.unwrap_err().kind(), CallErrorKind::Interrupted);
}
