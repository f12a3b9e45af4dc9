//! Writes Prometheus's text exposition format, one metric family at a time.

use fairtail_broker::Histogram;
use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};

pub(super) type Labels<'a, const N: usize> = [(&'static str, &'a str); N];

#[derive(Default)]
pub(super) struct Exposition(String);

impl Exposition {
    pub(super) fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.gauges(name, help, [([], value)]);
    }

    pub(super) fn gauges<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a, N>, f64)>,
    ) {
        self.family(name, help, MetricType::GAUGE, series, |metric, value| {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        });
    }

    pub(super) fn counters<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a, N>, u64)>,
    ) {
        self.family(name, help, MetricType::COUNTER, series, |metric, value| {
            let mut counter = proto::Counter::default();
            counter.set_value(value as f64);
            metric.set_counter(counter);
        });
    }

    pub(super) fn histograms<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels<'a, N>, &'a Histogram)>,
    ) {
        self.family(name, help, MetricType::HISTOGRAM, series, |metric, times| {
            let buckets = times.buckets().map(|(bound, count)| {
                let mut bucket = proto::Bucket::default();
                bucket.set_upper_bound(bound.as_secs_f64());
                bucket.set_cumulative_count(count);
                bucket
            });
            let mut histogram = proto::Histogram::default();
            histogram.set_bucket(buckets.collect());
            histogram.set_sample_count(times.count());
            histogram.set_sample_sum(times.sum().as_secs_f64());
            metric.set_histogram(histogram);
        });
    }

    fn family<'a, const N: usize, T>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        series: impl IntoIterator<Item = (Labels<'a, N>, T)>,
        set: impl Fn(&mut Metric, T),
    ) {
        let mut family = MetricFamily::default();
        family.set_name(format!("fairtail_{name}"));
        family.set_help(help.into());
        family.set_field_type(kind);
        for (labels, value) in series {
            let mut metric = Metric::from_label(labels.map(label).into());
            set(&mut metric, value);
            family.mut_metric().push(metric);
        }
        if !family.get_metric().is_empty() {
            let written = TextEncoder.encode_utf8(&[family], &mut self.0);
            written.expect("the family has a name and a series");
        }
    }

    pub(super) fn finish(self) -> String {
        self.0
    }
}

fn label((name, value): (&str, &str)) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value.into());
    pair
}
