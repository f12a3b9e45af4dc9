//! How far consumers lag: those that are subscribed on this node, and the stored offsets of the
//! streams that it leads.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fairtail_broker::ConsumerMetrics;

use super::exposition::Exposition;
use super::streams::StreamSample;

/// For each kind of lag, on the whole node.
const MAX_LAG_SERIES: usize = 1000;

/// By stream and consumer.
type Lags<'a> = BTreeMap<(&'a str, String), u64>;

pub(super) fn write(
    output: &mut Exposition,
    consumers: &[ConsumerMetrics],
    streams: &[StreamSample],
) {
    let mut live = Lags::new();
    for ConsumerMetrics { stream, lags, .. } in consumers {
        for (name, lag) in lags {
            let worst = live.entry((stream, name.clone().unwrap_or_default())).or_default();
            *worst = (*lag).max(*worst);
        }
    }
    write_lags(
        output,
        "consumer_lag_messages",
        "Not yet sent to a subscription of this name.",
        live,
    );
    output.counters(
        "consumer_skipped_messages_total",
        "Messages that were dropped before a subscription came to them.",
        consumers.iter().map(|of| ([("stream", &*of.stream)], of.skipped)),
    );

    let mut stored = Lags::new();
    let mut overtaken = Vec::new();
    for StreamSample { name, footprint, own, .. } in streams {
        let (kept, lowest) = (&footprint.offsets, own.inspect().lowest_offsets);
        if !lowest.is_empty() {
            overtaken.push(([("stream", &**name)], own.count_overtaken(kept.start) as f64));
        }
        let lag = |offset: u64| kept.end.saturating_sub(offset.saturating_add(1).max(kept.start));
        stored.extend(lowest.into_iter().map(|one| ((&**name, one.consumer), lag(one.offset))));
    }
    write_lags(output, "stored_offset_lag_messages", "Messages after a stored offset.", stored);
    output.gauges(
        "stored_offsets_overtaken",
        "Stored offsets whose next message has been dropped.",
        overtaken,
    );
}

fn write_lags(output: &mut Exposition, name: &str, help: &str, lags: Lags<'_>) {
    let mut lags = Vec::from_iter(lags);
    lags.sort_by_key(|&(_, lag)| Reverse(lag));
    lags.truncate(MAX_LAG_SERIES);
    let series = lags.iter().map(|((stream, consumer), lag)| {
        ([("stream", *stream), ("consumer", consumer)], *lag as f64)
    });
    output.gauges(name, help, series);
}
