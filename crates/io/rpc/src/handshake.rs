//! The start of a connection between nodes. Each side says who it is and which versions of the
//! protocol it speaks, and proves that it knows the cluster's secret without sending it.
//!
//! ```text
//! dialler: Hello      acceptor: Hello      dialler: proof      acceptor: Verdict, with its proof
//! ```

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use fairtail_tier::Claim;
use hmac::{Hmac, KeyInit, Mac};
use prost::Message;
use sha2::Sha256;
use tokio::io::AsyncWriteExt;

use crate::frame::{self, invalid, kind};
use crate::socket::{self, Encryption, Socket};
use fairtail_raft::NodeId;

/// A later release speaks the version before its own too, so that nodes can be upgraded one by
/// one. A node of version 1 would stop at the catalogue's records of encrypted secrets.
const VERSIONS: RangeInclusive<u32> = 2..=2;
const MAX_FRAME_BYTES: usize = 2048;
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const JOIN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Credentials {
    /// Where other nodes dial this one.
    pub address: String,
    /// Empty for none.
    pub secret: Vec<u8>,
    pub encryption: Option<Arc<dyn Encryption>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum Lane {
    Control = 0,
    Bulk = 1,
    Calls = 2,
}

#[derive(Clone, Message)]
pub(crate) struct Hello {
    #[prost(uint32, tag = "1")]
    oldest_version: u32,
    #[prost(uint32, tag = "2")]
    newest_version: u32,
    #[prost(bytes = "vec", tag = "3")]
    nonce: Vec<u8>,
    /// Its store's claim, which is the cluster's id.
    #[prost(message, required, tag = "4")]
    claim: Claim,
    /// Zero for a node that has not joined yet.
    #[prost(uint64, tag = "5")]
    pub node: NodeId,
    /// The node that the dialler expects; zero for any.
    #[prost(uint64, tag = "6")]
    pub to: NodeId,
    #[prost(string, tag = "7")]
    pub address: String,
    #[prost(enumeration = "Lane", tag = "8")]
    lane: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, prost::Enumeration, thiserror::Error)]
pub enum Refusal {
    #[error("it refused for a reason that this version does not know")]
    Unknown = 0,
    #[error("it has another cluster secret; give every node the same --cluster-secret")]
    Secret = 1,
    #[error("it belongs to another cluster, or uses another object store")]
    Foreign = 2,
    #[error(
        "it speaks no version of the cluster protocol that this node does; see the changelog for how to upgrade"
    )]
    Version = 3,
    #[error("another node has that address now")]
    Misdialled = 4,
    #[error("this node has been removed from the cluster")]
    Removed = 5,
}

#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl HandshakeError {
    /// None if the node is merely out of reach. A certificate that either side distrusts is a
    /// refusal too, though it comes before any reason can be given.
    pub(crate) fn refusal(&self) -> Option<Refusal> {
        match self {
            Self::Refused(refusal) => Some(*refusal),
            Self::Io(error) => {
                (error.kind() == io::ErrorKind::InvalidData).then_some(Refusal::Unknown)
            }
        }
    }
}

#[derive(Message)]
struct Verdict {
    #[prost(enumeration = "Refusal", optional, tag = "1")]
    refusal: Option<i32>,
    #[prost(bytes = "vec", tag = "2")]
    proof: Vec<u8>,
}

impl Hello {
    pub(crate) fn new(claim: Claim, node: NodeId, credentials: &Credentials) -> Self {
        let mut nonce = vec![0; 16];
        getrandom::fill(&mut nonce).expect("the system has a source of randomness");
        let (oldest_version, newest_version) = VERSIONS.into_inner();
        let address = credentials.address.clone();
        Self { oldest_version, newest_version, nonce, claim, node, address, ..Self::default() }
    }

    pub(crate) fn dialling(self, to: NodeId, lane: Lane) -> Self {
        Self { to, lane: lane.into(), ..self }
    }

    fn judge(&self, dialler: &Self) -> Option<Refusal> {
        if dialler.oldest_version > self.newest_version
            || dialler.newest_version < self.oldest_version
        {
            Some(Refusal::Version)
        } else if dialler.claim != self.claim {
            Some(Refusal::Foreign)
        } else if ![0, self.node].contains(&dialler.to) || dialler.node == self.node {
            Some(Refusal::Misdialled)
        } else {
            None
        }
    }
}

/// Covers both nonces and which side proves, so it is of no use on another connection.
fn proof(secret: &[u8], side: &[u8], dialler: &[u8], acceptor: &[u8]) -> Hmac<Sha256> {
    let keyed = Hmac::<Sha256>::new_from_slice(secret).expect("HMAC takes a key of any length");
    let length = (dialler.len() as u64).to_be_bytes();
    [side, &length, dialler, acceptor].iter().fold(keyed, Mac::chain_update)
}

async fn send(socket: &mut Socket, kind: u8, body: &[u8]) -> io::Result<()> {
    let mut buffer = Vec::new();
    frame::put(&mut buffer, kind, 0, |buffer| buffer.put_slice(body));
    socket.write_all(&buffer).await?;
    socket.flush().await
}

async fn receive(socket: &mut Socket) -> io::Result<Bytes> {
    Ok(frame::read(socket, MAX_FRAME_BYTES).await?.body)
}

pub(crate) async fn in_time<T, E: From<io::Error>>(
    time_limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let outcome = tokio::time::timeout(time_limit, work).await;
    outcome.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
}

/// Returns the acceptor's hello too.
pub(crate) async fn dial(
    address: &str,
    hello: Hello,
    credentials: &Credentials,
) -> Result<(Socket, Hello), HandshakeError> {
    let secret = &credentials.secret;
    let dial = async {
        let mut socket = socket::connect(address, credentials).await?;
        let ours = hello.encode_to_vec();
        send(&mut socket, kind::HANDSHAKE, &ours).await?;
        let theirs = receive(&mut socket).await?;
        let proven = proof(secret, b"dialler", &ours, &theirs).finalize().into_bytes();
        send(&mut socket, kind::HANDSHAKE, &proven).await?;
        let verdict = Verdict::decode(receive(&mut socket).await?).map_err(invalid)?;
        if proof(secret, b"acceptor", &ours, &theirs).verify_slice(&verdict.proof).is_err() {
            return Err(Refusal::Secret.into());
        }
        match verdict.refusal {
            Some(_) => Err(verdict.refusal().into()),
            None => Ok((socket, Hello::decode(theirs).map_err(invalid)?)),
        }
    };
    in_time(HANDSHAKE_TIMEOUT, dial).await
}

/// Returns the dialler's hello.
pub(crate) async fn accept(
    socket: &mut Socket,
    hello: Hello,
    secret: &[u8],
    has_removed: impl FnOnce(NodeId) -> bool,
) -> Result<Hello, HandshakeError> {
    let (ours, theirs) = (hello.encode_to_vec(), receive(socket).await?);
    let dialler = Hello::decode(&theirs[..]).map_err(invalid)?;
    send(socket, kind::HANDSHAKE, &ours).await?;
    let (refusal, proof) =
        match proof(secret, b"dialler", &theirs, &ours).verify_slice(&receive(socket).await?) {
            Err(_) => (Some(Refusal::Secret), Vec::new()),
            Ok(()) => (
                hello.judge(&dialler).or(has_removed(dialler.node).then_some(Refusal::Removed)),
                proof(secret, b"acceptor", &theirs, &ours).finalize().into_bytes().to_vec(),
            ),
        };
    let verdict = Verdict { refusal: refusal.map(i32::from), proof };
    send(socket, kind::HANDSHAKE, &verdict.encode_to_vec()).await?;
    refusal.map_or(Ok(dialler), |refusal| Err(refusal.into()))
}

/// Makes one call to whichever member has `address`, for a node that has no id yet.
pub async fn ask_as_stranger(
    address: &str,
    claim: Claim,
    credentials: &Credentials,
    call: &[u8],
) -> Result<Bytes, HandshakeError> {
    let hello = Hello::new(claim, 0, credentials).dialling(0, Lane::Calls);
    let (mut socket, _) = dial(address, hello, credentials).await?;
    send(&mut socket, kind::CALL, call).await?;
    Ok(in_time(JOIN_TIMEOUT, frame::read(&mut socket, frame::MAX_BODY_BYTES)).await?.body)
}

/// Whether a node runs at `address` that is, or may be, a member of the cluster with this claim.
pub async fn is_member_at(address: &str, claim: Claim, credentials: &Credentials) -> bool {
    let hello = Hello::new(claim, 0, credentials).dialling(0, Lane::Calls);
    match dial(address, hello, credentials).await {
        Ok(_) => true,
        Err(error) => error.refusal().is_some_and(|refusal| refusal != Refusal::Foreign),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_agree_if_their_versions_overlap() {
        let credentials = Credentials::default();
        let speaking = |node, oldest_version, newest_version| Hello {
            oldest_version,
            newest_version,
            ..Hello::new(Claim::default(), node, &credentials)
        };
        assert_eq!(speaking(1, 1, 1).judge(&speaking(2, 1, 2)), None);
        assert_eq!(speaking(1, 1, 2).judge(&speaking(2, 1, 1)), None);
        assert_eq!(speaking(1, 1, 1).judge(&speaking(2, 2, 3)), Some(Refusal::Version));
        assert_eq!(speaking(1, 2, 3).judge(&speaking(2, 1, 1)), Some(Refusal::Version));
    }
}
