//! The file that holds a replica's term and vote.

use fairtail_log::envelope::Stored;
use fairtail_storage::small_file;
use fairtail_storage::{Error, LogDir};

pub(crate) use crate::proto::Vote;

impl Stored for Vote {
    const MAGIC: [u8; 4] = *b"FTVO";
}

impl Vote {
    pub(crate) fn load(dir: &LogDir) -> Result<Self, Error> {
        small_file::load(dir.disk(), &dir.path().join("vote"))
    }

    pub(crate) fn save(&self, dir: &LogDir) -> Result<(), Error> {
        small_file::save(dir.disk(), &dir.path().join("vote"), self)
    }
}
