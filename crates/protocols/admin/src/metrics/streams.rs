//! The metrics of streams.

use fairtail_broker::LogMetrics;
use fairtail_broker::stream::State;

use super::exposition::Exposition;

pub(super) type StreamSample = LogMetrics<State>;

pub(super) fn write(output: &mut Exposition, streams: &[StreamSample]) {
    let published = streams.iter().map(|s| ([("stream", &*s.name)], s.footprint.offsets.end));
    output.counters(
        "stream_published_total",
        "Messages ever committed: the next offset.",
        published,
    );
    let evicted = streams.iter().flat_map(|s| {
        let evictions = s.own.evictions();
        let kinds = [("publisher", evictions.publishers), ("offset", evictions.offsets)];
        kinds.map(|(kind, count)| ([("stream", &*s.name), ("kind", kind)], count))
    });
    output.counters(
        "stream_evicted_names_total",
        "Publishers' sequences and stored offsets that made room for newer names.",
        evicted,
    );
    let mut gauges = |name, help, read: fn(&StreamSample) -> f64| {
        output.gauges(name, help, streams.iter().map(|s| ([("stream", &*s.name)], read(s))));
    };
    gauges("stream_messages", "Messages that retention has kept.", |s| {
        s.footprint.offsets.end.saturating_sub(s.footprint.offsets.start) as f64
    });
    gauges("stream_local_bytes", "On the leader's disk.", |s| s.footprint.local_bytes as f64);
    gauges("stream_stored_bytes", "In the object store.", |s| s.footprint.stored_bytes as f64);
    gauges("stream_upload_lag_seconds", "The longest wait of a sealed segment.", |s| {
        s.upload_lag.as_secs_f64()
    });
}
