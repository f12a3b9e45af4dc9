//! A disk in memory that can lose power. `kill -9` keeps the page cache, so only this
//! can show that a sync is missing.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::disk::{Disk, File};
use crate::recovery::SECTOR_BYTES;

#[derive(Default)]
pub struct MemoryDisk {
    names: Mutex<Versions<BTreeMap<PathBuf, Arc<MemoryFile>>>>,
    fail_next_sync: Arc<AtomicBool>,
}

#[derive(Default)]
struct Versions<T> {
    current: T,
    durable: T,
}

struct MemoryFile {
    bytes: Mutex<Versions<Vec<u8>>>,
    fail_next_sync: Arc<AtomicBool>,
}

impl MemoryDisk {
    pub fn fail_next_sync(&self) {
        self.fail_next_sync.store(true, Ordering::Relaxed);
    }

    /// Keeps what was synced, and a random part of the rest: some names, some length of
    /// each file, and some sectors within that length.
    pub fn lose_power(&self, rng: &mut fastrand::Rng) {
        let names = &mut *self.names.lock();
        for (path, file) in &names.current {
            if rng.bool() {
                names.durable.insert(path.clone(), file.clone());
            }
        }
        names.current = names.durable.clone();
        for file in names.current.values() {
            let Versions { current, durable } = &mut *file.bytes.lock();
            if current.starts_with(durable) {
                let mut at = durable.len();
                durable.resize(rng.usize(at..=current.len()), 0);
                while at < durable.len() {
                    let end = (at + 1).next_multiple_of(SECTOR_BYTES).min(durable.len());
                    if rng.u8(..4) > 0 {
                        durable[at..end].copy_from_slice(&current[at..end]);
                    }
                    at = end;
                }
            }
            current.clone_from(durable);
        }
    }
}

impl Disk for MemoryDisk {
    fn create_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let names = self.names.lock();
        let inside = names.current.keys().filter(|name| name.parent() == Some(path));
        Ok(inside.filter_map(|name| Some(name.file_name()?.to_str()?.to_owned())).collect())
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let Versions { current, durable } = &mut *self.names.lock();
        durable.retain(|name, _| name.parent() != Some(path));
        let inside = current.iter().filter(|(name, _)| name.parent() == Some(path));
        durable.extend(inside.map(|(name, file)| (name.clone(), file.clone())));
        Ok(())
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.names.lock().current.retain(|name, _| !name.starts_with(path));
        Ok(())
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let fail_next_sync = self.fail_next_sync.clone();
        let file = Arc::new(MemoryFile { bytes: Mutex::default(), fail_next_sync });
        self.names.lock().current.insert(path.to_owned(), file.clone());
        Ok(file)
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.names.lock().current.get(path).ok_or(io::ErrorKind::NotFound)?.clone())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let names = &mut self.names.lock().current;
        let file = names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        names.insert(to.to_owned(), file);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.names.lock().current.remove(path).ok_or(io::ErrorKind::NotFound)?;
        Ok(())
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
        let bytes = &mut self.bytes.lock().current;
        let mut at = position as usize;
        for part in parts {
            let end = at + part.len();
            bytes.resize(bytes.len().max(end), 0);
            bytes[at..end].copy_from_slice(part);
            at = end;
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.bytes.lock().current.resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        if self.fail_next_sync.swap(false, Ordering::Relaxed) {
            return Err(io::Error::other("simulated failure"));
        }
        let Versions { current, durable } = &mut *self.bytes.lock();
        durable.clone_from(current);
        Ok(())
    }
}
