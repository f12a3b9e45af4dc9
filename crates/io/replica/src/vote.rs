//! The file that holds a replica's term and vote.

use fairtail_raft::Vote;
use fairtail_storage::{Error, LogDir, small_file};

const FILE_NAME: &str = "vote";

pub(crate) fn load(dir: &LogDir) -> Result<Vote, Error> {
    small_file::load(dir.disk(), &dir.path().join(FILE_NAME))
}

pub(crate) fn save(dir: &LogDir, vote: Vote) -> Result<(), Error> {
    small_file::save(dir.disk(), &dir.path().join(FILE_NAME), &vote)
}

/// What is left of two votes that were saved, in whichever order. No field ever goes back.
pub(crate) fn merge(a: Vote, b: Vote) -> Vote {
    let (term, voted_for) = (a.term, a.voted_for).max((b.term, b.voted_for));
    Vote {
        term,
        voted_for,
        durable: a.durable.max(b.durable),
        power_cuts: a.power_cuts.max(b.power_cuts),
        truncations: a.truncations.max(b.truncations),
    }
}
