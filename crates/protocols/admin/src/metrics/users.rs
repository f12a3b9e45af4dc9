//! Who is using the node, and how near virtual hosts are to their quotas.

use std::sync::Arc;

use fairtail_broker::StorageQuota;
use fairtail_broker::users::UserUsage;

use super::exposition::Exposition;

pub(super) fn write(output: &mut Exposition, users: &[(String, Arc<UserUsage>)]) {
    let meters = || {
        users.iter().flat_map(|(name, usage)| {
            [("publish", &usage.published), ("read", &usage.read)]
                .map(|(direction, meter)| ([("user", &**name), ("direction", direction)], meter))
        })
    };
    output.counters(
        "user_bytes_total",
        "Bytes of messages that a user has moved through this node.",
        meters().map(|(labels, meter)| (labels, meter.total())),
    );
    output.counters(
        "user_throttled_total",
        "How often a quota has delayed or refused a user on this node.",
        meters().map(|(labels, meter)| (labels, meter.throttled())),
    );
    output.gauges(
        "user_connections",
        "A user's connections to this node.",
        users.iter().map(|(name, usage)| ([("user", &**name)], usage.connections() as f64)),
    );
}

pub(super) fn write_storage_quotas(output: &mut Exposition, quotas: &[Arc<StorageQuota>]) {
    let series = |bytes: fn(&StorageQuota) -> u64| {
        quotas
            .iter()
            .map(move |quota| ([("virtual_host", &*quota.virtual_host)], bytes(quota) as f64))
    };
    let help = "The size of the streams of a virtual host that has a quota.";
    output.gauges("virtual_host_bytes", help, series(StorageQuota::used_bytes));
    output.gauges("virtual_host_quota_bytes", "Its quota.", series(|quota| quota.max_bytes));
}
