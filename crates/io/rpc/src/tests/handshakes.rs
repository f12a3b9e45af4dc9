//! Who is let in, and which version of the protocol two nodes use.

use std::ops::RangeInclusive;

use bytes::Bytes;
use fairtail_tier::Claim;

use super::test_network::{CLAIM, LOG, REMOVED_NODE, Raw, TestNetwork, echo};
use crate::handshake::{accept, dial};
use crate::proto::{ConnectionKind, Hello};
use crate::{ClusterPort, Connecting, HandshakeError, RefusalReason, Socket, Transport};
use crate::{call_as_guest, is_member_at};

async fn refusal(hello: Hello, port: &ClusterPort) -> Option<RefusalReason> {
    dial("node1", hello, port).await.err().and_then(|error| error.refusal())
}

#[tokio::test(start_paused = true)]
async fn a_dialler_is_refused_with_the_reason() {
    use RefusalReason::{Foreign, Misdialled, Removed, Secret, Version};
    let network = TestNetwork::default();
    network.add_node(1, echo);
    let port = network.port(2);
    let hello = Hello::new(CLAIM, 2, &port);
    assert!(dial("node1", hello.clone(), &port).await.is_ok());

    let other_secret = ClusterPort { secret: b"another secret".into(), ..port.clone() };
    assert_eq!(refusal(hello.clone(), &other_secret).await, Some(Secret));
    for (hello, reason) in [
        (Hello { claim: Claim { cluster: 2, ..CLAIM }, ..hello.clone() }, Foreign),
        (hello.clone().dialling(3, ConnectionKind::Control), Misdialled),
        (Hello { node: REMOVED_NODE, ..hello.clone() }, Removed),
        (Hello { oldest_version: 1, newest_version: 1, ..hello.clone() }, Version),
        (Hello { kind: 40, ..hello.clone() }, Version),
    ] {
        assert_eq!(refusal(hello, &port).await, Some(reason));
    }
}

/// Hands out one prepared socket.
struct OneSocket(parking_lot::Mutex<Option<Box<dyn Socket>>>);

impl Transport for OneSocket {
    fn connect<'a>(&'a self, _: &'a str) -> Connecting<'a> {
        Box::pin(std::future::ready(Ok(self.0.lock().take().unwrap())))
    }
}

/// The version that both sides arrive at, or None if both give the versions as the reason.
async fn negotiate(dialler: RangeInclusive<u32>, acceptor: RangeInclusive<u32>) -> Option<u32> {
    let (near, far) = tokio::io::duplex(4096);
    let transport = OneSocket(Some(Box::new(near) as Box<dyn Socket>).into());
    let port =
        ClusterPort { transport: std::sync::Arc::new(transport), ..TestNetwork::default().port(1) };
    let hello = |node, versions: RangeInclusive<u32>| Hello {
        oldest_version: *versions.start(),
        newest_version: *versions.end(),
        ..Hello::new(CLAIM, node, &port)
    };
    let dialled = dial("", hello(1, dialler), &port);
    let accepted = accept(Box::new(far), hello(2, acceptor), &port, |_| false);
    match tokio::join!(dialled, accepted) {
        (Ok(dialled), Ok(accepted)) if dialled.version == accepted.version => Some(dialled.version),
        (
            Err(HandshakeError::Refused(RefusalReason::Version)),
            Err(HandshakeError::Refused(RefusalReason::Version)),
        ) => None,
        _ => panic!("the two sides disagree"),
    }
}

#[tokio::test(start_paused = true)]
async fn nodes_use_the_newest_version_that_both_speak() {
    assert_eq!(negotiate(3..=4, 3..=3).await, Some(3));
    assert_eq!(negotiate(3..=3, 3..=4).await, Some(3));
    assert_eq!(negotiate(3..=5, 4..=6).await, Some(5));
    assert_eq!(negotiate(4..=5, 3..=3).await, None);
    assert_eq!(negotiate(3..=3, 4..=5).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_removed_node_learns_of_it() {
    let network = TestNetwork::default();
    let member = network.add_node(1, echo);
    let removed = network.add_node(REMOVED_NODE, echo);
    removed.add_member(1, "node1");
    removed.removed().await;
    assert!(!member.peers().is_live(REMOVED_NODE));
}

#[tokio::test(start_paused = true)]
async fn a_node_with_no_id_can_call_a_member_of_its_own_cluster() {
    let network = TestNetwork::default();
    network.add_node(1, echo);
    let (port, request) = (network.port(2), Bytes::from("let me in"));
    let response = call_as_guest::<Raw<1>>("node1", CLAIM, &port, LOG, &request).await;
    assert_eq!(response.unwrap(), Ok(request));
    assert!(is_member_at("node1", CLAIM, &port).await);
    assert!(!is_member_at("node1", Claim { cluster: 2, ..CLAIM }, &port).await);
    assert!(!is_member_at("nowhere", CLAIM, &port).await);
}
