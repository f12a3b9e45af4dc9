//! The commands that create streams and super streams, and list a super stream's partitions.

use fairtail_broker::definition::stream::{MAX_PARTITIONS, check_partitions};
use fairtail_broker::definition::stream::{is_valid_name, settings};
use fairtail_broker::stream::Created;
use fairtail_broker::virtual_host::{Partition, VirtualHost};
use fairtail_stream_codec::Code;
use fairtail_stream_codec::fields::List;
use fairtail_stream_codec::request::Properties;

use crate::convert::to_code;

pub(crate) async fn create_stream(
    host: VirtualHost<'_>,
    name: &str,
    arguments: &Properties<'_>,
) -> Result<(), Code> {
    let settings = settings(arguments.iter()).filter(|_| is_valid_name(name));
    let created = host.create_stream(name, settings.ok_or(Code::PreconditionFailed)?).await;
    match created.map_err(to_code)? {
        Created::New => Ok(()),
        Created::ExistsAlike => Err(Code::StreamExists),
        Created::ExistsOtherwise => Err(Code::PreconditionFailed),
    }
}

pub(crate) async fn create_super_stream(
    host: VirtualHost<'_>,
    name: &str,
    streams: &List<'_, &str>,
    keys: &List<'_, &str>,
    arguments: &Properties<'_>,
) -> Result<(), Code> {
    let partition =
        |(stream, key): (&str, &str)| Partition { stream: stream.into(), binding_key: key.into() };
    let partitions: Vec<_> =
        streams.iter().zip(keys.iter()).take(MAX_PARTITIONS + 1).map(partition).collect();
    let is_valid = streams.len() == keys.len() && check_partitions(name, &partitions).is_ok();
    let settings =
        settings(arguments.iter()).filter(|_| is_valid).ok_or(Code::PreconditionFailed)?;
    let is_new = host.create_super_stream(name, partitions, settings).await.map_err(to_code)?;
    is_new.then_some(()).ok_or(Code::StreamExists)
}

/// The names of all partitions, or of those that are bound with `routing_key`.
pub(crate) async fn partitions(
    host: VirtualHost<'_>,
    super_stream: &str,
    routing_key: Option<&str>,
) -> Result<Vec<String>, Code> {
    let all = host.partitions(super_stream).await.map_err(to_code)?;
    let is_routed =
        |partition: &Partition| routing_key.is_none_or(|key| key == partition.binding_key);
    Ok(all.into_iter().filter(is_routed).map(|partition| partition.stream).collect())
}
