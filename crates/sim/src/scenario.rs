//! The cluster that a seed runs, and its rounds of faults. These are drawn first, so a change to the
//! product leaves them as they are.

use fairtail_broker::Durability;

use crate::time::Millis;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scenario {
    pub nodes: usize,
    pub durability: Durability,
    pub upload_interval: Millis,
    /// Zero evicts all that has been uploaded, so that it is read from the store.
    pub local_cache: u64,
    pub replace_after: Millis,
    /// Decides how many drivers a node has.
    pub cores: usize,
    /// How faults strike, one round after the other.
    pub rounds: [Round; 2],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Round {
    /// Overlapping faults that lose no data.
    Mix,
    CrashAll,
    LoseUnsyncedWrites,
    WipeDisk,
    ReplaceServer,
    LoseServer,
    Restore,
}

impl Round {
    fn draw(nodes: usize) -> Self {
        match fastrand::u8(..16) {
            0 => Self::Restore,
            1 => Self::CrashAll,
            2 | 3 => Self::LoseUnsyncedWrites,
            4 if nodes > 1 => Self::WipeDisk,
            5 if nodes > 1 => Self::ReplaceServer,
            6 if nodes > 1 => Self::LoseServer,
            _ => Self::Mix,
        }
    }
}

pub(crate) fn one_of<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

pub(crate) fn one_in(n: u32) -> bool {
    fastrand::u32(..n) == 0
}

impl Scenario {
    pub(crate) fn draw() -> Self {
        let nodes = one_of(&[1, 3, 3, 3, 3, 5]);
        Self {
            nodes,
            durability: one_of(&[Durability::Fsync, Durability::Os]),
            upload_interval: one_of(&[1000, 3000, 60_000]),
            local_cache: one_of(&[0, 0, 1 << 30]),
            replace_after: one_of(&[2000, 5000]),
            cores: one_of(&[1, 4]),
            rounds: std::array::from_fn(|_| Round::draw(nodes)),
        }
    }
}
