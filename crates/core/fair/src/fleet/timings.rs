//! What the times and the order of one consumer's acknowledgements show.
//!
//! A delivery's *latency* runs until its acknowledgement, so it includes any wait inside the
//! consumer. A consumer is assumed to start its jobs in the order of delivery.

use std::collections::VecDeque;

use super::delivery::Delivery;
use crate::meter::{RecentMax, moving_average};
use crate::units::Micros;

/// A paced message may wait about this long inside a consumer. That keeps short jobs at full speed.
const MAX_BUFFER_TIME: Micros = 25_000;
/// Latencies that differ by less may do so because of the network.
const JITTER: Micros = 15_000;
const SERIAL_SCORE: u32 = 12;
const MIN_SAMPLES: u32 = 8;
const MAX_RECENT_ENDS: usize = 4096;

#[derive(Default)]
pub(super) struct Timings {
    /// Of paced deliveries: the mean latency, and the mean for each message in the consumer.
    pub mean: Option<Micros>,
    per_message: Option<Micros>,
    pub longest: RecentMax,
    /// The shortest paced job among the current samples, and among the previous ones.
    shortest: [Option<Micros>; 2],
    samples: u32,
    /// How many paced deliveries have ended, in whatever way.
    pub paced_ended: u64,
    /// When the last paced deliveries were acknowledged, oldest first.
    recent_ends: VecDeque<Micros>,
    /// Rises while jobs of different lengths keep ending in the order of their delivery.
    serial_score: u32,
    pub last_latency: Micros,
    pub last_ack_at: Micros,
}

impl Timings {
    /// Whether the consumer does one job at a time.
    pub(super) fn is_serial(&self) -> bool {
        self.serial_score >= SERIAL_SCORE
    }

    /// Asks for some more evidence before the consumer counts as serial again.
    pub(super) fn doubt_serial(&mut self) {
        self.serial_score = self.serial_score.min(SERIAL_SCORE / 2);
    }

    /// How many messages may wait in the consumer beyond those that it can start.
    pub(super) fn buffer(&self) -> u32 {
        self.per_message.map_or(0, |time| (MAX_BUFFER_TIME / time.max(1)) as u32)
    }

    /// Whether a delivery was acknowledged as soon as its turn came.
    pub(super) fn is_instant(&self, delivery: &Delivery, now: Micros) -> bool {
        now - delivery.delivered_at.max(self.last_ack_at) < JITTER
    }

    /// Notes an acknowledgement that has overtaken so many earlier deliveries. Returns how many
    /// jobs it shows to have run at once.
    pub(super) fn record(
        &mut self,
        delivery: &Delivery,
        overtaken: u32,
        workers: u32,
        now: Micros,
    ) -> u32 {
        let latency = now - delivery.delivered_at;
        self.score_order(delivery, overtaken, now);
        self.longest.record(latency, now);
        (self.last_latency, self.last_ack_at) = (latency, now);
        if !delivery.job.is_paced {
            return overtaken + 1;
        }
        let overlapped = self.overlapped(delivery, now);
        self.mean = Some(moving_average(self.mean, latency));
        let per_message = latency / u64::from(workers.max(delivery.position + 1));
        self.per_message = Some(moving_average(self.per_message, per_message));
        self.sample_shortest(latency, delivery.started_at_once, workers);
        self.recent_ends.push_back(now);
        let horizon = now.saturating_sub(self.shortest().unwrap_or(0));
        while self.recent_ends.len() > MAX_RECENT_ENDS
            || self.recent_ends.front().is_some_and(|&end| end < horizon)
        {
            self.recent_ends.pop_front();
        }
        overtaken.max(overlapped) + 1
    }

    /// Concurrent jobs end in order only if they take equally long, and then a job that has others
    /// ahead of it can still take just that long.
    fn score_order(&mut self, delivery: &Delivery, overtaken: u32, now: Micros) {
        let latency = now - delivery.delivered_at;
        let has_not_waited = self
            .shortest()
            .is_some_and(|shortest| shortest > 4 * JITTER && latency.abs_diff(shortest) < JITTER);
        if overtaken > 0 || delivery.job.is_paced && delivery.paced_position > 0 && has_not_waited {
            self.serial_score = 0;
        } else if delivery.job.is_paced && delivery.position > 0 && !self.is_serial() {
            let threshold = JITTER.max(latency / u64::from(4 * (delivery.position + 1)));
            let differs = now > self.last_ack_at && latency.abs_diff(self.last_latency) > threshold;
            self.serial_score =
                self.serial_score.saturating_add_signed(if differs { 1 } else { -1 });
        }
    }

    /// Jobs that take equally long never overtake each other. But this one was running at least as
    /// long ago as the shortest job takes, and so were all that were ahead of it then.
    fn overlapped(&self, delivery: &Delivery, now: Micros) -> u32 {
        let Some(shortest) = self.shortest().filter(|_| !self.is_serial()) else { return 0 };
        // The more that jobs vary, the likelier it is that this one was shorter than any so far.
        let spread = self.mean.unwrap_or(0).saturating_sub(shortest);
        let surely_ran_for = shortest.saturating_sub(spread / 4 + shortest / 50 + JITTER / 3);
        if now - delivery.delivered_at < surely_ran_for {
            return 0;
        }
        let ended_earlier = self.recent_ends.partition_point(|&end| end + surely_ran_for <= now);
        let ended_since = (self.recent_ends.len() - ended_earlier) as u64;
        let ended_before =
            (self.paced_ended - delivery.paced_ended_before).saturating_sub(ended_since);
        u64::from(delivery.paced_position).saturating_sub(ended_before) as u32
    }

    fn shortest(&self) -> Option<Micros> {
        self.shortest.into_iter().flatten().min()
    }

    /// Only jobs that did not wait in the consumer can make older samples obsolete.
    fn sample_shortest(&mut self, latency: Micros, started_at_once: bool, workers: u32) {
        if self.samples >= MIN_SAMPLES.max(4 * workers) {
            (self.shortest, self.samples) = ([None, self.shortest[0]], 0);
        }
        self.samples += u32::from(started_at_once);
        self.shortest[0] = Some(self.shortest[0].map_or(latency, |shortest| shortest.min(latency)));
    }
}
