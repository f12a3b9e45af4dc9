//! A server's disk. It can hang, fill up, fail a sync, and end the process between any two writes.

use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use fairtail_storage::{Disk, File, MemoryDisk};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::coverage::{Mark, mark};
use crate::scenario::one_in;
use crate::time::{Millis, now};

#[derive(Default)]
pub(crate) struct SimDisk {
    files: MemoryDisk,
    faults: Mutex<DiskFaults>,
}

#[derive(Default)]
struct DiskFaults {
    hung_until: Millis,
    full_until: Millis,
    /// The first sync before this time fails.
    fails_sync_until: Millis,
    /// How many more changes succeed, and what to cancel then.
    crash: Option<(u32, CancellationToken)>,
}

impl SimDisk {
    pub(crate) fn hang_until(&self, end: Millis) {
        self.faults.lock().hung_until = end;
    }

    pub(crate) fn fill_until(&self, end: Millis) {
        self.faults.lock().full_until = end;
    }

    pub(crate) fn fail_a_sync_before(&self, end: Millis) {
        self.faults.lock().fails_sync_until = end;
    }

    pub(crate) fn crash_after(&self, changes: u32, process: CancellationToken) {
        self.faults.lock().crash = Some((changes, process));
    }

    pub(crate) fn lose_power(&self) {
        self.files.lose_power(&mut fastrand::Rng::with_seed(fastrand::u64(..)));
    }

    pub(super) fn is_full(&self) -> bool {
        now() < self.faults.lock().full_until
    }

    /// How long a job that starts now takes.
    pub(super) fn latency(&self) -> Millis {
        let usual = if one_in(50) { fastrand::u64(..40) } else { fastrand::u64(..3) };
        usual + self.faults.lock().hung_until.saturating_sub(now())
    }

    /// The disk for one process, until that ends.
    pub(super) fn mount(self: &Arc<Self>, process: CancellationToken) -> Arc<dyn Disk> {
        Arc::new(Mount { disk: self.clone(), process })
    }
}

#[derive(Clone)]
struct Mount {
    disk: Arc<SimDisk>,
    process: CancellationToken,
}

struct MountedFile {
    mount: Mount,
    file: Arc<dyn File>,
}

impl Mount {
    /// Fails if the process has ended, or ends now.
    fn change(&self) -> io::Result<&MemoryDisk> {
        let crash = &mut self.disk.faults.lock().crash;
        match crash.take().filter(|(_, process)| !process.is_cancelled()) {
            Some((0, process)) => {
                mark(Mark::CrashDuringDiskWrite);
                process.cancel();
            }
            Some((changes, process)) => *crash = Some((changes - 1, process)),
            None => {}
        }
        if self.process.is_cancelled() {
            return Err(io::Error::other("the process has ended"));
        }
        Ok(&self.disk.files)
    }

    /// A change that takes space.
    fn grow(&self) -> io::Result<&MemoryDisk> {
        if self.disk.is_full() { Err(io::ErrorKind::StorageFull.into()) } else { self.change() }
    }

    fn wrap(&self, file: Arc<dyn File>) -> Arc<dyn File> {
        Arc::new(MountedFile { mount: self.clone(), file })
    }
}

impl Disk for Mount {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.grow()?.create_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.disk.files.list(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.change()?.sync_dir(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.change()?.remove_dir(path)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(self.grow()?.create(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(self.disk.files.open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change()?.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change()?.remove(path)
    }

    fn read_resident(&self, _: &Path, _: u64, _: usize) -> Option<Bytes> {
        None
    }
}

impl File for MountedFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        self.file.read_at(position, length)
    }

    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        self.mount.grow()?;
        self.file.write_at(position, parts)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.mount.change()?;
        self.file.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        let files = self.mount.change()?;
        if now() < std::mem::take(&mut self.mount.disk.faults.lock().fails_sync_until) {
            mark(Mark::FailedSync);
            files.fail_next_sync();
        }
        self.file.sync()
    }
}
