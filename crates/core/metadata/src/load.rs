//! Decides which logs are hot, from samples of their rates of writes.
//!
//! Placement goes by the load that the catalogue records, and not by the samples. That load changes
//! only when the rate has doubled or halved for a while, so a rate that wavers moves nothing.

use std::collections::BTreeMap;

use crate::{LogLoads, State};

/// In bytes a second: one unit of load, and the least that a hot log has.
const HOT_RATE: u64 = 1_000_000;
/// A lower rate has the same effect as none.
pub const MIN_REPORTED_RATE: u64 = HOT_RATE / 2;
const SAMPLES_TO_RISE: u32 = 3;
const SAMPLES_TO_FALL: u32 = 15;

#[derive(Default)]
pub struct LoadTracker {
    /// By log id: whether its rate is above its recorded load, and for how many samples.
    departures: BTreeMap<u64, (bool, u32)>,
}

impl LoadTracker {
    /// `rates` are in bytes a second, by log id. Returns the loads to record, if there are any.
    pub fn sample(&mut self, state: &State, rates: &BTreeMap<u64, u64>) -> Option<LogLoads> {
        let earlier = std::mem::take(&mut self.departures);
        let mut loads = BTreeMap::new();
        for entry in state.live_entries() {
            let rate = rates.get(&entry.id).copied().unwrap_or(0);
            let recorded = u64::from(entry.placement.load) * HOT_RATE;
            let is_rising = rate >= HOT_RATE.max(2 * recorded);
            if !is_rising && rate >= recorded / 2 {
                continue;
            }
            let same_way =
                earlier.get(&entry.id).filter(|&&(was_rising, _)| was_rising == is_rising);
            let samples = same_way.map_or(1, |(_, samples)| samples + 1);
            if samples < if is_rising { SAMPLES_TO_RISE } else { SAMPLES_TO_FALL } {
                self.departures.insert(entry.id, (is_rising, samples));
            } else {
                loads.insert(entry.id, (rate / HOT_RATE).try_into().unwrap_or(u32::MAX));
            }
        }
        (!loads.is_empty()).then_some(LogLoads { loads })
    }
}
