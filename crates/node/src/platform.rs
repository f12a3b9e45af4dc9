//! What a node takes from the machine that it runs on. The simulation gives each node its own.

use std::fs::{self, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use fairtail_log::Millis;
use fairtail_storage::{Disk, File, OsDisk, journal};

use crate::random::random_bytes;

/// Holds a lock until it is dropped, or the process ends.
pub type FileLock = Box<dyn Send + Sync>;

/// In bytes.
pub struct DiskSpace {
    pub free: u64,
    pub total: u64,
}

pub trait Platform: Send + Sync {
    fn disk(&self) -> Arc<dyn Disk>;
    /// Creates a directory, and those above it, that only their owner may enter.
    fn create_private_dir(&self, path: &Path) -> io::Result<()>;
    /// Opens an empty file that only its owner may read.
    fn create_private_file(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Unlike [`Disk::open`], this needs no permission to write.
    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>>;
    fn exists(&self, path: &Path) -> bool;
    /// Makes a directory's own name durable, and those above it.
    fn sync_path_to(&self, directory: &Path) -> io::Result<()>;
    fn try_lock(&self, path: &Path) -> Result<FileLock, TryLockError>;
    fn disk_space(&self, path: &Path) -> io::Result<DiskSpace>;

    /// Differs after each boot of the machine.
    fn boot_id(&self) -> String;
    /// The time since that boot.
    fn uptime(&self) -> Millis;
    fn cores(&self) -> usize;

    fn journal_limits(&self) -> journal::Limits {
        journal::Limits::default()
    }

    /// If there is one, the node's threads run as Tokio tasks, whenever it lets them.
    #[cfg(feature = "simulation")]
    fn scheduler(&self) -> Option<Arc<dyn crate::simulation::Scheduler>> {
        None
    }
}

pub(crate) struct OsPlatform;

impl Platform for OsPlatform {
    fn disk(&self) -> Arc<dyn Disk> {
        Arc::new(OsDisk)
    }

    fn create_private_dir(&self, path: &Path) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        // Also if it was there before. A volume that has no modes is its owner's to guard.
        let _ = fs::set_permissions(path, fs::Permissions::from_mode(0o700));
        Ok(())
    }

    fn create_private_file(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut options = fs::File::options();
        Ok(Arc::new(options.write(true).create(true).truncate(true).mode(0o600).open(path)?))
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path)
    }

    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }

    fn sync_path_to(&self, directory: &Path) -> io::Result<()> {
        OsDisk.sync_path_to(directory)
    }

    fn try_lock(&self, path: &Path) -> Result<FileLock, TryLockError> {
        let file = fs::File::create(path).map_err(TryLockError::Error)?;
        file.try_lock()?;
        Ok(Box::new(file))
    }

    fn disk_space(&self, path: &Path) -> io::Result<DiskSpace> {
        let disk = rustix::fs::statvfs(path)?;
        Ok(DiskSpace { free: disk.f_bavail * disk.f_frsize, total: disk.f_blocks * disk.f_frsize })
    }

    /// Where a boot has no id, each start counts as one of the machine.
    fn boot_id(&self) -> String {
        fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .unwrap_or_else(|_| format!("{:?}", random_bytes::<16>()))
    }

    fn uptime(&self) -> Millis {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        now.tv_sec as Millis * 1000 + now.tv_nsec as Millis / 1_000_000
    }

    fn cores(&self) -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }
}
