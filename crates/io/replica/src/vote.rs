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
