//! How a node becomes a member, and finds the others again after a restart.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_cluster::catalogue::{self, Catalogue, Change, Member};
use fairtail_cluster::net::{Credentials, HandshakeError, Network, Refusal, ask_as_stranger};
use fairtail_cluster::{Host, NodeId};
use fairtail_tier::{Claim, Store};
use prost::Message;
use tokio::time::sleep;

use super::Options;
use crate::call::{Attempt, Call, Failure, decode_answer, encode_call};
use crate::data_dir::{DataDir, Identity};
use crate::registry::Log;
use crate::{Broker, Error, StartError, ownership};

const RETRY_AFTER: Duration = Duration::from_millis(200);

#[derive(Clone, Message)]
pub(crate) struct Join {
    #[prost(message, required, tag = "1")]
    member: Member,
}

impl Call for Join {
    const NUMBER: u8 = 3;
    type Output = NodeId;

    async fn run(self, broker: &Arc<Broker>, _: &Arc<Log>) -> Attempt<NodeId> {
        let (address, peers) = (self.member.address.clone(), broker.network.peers());
        if let Some(old) =
            broker.catalogue.members().iter().find(|m| m.address == address && peers.is_live(m.id))
        {
            let cause = format!("node {} has the address {address}, and is running", old.id);
            return Err(Error::Invalid(cause).into());
        }
        let node = broker.change(Change::Join(self.member)).await?.id;
        tracing::info!(node, ?address, "a node has joined");
        Ok(node)
    }
}

impl Options {
    pub(crate) fn credentials(&self) -> Credentials {
        Credentials {
            address: self.member.address.clone(),
            secret: self.secret.clone(),
            encryption: self.encryption.clone(),
        }
    }

    pub(crate) fn others(&self) -> Vec<String> {
        self.join.iter().filter(|&address| *address != self.member.address).cloned().collect()
    }

    /// Nodes can all be given the same list, and the first on it founds their cluster.
    pub(crate) async fn is_to_join(&self, store: &Store) -> Result<bool, StartError> {
        let is_first = self.join.first() == Some(&self.member.address);
        if self.others().is_empty() || !is_first {
            return Ok(!self.others().is_empty());
        }
        store.prepare().await?;
        Ok(store.newest_generation().await?.is_some())
    }
}

/// Makes an empty data directory a new member's. It waits for a member that is not up yet.
pub(crate) async fn join(
    host: &Host,
    data_dir: &DataDir,
    options: &Options,
) -> Result<Identity, StartError> {
    let store = host.tier.store().expect("a cluster has a store");
    store.prepare().await?;
    ownership::probe(store).await?;
    let (others, mut complaint) = (options.others(), String::new());
    let mut addresses = others.iter().cycle();
    let (claim, node) = loop {
        let address = addresses.next().expect("there is an address to join");
        let claim = store.newest_claim().await?;
        let cause = match ask(address, claim.unwrap_or_default(), options).await {
            Ok(Ok(node)) => break (claim.unwrap_or_default(), node),
            // It may have founded the cluster since the store was read.
            Err(HandshakeError::Refused(Refusal::Foreign))
                if store.newest_claim().await? != claim =>
            {
                continue;
            }
            Err(HandshakeError::Refused(cause)) => return Err(refused(address, cause)),
            Err(error) => error.to_string(),
            // A member whose address this node has taken may not have been missed yet.
            Ok(Err(error)) => error.to_string(),
        };
        if complaint != cause {
            tracing::warn!(?address, cause, "cannot join the cluster yet");
            complaint = cause;
        }
        sleep(RETRY_AFTER).await;
    };
    host.dir(catalogue::LOG).remove()?;
    host.create_replica(catalogue::LOG, node, &[], Bytes::new())?;
    let identity = Identity { claim, node, has_store: true };
    data_dir.save(&identity)?;
    store.write_as(claim);
    Ok(identity)
}

fn refused(address: &str, cause: Refusal) -> StartError {
    StartError::Join { address: address.into(), cause: cause.to_string() }
}

async fn ask(
    address: &str,
    claim: Claim,
    options: &Options,
) -> Result<Result<NodeId, Error>, HandshakeError> {
    let call = encode_call(catalogue::LOG, &Join { member: options.member.clone() });
    let answer = ask_as_stranger(address, claim, &options.credentials(), &call).await?;
    let unreadable = || Error::Unavailable("its answer cannot be read".into());
    Ok(match decode_answer(answer) {
        Ok(bytes) => NodeId::decode(bytes).ok().filter(|&node| node != 0).ok_or_else(unreadable),
        Err(Failure::Final(error)) => Err(error),
        Err(Failure::Replica(error)) => Err(error.into()),
    })
}

/// Returns once the node has heard from enough others to know the cluster's time.
pub(crate) async fn find_majority(
    network: &Arc<Network>,
    catalogue: &Catalogue,
    addresses: Vec<String>,
) -> Result<(), StartError> {
    let mut peers = network.watch_peers();
    let found = peers.wait_for(|peers| peers.0.len() > 1 || catalogue.reaches_majority(peers));
    let ask_around = async {
        let mut complaint = None;
        for round in 0.. {
            for address in &addresses {
                if let Err(HandshakeError::Refused(cause)) = network.introduce(address).await {
                    match cause {
                        Refusal::Removed => return StartError::Removed,
                        Refusal::Foreign => return refused(address, cause),
                        _ if complaint.replace(cause).is_none() => {
                            tracing::warn!(?address, %cause, "cannot connect to a node")
                        }
                        _ => {}
                    }
                }
            }
            if round == 10 {
                tracing::warn!("waiting for the other nodes of the cluster");
            }
            sleep(RETRY_AFTER).await;
        }
        unreachable!("there is no last round")
    };
    tokio::select! {
        biased;
        _ = found => Ok(()),
        () = network.removed() => Err(StartError::Removed),
        error = ask_around => Err(error),
    }
}
