//! A machine as one process sees it.

use std::fs::TryLockError;
use std::io;
use std::path::Path;
use std::sync::Arc;

use fairtail_node::simulation::{Scheduler, ThreadKind};
use fairtail_node::{DiskSpace, FileLock, Platform};
use fairtail_storage::{Disk, File, journal};
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::disk::SimDisk;
use crate::scenario::one_in;
use crate::time::{Millis, now, sleep};

const DISK_BYTES: u64 = 100 << 30;

/// One period in which a machine has power.
#[derive(Clone, Copy)]
pub(crate) struct Boot {
    id: u64,
    began: Millis,
}

impl Boot {
    pub(crate) fn now() -> Self {
        Self { id: fastrand::u64(..), began: now() }
    }
}

#[derive(Clone)]
pub(crate) struct SimPlatform {
    pub disk: Arc<SimDisk>,
    pub boot: Boot,
    pub cores: usize,
    /// Cancelled when the process ends.
    pub process: CancellationToken,
}

impl Platform for SimPlatform {
    fn disk(&self) -> Arc<dyn Disk> {
        self.disk.mount(self.process.clone())
    }

    fn create_private_dir(&self, path: &Path) -> io::Result<()> {
        self.disk().create_dir(path)
    }

    fn create_private_file(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.disk().create(path)
    }

    fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(self.disk().open(path)?.read_all()?.into())
    }

    fn exists(&self, path: &Path) -> bool {
        let disk = self.disk();
        disk.list(path).is_ok() || disk.open(path).is_ok()
    }

    fn sync_path_to(&self, directory: &Path) -> io::Result<()> {
        directory.ancestors().skip(1).try_for_each(|above| self.disk().sync_dir(above))
    }

    /// A server runs one process at a time.
    fn try_lock(&self, _: &Path) -> Result<FileLock, TryLockError> {
        Ok(Box::new(()))
    }

    fn disk_space(&self, _: &Path) -> io::Result<DiskSpace> {
        Ok(DiskSpace { free: if self.disk.is_full() { 0 } else { DISK_BYTES }, total: DISK_BYTES })
    }

    fn boot_id(&self) -> String {
        self.boot.id.to_string()
    }

    fn uptime(&self) -> Millis {
        now() - self.boot.began
    }

    fn cores(&self) -> usize {
        self.cores
    }

    /// Small, so that a run recycles files, needs checkpoints, and sometimes finds the journal full.
    fn journal_limits(&self) -> journal::Limits {
        journal::Limits { file_bytes: 1 << fastrand::u32(9..15), max_files: fastrand::usize(2..9) }
    }

    fn scheduler(&self) -> Option<Arc<dyn Scheduler>> {
        Some(Arc::new(self.clone()))
    }
}

impl Scheduler for SimPlatform {
    fn turn(&self, thread: ThreadKind) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            sleep(match thread {
                ThreadKind::Driver if one_in(20) => fastrand::u64(1..5),
                ThreadKind::Driver => 0,
                ThreadKind::Disk => self.disk.latency(),
            })
            .await;
            if self.process.is_cancelled() {
                std::future::pending().await
            }
        })
    }
}
