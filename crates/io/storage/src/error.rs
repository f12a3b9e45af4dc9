//! What can go wrong with a file, and which file it was.

use std::io;
use std::path::{Path, PathBuf};

use fairtail_log::Damage;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{} is damaged at or after byte {at}: {damage}", path.display())]
    Damaged { path: PathBuf, at: u64, damage: Damage },
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == io::ErrorKind::NotFound)
    }

    /// Whether a file is corrupt, unreadable or missing, so that a good copy should take its place.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Damaged { damage, .. } => !matches!(damage, Damage::Version(_)),
            Self::Io { action, source, .. } => {
                let is_bad_sector =
                    rustix::io::Errno::from_io_error(source) == Some(rustix::io::Errno::IO);
                self.is_not_found() || (*action == "read" && is_bad_sector)
            }
        }
    }

    /// Whether the disk was full. A failed sync does not count, since it may have lost writes.
    fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { action, source, .. }
            if *action != "sync" && matches!(source.kind(), StorageFull | QuotaExceeded))
    }

    /// Only opening a file fails in this way, so nothing that was written is in doubt.
    pub fn is_out_of_descriptors(&self) -> bool {
        use rustix::io::Errno;
        matches!(self, Self::Io { source, .. }
            if matches!(Errno::from_io_error(source), Some(Errno::MFILE | Errno::NFILE)))
    }

    /// Whether a log that this has stopped can be opened again, once the shortage is over.
    pub fn is_shortage(&self) -> bool {
        self.is_out_of_space() || self.is_out_of_descriptors()
    }

    pub fn io(action: &'static str, path: &Path, source: io::Error) -> Self {
        Self::Io { action, path: path.to_owned(), source }
    }

    pub fn damaged(path: &Path, at: u64, damage: Damage) -> Self {
        Self::Damaged { path: path.to_owned(), at, damage }
    }
}

pub(crate) trait IoResultExt<T> {
    fn or_io_error(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T> IoResultExt<T> for io::Result<T> {
    fn or_io_error(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|source| Error::io(action, path, source))
    }
}
