//! A disk in memory that can lose power. `kill -9` keeps the page cache, so it cannot show that
//! a sync is missing.
//!
//! This disk promises no more than POSIX does. Until a file is synced, each of its sectors may hold any
//! version that it has had. Until a directory is, any of its changes may be lost, in any order.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::disk::{Disk, File};
use crate::recovery::SECTOR_BYTES;

#[derive(Default)]
pub struct MemoryDisk {
    root: Arc<Directory>,
    faults: Arc<Mutex<InjectedFaults>>,
}

#[derive(Default)]
struct InjectedFaults {
    fails_next_sync: bool,
    writes_until_full: Option<u64>,
}

struct Versions<T, Change> {
    current: T,
    durable: T,
    unsynced: Vec<Change>,
}

impl<T: Default, Change> Default for Versions<T, Change> {
    fn default() -> Self {
        Self { current: T::default(), durable: T::default(), unsynced: Vec::new() }
    }
}

#[derive(Clone)]
enum Inode {
    Directory(Arc<Directory>),
    File(Arc<MemoryFile>),
}

type Names = BTreeMap<String, Inode>;
/// Names that are added or removed atomically: a rename has two.
type DirectoryChange = Vec<(String, Option<Inode>)>;

#[derive(Default)]
struct Directory(Mutex<Versions<Names, DirectoryChange>>);

struct MemoryFile {
    bytes: Mutex<Versions<Vec<u8>, FileChange>>,
    faults: Arc<Mutex<InjectedFaults>>,
}

enum FileChange {
    /// A position at the start of a sector, and the bytes from there.
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl MemoryDisk {
    /// As on Linux, the data that the failed sync covered can still be read, and no later sync writes it.
    pub fn fail_next_sync(&self) {
        self.faults.lock().fails_next_sync = true;
    }

    /// After so many more writes and creations, the next stops halfway for lack of space.
    pub fn run_out_of_space_after(&self, writes: u64) {
        self.faults.lock().writes_until_full = Some(writes);
    }

    /// Keeps what was synced, and a random part of the rest.
    pub fn lose_power(&self, rng: &mut fastrand::Rng) {
        self.root.lose_power(rng);
    }

    fn find(&self, path: &Path) -> io::Result<Inode> {
        let Some(parent) = path.parent() else { return Ok(Inode::Directory(self.root.clone())) };
        let found = self.directory(parent)?.0.lock().current.get(&name_of(path)).cloned();
        Ok(found.ok_or(io::ErrorKind::NotFound)?)
    }

    fn directory(&self, path: &Path) -> io::Result<Arc<Directory>> {
        match self.find(path)? {
            Inode::Directory(directory) => Ok(directory),
            Inode::File(_) => Err(io::ErrorKind::NotADirectory.into()),
        }
    }

    fn parent(&self, path: &Path) -> io::Result<Arc<Directory>> {
        self.directory(path.parent().ok_or(io::ErrorKind::InvalidInput)?)
    }

    fn add(&self, path: &Path, inode: Inode) -> io::Result<()> {
        self.faults.lock().take_space()?;
        self.parent(path)?.change(vec![(name_of(path), Some(inode))]);
        Ok(())
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

impl InjectedFaults {
    fn take_space(&mut self) -> io::Result<()> {
        let is_full = self.writes_until_full == Some(0);
        self.writes_until_full = self.writes_until_full.and_then(|left| left.checked_sub(1));
        if is_full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

fn apply_change(names: &mut Names, change: DirectoryChange) {
    for (name, inode) in change {
        match inode {
            Some(inode) => names.insert(name, inode),
            None => names.remove(&name),
        };
    }
}

impl Directory {
    fn change(&self, change: DirectoryChange) {
        let names = &mut *self.0.lock();
        apply_change(&mut names.current, change.clone());
        names.unsynced.push(change);
    }

    fn lose_power(&self, rng: &mut fastrand::Rng) {
        let Versions { current, durable, unsynced } = &mut *self.0.lock();
        unsynced.drain(..).filter(|_| rng.bool()).for_each(|change| apply_change(durable, change));
        current.clone_from(durable);
        for inode in current.values() {
            match inode {
                Inode::Directory(directory) => directory.lose_power(rng),
                Inode::File(file) => file.lose_power(rng),
            }
        }
    }
}

fn overwrite(bytes: &mut Vec<u8>, at: usize, part: &[u8]) {
    bytes.resize(bytes.len().max(at + part.len()), 0);
    bytes[at..at + part.len()].copy_from_slice(part);
}

impl MemoryFile {
    fn lose_power(&self, rng: &mut fastrand::Rng) {
        let Versions { current, durable, unsynced } = &mut *self.bytes.lock();
        let mut shortest = durable.len();
        for change in unsynced.drain(..) {
            match change {
                FileChange::Write(at, bytes) => {
                    durable.resize(durable.len().max(at + bytes.len()), 0);
                    let sectors = bytes.chunks(SECTOR_BYTES).zip((at..).step_by(SECTOR_BYTES));
                    for (sector, at) in sectors.filter(|_| rng.u8(..4) > 0) {
                        overwrite(durable, at, sector);
                    }
                }
                FileChange::Resize(size) if rng.bool() => {
                    durable.resize(size, 0);
                    shortest = shortest.min(size);
                }
                FileChange::Resize(_) => {}
            }
        }
        if shortest < durable.len() {
            durable.truncate(rng.usize(shortest..=durable.len()));
        }
        current.clone_from(durable);
    }
}

impl Disk for MemoryDisk {
    /// Missing ancestors stand for the data directory, and are durable at once.
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let missing: Vec<_> = path.ancestors().take_while(|at| self.find(at).is_err()).collect();
        for &made in missing.iter().rev() {
            self.add(made, Inode::Directory(Arc::default()))?;
            if let Some(parent) = made.parent().filter(|_| made != path) {
                self.sync_dir(parent)?;
            }
        }
        Ok(())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        Ok(self.directory(path)?.0.lock().current.keys().cloned().collect())
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let directory = self.directory(path)?;
        let Versions { durable, unsynced, .. } = &mut *directory.0.lock();
        unsynced.drain(..).for_each(|change| apply_change(durable, change));
        Ok(())
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.list(path)?.iter().try_for_each(|name| self.remove(&path.join(name)))?;
        self.remove(path)
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        if let Ok(file) = self.open(path) {
            return file.truncate(0).map(|()| file);
        }
        let file = Arc::new(MemoryFile { bytes: Mutex::default(), faults: self.faults.clone() });
        self.add(path, Inode::File(file.clone()))?;
        Ok(file)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        match self.find(path)? {
            Inode::File(file) => Ok(file),
            Inode::Directory(_) => Err(io::ErrorKind::IsADirectory.into()),
        }
    }

    fn read_resident(&self, _: &Path, _: u64, _: usize) -> Option<Bytes> {
        None
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        assert_eq!(from.parent(), to.parent(), "a log renames only within its directory");
        let change = vec![(name_of(from), None), (name_of(to), Some(self.find(from)?))];
        self.parent(to).map(|directory| directory.change(change))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.find(path)?;
        self.parent(path).map(|directory| directory.change(vec![(name_of(path), None)]))
    }
}

impl File for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.bytes.lock().current.len() as u64)
    }

    fn read_at(&self, position: u64, length: usize) -> io::Result<Bytes> {
        let bytes = self.bytes.lock();
        let rest = bytes.current.get(position as usize..).unwrap_or_default();
        Ok(Bytes::copy_from_slice(&rest[..length.min(rest.len())]))
    }

    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let mut written = parts.iter().map(|part| &part[..]).collect::<Vec<_>>().concat();
        let outcome = self.faults.lock().take_space();
        if outcome.is_err() {
            written.truncate(written.len() / 2);
        }
        let Versions { current, unsynced, .. } = &mut *self.bytes.lock();
        let at = position as usize;
        overwrite(current, at, &written);
        let start = at - at % SECTOR_BYTES;
        let end = (at + written.len()).next_multiple_of(SECTOR_BYTES).min(current.len());
        unsynced.push(FileChange::Write(start, current[start..end].to_vec()));
        outcome
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let bytes = &mut *self.bytes.lock();
        bytes.current.resize(size as usize, 0);
        bytes.unsynced.push(FileChange::Resize(size as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let Versions { current, durable, unsynced } = &mut *self.bytes.lock();
        if std::mem::take(&mut self.faults.lock().fails_next_sync) {
            unsynced.retain(|change| matches!(change, FileChange::Resize(_)));
            unsynced.push(FileChange::Resize(current.len()));
            return Err(io::Error::other("simulated failure"));
        }
        for change in unsynced.drain(..) {
            match change {
                FileChange::Write(at, bytes) => overwrite(durable, at, &bytes),
                FileChange::Resize(size) => durable.resize(size, 0),
            }
        }
        Ok(())
    }
}
