//! The start of a connection between nodes. Each side says who it is and which versions of the
//! protocol it speaks, and proves that it knows the cluster's secret without sending it.
//!
//! ```text
//! dialler: Hello     acceptor: Hello     dialler: proof     acceptor: HandshakeResult, with its proof
//! ```

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use fairtail_raft::NodeId;
use fairtail_tier::Claim;
use hmac::{Hmac, KeyInit, Mac};
use prost::Message;
use sha2::Sha256;
use tokio::io::AsyncWriteExt;

use crate::frame::{self, encode_frame, invalid, with_timeout};
use crate::proto::{ConnectionKind, FrameKind, HandshakeResult, Hello, RefusalReason};
use crate::transport::{Socket, Transport};

/// Two nodes use the newest version that both speak. A release must also speak the version of the
/// release before it, so that nodes can be upgraded one by one. A new method or field needs no new
/// version. Versions 1 and 2 had no flow control.
const VERSIONS: RangeInclusive<u32> = 3..=3;
const MAX_FRAME_BYTES: usize = 2048;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

/// How a node of a cluster reaches the others, and is reached.
#[derive(Clone)]
pub struct ClusterPort {
    /// Where other nodes dial this one.
    pub address: String,
    /// Empty for none.
    pub secret: Vec<u8>,
    pub transport: Arc<dyn Transport>,
}

impl fmt::Display for RefusalReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Unknown => "it refused for a reason that this version does not know",
            Self::Secret => {
                "it has another cluster secret; give every node the same --cluster-secret"
            }
            Self::Foreign => "it belongs to another cluster, or uses another object store",
            Self::Version => {
                "it speaks no version of the cluster protocol that this node does; see the changelog for how to upgrade"
            }
            Self::Misdialled => "another node has that address now",
            Self::Removed => "this node has been removed from the cluster",
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Refused(RefusalReason),
}

impl HandshakeError {
    /// None if the node is merely out of reach. A certificate that either side distrusts is a
    /// refusal too, though it comes before any reason can be given.
    pub(crate) fn refusal(&self) -> Option<RefusalReason> {
        match self {
            Self::Refused(reason) => Some(*reason),
            Self::Io(error) => {
                (error.kind() == io::ErrorKind::InvalidData).then_some(RefusalReason::Unknown)
            }
        }
    }
}

/// A connection whose handshake has succeeded.
pub(crate) struct Established {
    pub socket: Box<dyn Socket>,
    /// What the other side said of itself.
    pub peer: Hello,
    /// The version of the protocol that both sides use.
    pub version: u32,
}

impl Hello {
    pub(crate) fn new(claim: Claim, node: NodeId, port: &ClusterPort) -> Self {
        let mut nonce = vec![0; 16];
        getrandom::fill(&mut nonce).expect("the system has a source of randomness");
        Self {
            oldest_version: *VERSIONS.start(),
            newest_version: *VERSIONS.end(),
            nonce: nonce.into(),
            claim,
            node,
            address: port.address.clone(),
            ..Self::default()
        }
    }

    pub(crate) fn dialling(self, to: NodeId, kind: ConnectionKind) -> Self {
        Self { to, kind: kind.into(), ..self }
    }

    fn common_version(&self, other: &Self) -> Result<u32, RefusalReason> {
        let newest = self.newest_version.min(other.newest_version);
        let oldest = self.oldest_version.max(other.oldest_version);
        if oldest <= newest { Ok(newest) } else { Err(RefusalReason::Version) }
    }

    /// The acceptor's check of a dialler that knows the secret. Returns the version to use.
    fn admit(&self, dialler: &Self) -> Result<u32, RefusalReason> {
        let version = self.common_version(dialler)?;
        if ConnectionKind::try_from(dialler.kind).is_err() {
            Err(RefusalReason::Version)
        } else if dialler.claim != self.claim {
            Err(RefusalReason::Foreign)
        } else if ![0, self.node].contains(&dialler.to) || dialler.node == self.node {
            Err(RefusalReason::Misdialled)
        } else {
            Ok(version)
        }
    }
}

/// A proof covers both nonces and the side that gives it, so it cannot be replayed or reflected.
fn proof(secret: &[u8], side: &[u8], dialler: &[u8], acceptor: &[u8]) -> Hmac<Sha256> {
    let keyed = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
    let length = (dialler.len() as u64).to_be_bytes();
    [side, &length, dialler, acceptor].iter().fold(keyed, Mac::chain_update)
}

async fn send(socket: &mut Box<dyn Socket>, body: &[u8]) -> io::Result<()> {
    socket.write_all(&encode_frame(FrameKind::Handshake as u8, 0, body)).await?;
    socket.flush().await
}

async fn receive(socket: &mut Box<dyn Socket>) -> io::Result<Bytes> {
    Ok(frame::read(socket, MAX_FRAME_BYTES).await?.body)
}

pub(crate) async fn dial(
    address: &str,
    hello: Hello,
    port: &ClusterPort,
) -> Result<Established, HandshakeError> {
    let handshake = async {
        let mut socket = port.transport.connect(address).await?;
        let ours = hello.encode_to_vec();
        send(&mut socket, &ours).await?;
        let theirs = receive(&mut socket).await?;
        let our_proof = proof(&port.secret, b"dialler", &ours, &theirs).finalize().into_bytes();
        send(&mut socket, &our_proof).await?;
        let result = HandshakeResult::decode(receive(&mut socket).await?).map_err(invalid)?;
        if proof(&port.secret, b"acceptor", &ours, &theirs).verify_slice(&result.proof).is_err() {
            return Err(HandshakeError::Refused(RefusalReason::Secret));
        }
        if result.refusal.is_some() {
            return Err(HandshakeError::Refused(result.refusal()));
        }
        let peer = Hello::decode(theirs).map_err(invalid)?;
        let version = hello.common_version(&peer).map_err(HandshakeError::Refused)?;
        Ok(Established { socket, peer, version })
    };
    with_timeout(HANDSHAKE_TIMEOUT, handshake).await
}

pub(crate) async fn accept(
    socket: Box<dyn Socket>,
    hello: Hello,
    port: &ClusterPort,
    has_removed: impl FnOnce(NodeId) -> bool,
) -> Result<Established, HandshakeError> {
    let handshake = async {
        let mut socket = port.transport.accept(socket).await?;
        let theirs = receive(&mut socket).await?;
        let peer = Hello::decode(&theirs[..]).map_err(invalid)?;
        let ours = hello.encode_to_vec();
        send(&mut socket, &ours).await?;
        let their_proof = receive(&mut socket).await?;

        let mut result = HandshakeResult::default();
        let mut admitted = Err(RefusalReason::Secret);
        if proof(&port.secret, b"dialler", &theirs, &ours).verify_slice(&their_proof).is_ok() {
            let our_proof = proof(&port.secret, b"acceptor", &theirs, &ours).finalize();
            result.proof = Bytes::copy_from_slice(&our_proof.into_bytes());
            admitted = hello.admit(&peer);
        }
        if admitted.is_ok() && has_removed(peer.node) {
            admitted = Err(RefusalReason::Removed);
        }
        result.refusal = admitted.err().map(i32::from);
        send(&mut socket, &result.encode_to_vec()).await?;
        let version = admitted.map_err(HandshakeError::Refused)?;
        Ok(Established { socket, peer, version })
    };
    with_timeout(HANDSHAKE_TIMEOUT, handshake).await
}
