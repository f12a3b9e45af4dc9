//! A disk whose node can die between any two changes, and whose faults can be called off.

use std::cell::Cell;
use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use fairtail_replica::Journal;
use fairtail_storage::journal::{JournalFiles, Limits};
use fairtail_storage::{Disk, File, MemoryDisk};
use parking_lot::Mutex;

thread_local! {
    static IS_DRIVER_RUNNING: Cell<bool> = const { Cell::new(false) };
}

/// Runs a call to a driver. Any use of a [`FrailDisk`] meanwhile fails the test.
pub(crate) fn without_disk<T>(call: impl FnOnce() -> T) -> T {
    struct Running;
    impl Drop for Running {
        fn drop(&mut self) {
            IS_DRIVER_RUNNING.set(false);
        }
    }
    IS_DRIVER_RUNNING.set(true);
    let _running = Running;
    call()
}

fn assert_off_driver() {
    assert!(!IS_DRIVER_RUNNING.get(), "a driver has touched the disk");
}

pub(crate) struct FrailDisk {
    pub memory: Arc<MemoryDisk>,
    health: Arc<Mutex<Health>>,
}

#[derive(Default)]
struct Health {
    changes_before_death: Option<usize>,
    fails_next_sync: bool,
    has_failed: bool,
}

struct FrailFile(Arc<dyn File>, Arc<Mutex<Health>>, Arc<MemoryDisk>);

impl Health {
    fn change(&mut self) -> io::Result<()> {
        assert_off_driver();
        if let Some(left) = &mut self.changes_before_death {
            self.has_failed |= *left == 0;
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the node is dead"))?;
        }
        Ok(())
    }
}

impl Default for FrailDisk {
    /// A disk with the directories that a node makes at its first start.
    fn default() -> Self {
        let memory = Arc::new(MemoryDisk::default());
        memory.create_dir("/logs".as_ref()).unwrap();
        memory.create_dir("/journal".as_ref()).unwrap();
        memory.sync_dir("/".as_ref()).unwrap();
        Self { memory, health: Arc::default() }
    }
}

impl FrailDisk {
    /// Its files are small, so that they are recycled, and it is sometimes full.
    pub(crate) fn open_journal(self: &Arc<Self>, seed: u64) -> Arc<Journal> {
        let limits = Limits { file_bytes: 2000, max_files: 4 };
        let salt = fastrand::Rng::with_seed(seed).u64(..);
        let files = JournalFiles::open(self.clone(), "/journal".into(), limits, salt);
        Arc::new(Journal::new(files.unwrap()))
    }

    pub(crate) fn die_after(&self, changes: usize) {
        self.health.lock().changes_before_death.get_or_insert(changes);
    }

    pub(crate) fn fail_next_sync(&self) {
        self.health.lock().fails_next_sync = true;
    }

    /// Whether it has ever refused a change, other than for lack of room.
    pub(crate) fn has_failed(&self) -> bool {
        self.health.lock().has_failed
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.health.lock().changes_before_death == Some(0)
    }

    pub(crate) fn mend(&self) {
        self.memory.run_out_of_space_after(u64::MAX);
        let health = &mut *self.health.lock();
        *health = Health { has_failed: health.has_failed, ..Health::default() };
    }

    fn changing(&self) -> io::Result<&MemoryDisk> {
        self.health.lock().change().map(|()| &*self.memory)
    }

    fn frail(&self, file: Arc<dyn File>) -> Arc<dyn File> {
        Arc::new(FrailFile(file, self.health.clone(), self.memory.clone()))
    }
}

impl Disk for FrailDisk {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.changing()?.create_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        assert_off_driver();
        self.memory.list(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.changing()?.sync_dir(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.changing()?.remove_dir(path)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.frail(self.changing()?.create(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        assert_off_driver();
        Ok(self.frail(self.memory.open(path)?))
    }

    fn read_resident(&self, _: &Path, _: u64, _: usize) -> Option<Bytes> {
        assert_off_driver();
        None
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.changing()?.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.changing()?.remove(path)
    }
}

impl File for FrailFile {
    fn size(&self) -> io::Result<u64> {
        assert_off_driver();
        self.0.size()
    }

    fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        assert_off_driver();
        self.0.read_at(position, length)
    }

    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        self.1.lock().change()?;
        self.0.write_at(position, parts)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.1.lock().change()?;
        self.0.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        let mut health = self.1.lock();
        health.change()?;
        if std::mem::take(&mut health.fails_next_sync) {
            health.has_failed = true;
            self.2.fail_next_sync();
        }
        self.0.sync()
    }
}
