//! Turns the cluster's flags into the broker's options, and listens on the port that other nodes
//! dial.

use std::net::SocketAddr;
use std::sync::Arc;

use fairtail_broker::cluster::{Member, Network, Options};
use fairtail_net::tcp::is_loopback;
use fairtail_net::{ConnectionGroup, Listener};
use fairtail_stream_protocol::AdvertisedAddress;
use tokio::sync::Semaphore;

use crate::flags::Serve;
use crate::tls::{Port, Tls};

const MIN_SECRET_LEN: usize = 16;

fn secret(flags: &Serve) -> &str {
    flags.member.cluster_secret.as_deref().unwrap_or_default().trim()
}

pub(crate) fn check(flags: &Serve) -> Result<(), String> {
    let member = &flags.member;
    let Some(listen) = member.cluster_listen else {
        return match member.join.is_empty() {
            true => Ok(()),
            false => {
                Err("--join needs an address for the other nodes to dial; add --cluster-listen"
                    .into())
            }
        };
    };
    let secret = secret(flags);
    let has_proof = !secret.is_empty() || flags.tls.covers(Port::Cluster);
    if !has_proof && !is_loopback(listen) {
        return Err(format!(
            "--cluster-listen {listen} would let the network into the cluster; use a loopback address, or add --cluster-secret or --tls-ca"
        ));
    }
    if (1..MIN_SECRET_LEN).contains(&secret.len()) {
        return Err(format!(
            "--cluster-secret is too easy to guess; give it {MIN_SECRET_LEN} characters or more"
        ));
    }
    if listen.ip().is_unspecified() && member.cluster_advertise.is_none() {
        return Err(format!(
            "other nodes cannot dial --cluster-listen {listen}; give this node's own address in --cluster-advertise"
        ));
    }
    Ok(())
}

/// For flags that have passed [`check`].
pub(crate) async fn options(
    flags: &Serve,
    tls: &Tls<'_>,
    streams: SocketAddr,
    connections: usize,
) -> Result<Option<Options>, String> {
    let member = &flags.member;
    let Some(listen) = member.cluster_listen else { return Ok(None) };
    let listener = Listener::bind("cluster-listen", listen, Arc::new(Semaphore::new(connections)))?;
    let address = member.cluster_advertise.clone().unwrap_or_else(|| listener.address.to_string());

    let mut join = member.join.clone();
    for other in join.iter_mut().filter(|other| **other != address) {
        let found = tokio::net::lookup_host(other.clone()).await;
        if found.is_ok_and(|mut all| all.any(|found| found == listener.address)) {
            other.clone_from(&address);
        }
    }
    let streams = stream_address(flags, streams, Some(&address)).expect("a member has one");
    let stream_host = streams.host;
    let stream_port = streams.port.into();
    let zone = member.zone.clone().unwrap_or_default();
    // This listener is never stopped: it serves until the process ends.
    let serve = |network: Arc<Network>| {
        listener.serve(&ConnectionGroup::default(), move |socket| network.clone().serve(socket));
    };
    Ok(Some(Options {
        member: Member { address, stream_host, stream_port, zone, ..Member::default() },
        secret: secret(flags).into(),
        transport: tls.between_nodes(),
        join,
        replace_after: member.replace_after,
        serve: Box::new(serve),
    }))
}

/// The stream address to advertise, or None to tell each client the address that it dialled. In a
/// cluster it must be fixed, so that all nodes advertise the same one.
pub(crate) fn stream_address(
    flags: &Serve,
    listening: SocketAddr,
    cluster: Option<&str>,
) -> Option<AdvertisedAddress> {
    let split = |text: &str| {
        let (host, port) = text.rsplit_once(':')?;
        Some(AdvertisedAddress {
            host: host.trim_matches(['[', ']']).into(),
            port: port.parse().ok()?,
        })
    };
    match (&flags.stream_advertise, cluster) {
        (Some(advertised), _) => split(advertised),
        (None, Some(cluster)) if listening.ip().is_unspecified() => {
            Some(AdvertisedAddress { port: listening.port(), ..split(cluster)? })
        }
        (None, cluster) => cluster.map(|_| address_of(listening)),
    }
}

pub(crate) fn address_of(socket: SocketAddr) -> AdvertisedAddress {
    AdvertisedAddress { host: socket.ip().to_canonical().to_string(), port: socket.port() }
}
