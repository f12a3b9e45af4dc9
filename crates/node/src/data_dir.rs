//! The data directory: its lock, and the small files that describe the node itself.

use std::fs::TryLockError;
use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fairtail_clock::system_time;
use fairtail_log::envelope::Stored;
use fairtail_log::{LogId, Position};
use fairtail_storage::journal::JournalFiles;
use fairtail_storage::small_file;
use fairtail_storage::{Disk, Error, LogDir};
use fairtail_tier::Snapshot;

use crate::platform::{FileLock, Platform};
use crate::proto::Boot;
pub(crate) use crate::proto::Identity;
use crate::random::random_u64;
use crate::secrets_key::SecretsKey;
use crate::start_error::StartError;
use crate::uptime::ClockCheckpoint;

const STAGING: &str = "restoring";
const FENCE_MARKER: &str = "fenced";

impl Stored for Identity {
    const MAGIC: [u8; 4] = *b"FTID";
    /// This keeps a reader of version 1 out of the whole directory.
    const VERSION: u32 = 2;
}

impl Stored for Boot {
    const MAGIC: [u8; 4] = *b"FTBT";
}

pub(crate) struct DataDir {
    platform: Arc<dyn Platform>,
    disk: Arc<dyn Disk>,
    path: PathBuf,
    _lock: FileLock,
}

impl DataDir {
    pub(crate) fn lock(platform: Arc<dyn Platform>, path: &Path) -> Result<Self, StartError> {
        let unwritable = |source| StartError::Unwritable { path: path.into(), source };
        let path = std::path::absolute(path).map_err(unwritable)?;
        // The directory holds every message, and the key to the users' secrets.
        platform.create_private_dir(&path.join("logs")).map_err(unwritable)?;
        match platform.try_lock(&path.join("lock")) {
            Ok(_lock) => Ok(Self { disk: platform.disk(), platform, path, _lock }),
            Err(TryLockError::WouldBlock) => Err(StartError::Locked(path)),
            Err(TryLockError::Error(source)) => Err(unwritable(source)),
        }
    }

    pub(crate) fn platform(&self) -> &dyn Platform {
        &*self.platform
    }

    pub(crate) fn disk(&self) -> &dyn Disk {
        &*self.disk
    }

    pub(crate) fn logs(&self) -> PathBuf {
        self.path.join("logs")
    }

    /// At a first start, whatever is there is from another node's life, whose logs had the same ids.
    pub(crate) fn open_journal(&self, is_first_start: bool) -> Result<JournalFiles, Error> {
        let path = self.path.join("journal");
        let prepare = || {
            if is_first_start && self.platform.exists(&path) {
                self.disk.remove_dir(&path)?;
            }
            if !self.platform.exists(&path) {
                self.platform.create_private_dir(&path)?;
            }
            self.disk.sync_dir(&self.path)
        };
        prepare().map_err(|error| Error::io("create", &path, error))?;
        JournalFiles::open(self.disk.clone(), path, self.platform.journal_limits(), random_u64())
    }

    /// Where read replicas keep their files. Those are never synced, so a start discards them.
    pub(crate) fn empty_read_replicas(&self) -> PathBuf {
        let path = self.path.join("read-replicas");
        let _ = self.disk.remove_dir(&path);
        // If this fails, so will each read replica, and say why.
        let _ = self.platform.create_private_dir(&path);
        path
    }

    /// Where a restore builds the logs. Until the identity is saved, what is there means nothing.
    pub(crate) fn staging(&self) -> PathBuf {
        self.path.join(STAGING)
    }

    pub(crate) fn discard_staging(&self) {
        let _ = self.disk.remove_dir(&self.staging());
    }

    pub(crate) fn empty_staging(&self) -> Result<PathBuf, StartError> {
        let path = self.staging();
        self.discard_staging();
        let created = self.platform.create_private_dir(&path);
        created.map_err(|error| Error::io("create", &path, error))?;
        self.platform.sync_path_to(&path).map_err(|error| Error::io("sync", &path, error))?;
        Ok(path)
    }

    /// Puts restored logs in their place, if that is still to do.
    pub(crate) fn finish_restore(&self, identity: Identity) -> Result<(), StartError> {
        let (staging, logs) = (self.staging(), self.logs());
        if identity.claim.generation > 0 && self.platform.exists(&staging) {
            // A first start that did not finish may have left its empty catalogue.
            let _ = self.disk.remove_dir(&logs.join(fairtail_metadata::LOG.to_string()));
            let moved =
                self.disk.rename(&staging, &logs).and_then(|()| self.disk.sync_dir(&self.path));
            moved.map_err(|error| Error::io("replace", &logs, error))?;
        }
        Ok(())
    }

    /// None in a new directory, or one whose first start did not finish.
    pub(crate) fn identity(&self) -> Result<Option<Identity>, StartError> {
        let identity = small_file::load_if_present(self.disk(), &self.path.join("node"))?;
        let is_user_log = |name: &String| *name != fairtail_metadata::LOG.to_string();
        let has_logs =
            || self.disk.list(&self.logs()).is_ok_and(|names| names.iter().any(is_user_log));
        if identity.is_none() && has_logs() {
            return Err(StartError::NoIdentity(self.path.clone()));
        }
        Ok(identity)
    }

    /// The logs that have a directory.
    pub(crate) fn log_ids(&self) -> Result<Vec<LogId>, StartError> {
        let names = self.disk.list(&self.logs()).map_err(|e| Error::io("list", &self.logs(), e))?;
        Ok(names.iter().filter_map(|name| name.parse().ok().map(LogId)).collect())
    }

    /// For a member. Returns a number that grows with each power cut that may have lost writes.
    pub(crate) fn note_start(&self, leaves_unsynced: bool) -> Result<u64, StartError> {
        let path = self.path.join("boot");
        let boot = self.platform.boot_id();
        let last: Option<Boot> = small_file::load_if_present(self.disk(), &path)?;
        // The first format had this file only under `os`, and had no `clock`.
        let should_exist =
            self.platform.exists(&self.path.join(if leaves_unsynced { "node" } else { "clock" }));
        let power_cuts = match &last {
            Some(last) if !last.unsynced_in.is_empty() && last.unsynced_in != boot => {
                tracing::warn!(
                    "the machine went down with writes not synced: replicas catch up before they vote"
                );
                last.power_cuts + 1
            }
            Some(last) => last.power_cuts,
            None if should_exist => {
                tracing::warn!(
                    "the file `boot` is missing, so there may be writes not synced: replicas catch up before they vote"
                );
                // The count went with the file, and this is above any that a replica has noted.
                system_time()
            }
            None => 0,
        };
        let unsynced_in = if leaves_unsynced { boot } else { String::new() };
        let next = Boot { unsynced_in, power_cuts };
        if last.as_ref() != Some(&next) {
            small_file::save(self.disk(), &path, &next)?;
        }
        Ok(power_cuts)
    }

    /// None before the first start of this format, or if the file is of no use.
    pub(crate) fn load_clock(&self) -> Option<ClockCheckpoint> {
        let loaded = small_file::load_if_present(self.disk(), &self.path.join("clock"));
        loaded.inspect_err(|error| tracing::warn!(%error, "taking the time from the logs")).ok()?
    }

    /// What the logs show of the time, after a restore or an upgrade. It reads every tail.
    pub(crate) fn infer_clock(&self) -> Result<Option<ClockCheckpoint>, StartError> {
        // The catalogue has a clock of its own.
        let logs = self.log_ids()?.into_iter().filter(|&log| log != fairtail_metadata::LOG);
        let ends =
            logs.filter_map(|log| end_of(&LogDir::new(self.disk.clone(), &self.logs(), log)));
        Ok(ends.map(|end| end.time).max().filter(|&time| time > 0).map(ClockCheckpoint::at_least))
    }

    pub(crate) fn save_clock(&self, checkpoint: &ClockCheckpoint) -> Result<(), Error> {
        small_file::save(self.disk(), &self.path.join("clock"), checkpoint)
    }

    pub(crate) fn is_marked_fenced(&self) -> bool {
        self.platform.exists(&self.path.join(FENCE_MARKER))
    }

    pub(crate) fn mark_fenced(&self) -> io::Result<()> {
        self.disk.create(&self.path.join(FENCE_MARKER))?.sync()?;
        self.disk.sync_dir(&self.path)
    }

    pub(crate) fn unmark_fenced(&self) -> io::Result<()> {
        self.disk.remove(&self.path.join(FENCE_MARKER))
    }

    pub(crate) fn keys_path(&self) -> PathBuf {
        self.path.join("secrets.key")
    }

    pub(crate) fn load_keys(&self) -> Result<Vec<SecretsKey>, StartError> {
        let path = self.keys_path();
        match self.platform.read_file(&path).and_then(|bytes| io::read_to_string(&bytes[..])) {
            Ok(text) => SecretsKey::parse_all(&text),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error.to_string()),
        }
        .map_err(|cause| StartError::UnreadableKeys { path, cause })
    }

    /// The file is text, so that the operator can copy it, and only its owner may read it.
    pub(crate) fn save_keys(&self, keys: &[SecretsKey]) -> Result<(), Error> {
        let (path, staged) = (self.keys_path(), self.keys_path().with_extension("new"));
        let save = || {
            let file = self.platform.create_private_file(&staged)?;
            file.write_at(0, &mut [IoSlice::new(SecretsKey::format_all(keys).as_bytes())])?;
            file.sync()?;
            self.disk.rename(&staged, &path)?;
            self.disk.sync_dir(&self.path)
        };
        save().map_err(|error| Error::io("write", &path, error))
    }

    pub(crate) fn note_clean_stop(&self) -> Result<(), Error> {
        let path = self.path.join("boot");
        match small_file::load_if_present::<Boot>(self.disk(), &path)? {
            Some(last) if !last.unsynced_in.is_empty() => {
                small_file::save(self.disk(), &path, &Boot { unsynced_in: String::new(), ..last })
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn save(&self, identity: &Identity) -> Result<(), StartError> {
        // The directory's own name must be as durable as what is in it.
        self.platform
            .sync_path_to(&self.path)
            .map_err(|error| Error::io("sync", &self.path, error))?;
        Ok(small_file::save(self.disk(), &self.path.join("node"), identity)?)
    }
}

/// Where a log that is not open ends.
pub(crate) fn end_of(dir: &LogDir) -> Option<Position> {
    let snapshot = Snapshot::load(dir).ok().map(|snapshot| snapshot.checkpoint.end);
    snapshot.into_iter().chain(dir.last_position()).max_by_key(|end| end.index)
}
