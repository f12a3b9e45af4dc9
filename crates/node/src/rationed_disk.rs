//! A disk on which only so many files stay open. Any further one is opened again for each use, so
//! that there can be more busy logs than descriptors.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use fairtail_storage::{Disk, File};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) struct RationedDisk {
    disk: Arc<dyn Disk>,
    permits: Arc<Semaphore>,
}

enum RationedFile {
    Open { file: Arc<dyn File>, _permit: OwnedSemaphorePermit },
    Closed { disk: Arc<dyn Disk>, path: PathBuf },
}

impl RationedDisk {
    pub(crate) fn new(disk: Arc<dyn Disk>, open_files: usize) -> Self {
        Self { disk, permits: Arc::new(Semaphore::new(open_files)) }
    }

    fn ration(&self, file: Arc<dyn File>, path: &Path) -> Arc<dyn File> {
        Arc::new(match self.permits.clone().try_acquire_owned() {
            Ok(_permit) => RationedFile::Open { file, _permit },
            Err(_) => RationedFile::Closed { disk: self.disk.clone(), path: path.into() },
        })
    }
}

impl Disk for RationedDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.disk.create_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.disk.list(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.disk.sync_dir(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.disk.remove_dir(path)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.ration(self.disk.create(path)?, path))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.ration(self.disk.open(path)?, path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.disk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.disk.remove(path)
    }

    fn read_resident(&self, path: &Path, position: u64, length: usize) -> Option<Bytes> {
        self.disk.read_resident(path, position, length)
    }
}

impl RationedFile {
    fn with<T>(&self, action: impl FnOnce(&dyn File) -> io::Result<T>) -> io::Result<T> {
        match self {
            Self::Open { file, .. } => action(&**file),
            Self::Closed { disk, path } => action(&*disk.open(path)?),
        }
    }
}

impl File for RationedFile {
    fn size(&self) -> io::Result<u64> {
        self.with(|file| file.size())
    }

    fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        self.with(|file| file.read_at(position, length))
    }

    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        self.with(|file| file.write_at(position, parts))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.with(|file| file.truncate(size))
    }

    fn sync(&self) -> io::Result<()> {
        self.with(|file| file.sync())
    }

    fn stays_open(&self) -> bool {
        matches!(self, Self::Open { .. })
    }
}
