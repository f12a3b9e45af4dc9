//! Answers Metadata: for each stream its leader and its other replicas, and where those nodes are.

use fairtail_broker::cluster::NodeId;
use fairtail_broker::stream::Location;
use fairtail_broker::virtual_host::VirtualHost;
use fairtail_stream_codec::fields::List;
use fairtail_stream_codec::{Code, CorrelationId, Frame, key};
use futures_util::StreamExt;

use crate::config::AdvertisedAddress;
use crate::convert::to_code;

const NO_LEADER: u16 = 0xFFFF;
const MAX_CONCURRENT_LOOKUPS: usize = 256;

/// `here` must be the address that Open returned, since clients compare it with those in this
/// response.
pub(crate) async fn answer(
    host: VirtualHost<'_>,
    here: &AdvertisedAddress,
    correlation: CorrelationId,
    streams: &List<'_, &str>,
    check: impl Fn(&str) -> Result<(), Code>,
) -> Frame {
    let names: Vec<_> = streams.iter().collect();
    let mut locations = futures_util::stream::iter(0..names.len())
        .map(|n| locate(host, names[n], check(names[n])))
        .buffered(MAX_CONCURRENT_LOOKUPS);
    let mut nodes = vec![host.broker.node()];
    let mut found = Vec::new();
    let mut reference = |node: NodeId| {
        let known = nodes.iter().position(|&known| known == node);
        known.unwrap_or_else(|| {
            nodes.push(node);
            nodes.len() - 1
        }) as u16
    };
    while let Some(location) = locations.next().await {
        found.push(match location {
            Ok(Location { leader, replicas }) => {
                let leader = leader.map_or(NO_LEADER, &mut reference);
                (Code::Ok, leader, replicas.into_iter().map(&mut reference).collect())
            }
            Err(code) => (code, NO_LEADER, Vec::new()),
        });
    }

    let mut frame =
        Frame::new(key::METADATA | key::RESPONSE).u32(correlation).u32(nodes.len() as u32);
    frame = frame.u16(0).string(&here.host).u32(here.port.into());
    for (reference, &node) in (0..).zip(&nodes).skip(1) {
        let member = host.broker.cluster.member(node).unwrap_or_default();
        frame = frame.u16(reference).string(&member.stream_host).u32(member.stream_port);
    }
    streams.iter().zip(found).fold(
        frame.u32(streams.len() as u32),
        |frame, (name, (code, leader, others))| {
            frame
                .string(name)
                .code(code)
                .u16(leader)
                .list(&others, |frame, &other| frame.u16(other))
        },
    )
}

async fn locate(
    host: VirtualHost<'_>,
    stream: &str,
    authorized: Result<(), Code>,
) -> Result<Location, Code> {
    authorized?;
    host.stream(stream).await.map_err(to_code)?.locate().await.map_err(to_code)
}
