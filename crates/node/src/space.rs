//! Refuses new messages while the disk is nearly full, so that receives, deletes and uploads,
//! which free it, still have room to write.

use std::path::PathBuf;
use std::sync::Arc;

use fairtail_log::Millis;
use fairtail_machine::Error;
use fairtail_tier::{Tier, blocking};
use parking_lot::Mutex;

use crate::platform::Platform;

/// The free space is measured again after this many bytes, or this long.
const MEASURE_AFTER_BYTES: u64 = 1 << 20;
const POLL_INTERVAL: Millis = 100;
const MAX_DEFAULT_RESERVE: u64 = 1_000_000_000;

pub(crate) struct Space {
    platform: Arc<dyn Platform>,
    path: PathBuf,
    reserve: Option<u64>,
    tier: Arc<Tier>,
    last: Mutex<Measurement>,
}

#[derive(Default)]
struct Measurement {
    at: Millis,
    /// The bytes that may be admitted before the next measurement.
    allowance: u64,
    is_full: bool,
}

impl Space {
    /// With no `reserve`, a tenth of the disk is kept, up to 1 GB.
    pub(crate) fn new(
        platform: Arc<dyn Platform>,
        path: PathBuf,
        reserve: Option<u64>,
        tier: Arc<Tier>,
    ) -> Self {
        Self { platform, path, reserve, tier, last: Mutex::default() }
    }

    /// The free bytes, and the reserve.
    pub(crate) fn measure(&self) -> (u64, u64) {
        // If this fails, so will the write, with a better message.
        let Ok(disk) = self.platform.disk_space(&self.path) else { return (u64::MAX, 0) };
        let default = (disk.total / 10).min(MAX_DEFAULT_RESERVE);
        (disk.free, self.reserve.unwrap_or(default))
    }

    /// Whether a log could write its deletes, though perhaps no new messages.
    pub(crate) async fn has_room_to_drain(&self) -> bool {
        let ((free, reserve), tier) = (self.measure(), self.tier.clone());
        let lacking = (reserve / 4).max(MEASURE_AFTER_BYTES).saturating_sub(free);
        blocking(move || tier.release(lacking)).await;
        lacking == 0
    }

    pub(crate) async fn admit(&self, bytes: usize, now: Millis) -> Result<(), Error> {
        let bytes = bytes as u64;
        {
            let mut measurement = self.last.lock();
            if now < measurement.at + POLL_INTERVAL && measurement.allowance > bytes {
                measurement.allowance -= bytes;
                return Ok(());
            }
        }
        let (mut free, reserve) = self.measure();
        // The cache gives way first.
        if let Some(lacking) = reserve.saturating_mul(2).checked_sub(free)
            && self.tier.has_cached()
        {
            let tier = self.tier.clone();
            blocking(move || tier.release(lacking + bytes)).await;
            (free, _) = self.measure();
        }
        let room = free.checked_sub(reserve.saturating_add(bytes));
        let measurement = Measurement {
            at: now,
            allowance: room.unwrap_or(0).min(MEASURE_AFTER_BYTES),
            is_full: room.is_none(),
        };
        match (std::mem::replace(&mut *self.last.lock(), measurement).is_full, room) {
            (false, None) => {
                tracing::error!(free, reserve, "refusing new messages: the disk is nearly full")
            }
            (true, Some(_)) => tracing::info!(free, "taking new messages again"),
            _ => {}
        }
        let cause = || {
            format!(
                "the node's disk is nearly full: {free} bytes are free, and {reserve} are kept in reserve"
            )
        };
        room.map(drop).ok_or_else(|| Error::Unavailable(cause()))
    }
}
