//! The object store, with a deadline on every request and errors that name the object.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_log::envelope::{self, Stored};
use fairtail_log::{Damage, Disk, LogId, OsDisk};
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::Error;
use crate::back_end::{self, BackEnd};
use crate::claim::Standing;
use crate::name::{self, Name};
use crate::requests::{RequestCount, Requests};

/// For a request with all its retries, and for each page of a listing.
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Store {
    back_end: Arc<BackEnd>,
    runtime: Option<Handle>,
    for_reading_ahead: Option<Arc<Self>>,
    requests: Arc<Requests>,
    pub(crate) standing: Arc<Standing>,
}

impl Store {
    pub fn new(objects: Arc<dyn ObjectStore>) -> Self {
        Self::on(BackEnd::Remote(objects), None)
    }

    /// Makes no request. Requests will run on `runtime`, so that moving much data, or a mount
    /// that hangs, takes no thread from the node's clients.
    pub fn open(url: &url::Url, runtime: Handle) -> Result<Self, Error> {
        Ok(Self::on(BackEnd::new(url)?, Some(runtime)))
    }

    /// Gives reading ahead its own connections, and a runtime whose threads yield to all others.
    pub fn reading_ahead_on(self, url: &url::Url, runtime: Handle) -> Result<Self, Error> {
        let other = Self { requests: self.requests.clone(), ..Self::open(url, runtime)? };
        Ok(Self { for_reading_ahead: Some(other.into()), ..self })
    }

    fn on(back_end: BackEnd, runtime: Option<Handle>) -> Self {
        Self {
            back_end: back_end.into(),
            runtime,
            for_reading_ahead: None,
            requests: Arc::default(),
            standing: Arc::default(),
        }
    }

    /// Those that have ended, since the node started.
    pub fn requests(&self) -> Vec<RequestCount> {
        self.requests.all()
    }

    pub(crate) fn for_reading_ahead(&self) -> &Self {
        self.for_reading_ahead.as_deref().unwrap_or(self)
    }

    /// The work stops when the handle is dropped.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(match &self.runtime {
            Some(runtime) => runtime.spawn(work),
            None => tokio::spawn(work),
        })
    }

    async fn request<T, F>(
        &self,
        action: &'static str,
        key: &Path,
        call: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send,
    {
        let (back_end, path) = (self.back_end.clone(), key.clone());
        let running = self.spawn(async move { call(back_end.objects()?, path).await });
        // A listing has no bound on its length, and times each page instead.
        let deadline = if action == "list" { Duration::MAX } else { DEADLINE };
        let failed = |cause| Err(Error::Store { action, key: key.to_string(), cause });
        let result = match tokio::time::timeout(deadline, running).await {
            Ok(Ok(Ok(value))) => Ok(value),
            Ok(Ok(Err(object_store::Error::NotFound { .. }))) if action == "read" => {
                Err(Error::Absent(key.to_string()))
            }
            Ok(Ok(Err(error))) => failed(back_end::explain(&error)),
            Ok(Err(interrupted)) => failed(interrupted.to_string()),
            Err(_) => failed("the endpoint did not answer in time".into()),
        };
        self.requests.count(action, &result);
        result
    }

    pub(crate) async fn put(&self, key: &Path, bytes: Bytes) -> Result<(), Error> {
        let root = self.back_end.directory().map(ToOwned::to_owned);
        self.request("write", key, async |objects, key| {
            objects.put(&key, bytes.into()).await?;
            sync_way_to(root, key).await
        })
        .await
    }

    /// Returns false if the store says that the key exists.
    pub(crate) async fn create(&self, key: &Path, bytes: Bytes) -> Result<bool, Error> {
        let root = self.back_end.directory().map(ToOwned::to_owned);
        let create = async |objects: Arc<dyn ObjectStore>, key: Path| {
            let is_new = match objects.put_opts(&key, bytes.into(), PutMode::Create.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => false,
                outcome => outcome.map(|_| true)?,
            };
            sync_way_to(root, key).await.map(|()| is_new)
        };
        self.request("write", key, create).await
    }

    pub(crate) async fn get_bytes(&self, key: &Path) -> Result<Bytes, Error> {
        self.request("read", key, async |objects, key| objects.get(&key).await?.bytes().await).await
    }

    pub(crate) async fn get<T: Stored>(&self, key: &Path) -> Result<T, Error> {
        envelope::open(self.get_bytes(key).await?).map_err(|damage| damaged(key, damage))
    }

    pub(crate) async fn get_range(&self, key: &Path, range: Range<u64>) -> Result<Bytes, Error> {
        let Range { start, end } = range;
        let read = async move |objects: Arc<dyn ObjectStore>, key: Path| {
            match objects.get_range(&key, start..end).await {
                // A range that starts past the end is an error of no particular kind.
                Err(error @ object_store::Error::Generic { .. }) => {
                    match objects.head(&key).await {
                        Ok(found) if found.size < end => Ok(Bytes::new()),
                        _ => Err(error),
                    }
                }
                outcome => outcome,
            }
        };
        // One that only ends past it comes back short.
        let bytes = self.request("read", key, read).await?;
        if bytes.len() as u64 == end - start {
            Ok(bytes)
        } else {
            Err(damaged(key, Damage::Truncated))
        }
    }

    /// The keys and sizes under a prefix that sort after `after`, in no order.
    pub(crate) async fn list(
        &self,
        prefix: &Path,
        after: Option<Path>,
    ) -> Result<Vec<(Path, u64)>, Error> {
        let list = move |objects: Arc<dyn ObjectStore>, prefix: Path| async move {
            let mut listing = match &after {
                Some(after) => objects.list_with_offset(Some(&prefix), after),
                None => objects.list(Some(&prefix)),
            };
            let mut found = Vec::new();
            while let Some(object) = in_time(listing.try_next()).await? {
                found.push((object.location, object.size));
            }
            Ok(found)
        };
        self.request("list", prefix, list).await
    }

    /// A log's objects, with their sizes. Keys that are not ours are left out.
    pub(crate) async fn objects_of(
        &self,
        log: LogId,
        after: Option<Path>,
    ) -> Result<Vec<(Name, u64)>, Error> {
        let listed = self.list(&name::prefix(log), after).await?;
        let mut named: Vec<_> = listed
            .iter()
            .filter_map(|(key, size)| Some((Name::parse(key.filename()?)?, *size)))
            .collect();
        named.sort_unstable();
        Ok(named)
    }

    /// The logs that have objects.
    pub async fn logs(&self) -> Result<Vec<LogId>, Error> {
        let list = async |objects: Arc<dyn ObjectStore>, prefix: Path| {
            in_time(objects.list_with_delimiter(Some(&prefix))).await
        };
        let prefixes = self.request("list", &name::LOGS.into(), list).await?.common_prefixes;
        let mut logs: Vec<_> =
            prefixes.iter().filter_map(|p| p.filename()?.parse().ok().map(LogId)).collect();
        logs.sort_unstable();
        Ok(logs)
    }

    /// A key that is already gone counts as deleted.
    pub(crate) async fn delete(&self, keys: &[Path]) -> Result<(), Error> {
        for page in keys.chunks(1000) {
            let keys = futures_util::stream::iter(Vec::from(page).into_iter().map(Ok)).boxed();
            let delete = async |objects: Arc<dyn ObjectStore>, _| {
                let mut outcomes = objects.delete_stream(keys);
                while let Some(outcome) = outcomes.next().await {
                    if !matches!(outcome, Err(object_store::Error::NotFound { .. })) {
                        outcome?;
                    }
                }
                Ok(())
            };
            self.request("delete", &page[0], delete).await?;
        }
        Ok(())
    }

    /// Deletes every object of a log, whose tombstone must be in the store.
    pub async fn delete_log(&self, log: LogId) -> Result<(), Error> {
        self.check_claim().await?;
        self.remove_staged(log, u64::MAX).await;
        let keys: Vec<_> =
            self.list(&name::prefix(log), None).await?.into_iter().map(|(key, _)| key).collect();
        self.delete(&keys).await
    }

    /// In a directory, a write that a crash interrupted leaves `key#1`, which `ObjectStore`
    /// neither lists nor deletes. Removes those of terms before `term`.
    pub(crate) async fn remove_staged(&self, log: LogId, term: u64) {
        let Some(directory) = self.back_end.directory().map(|d| d.join(name::prefix(log).as_ref()))
        else {
            return;
        };
        let remove = move || {
            for file in std::fs::read_dir(directory).into_iter().flatten().flatten() {
                let name = file.file_name();
                let staged = name.to_str().and_then(|name| Name::parse(name.split_once('#')?.0));
                if staged.is_some_and(|name| name.term < term) {
                    let _ = std::fs::remove_file(file.path());
                }
            }
        };
        let _ = tokio::time::timeout(DEADLINE, self.spawn(crate::blocking(remove))).await;
    }

    /// Makes the directory of a store that is one, for a cluster that has had no store yet.
    pub async fn prepare(&self) -> Result<(), Error> {
        let Some(path) = self.back_end.directory().map(ToOwned::to_owned) else { return Ok(()) };
        crate::blocking(move || {
            let made = std::fs::create_dir_all(&path).and_then(|()| OsDisk.sync_path_to(&path));
            made.map_err(|error| {
                Error::Unusable(format!("cannot use the directory {path:?}: {error}"))
            })
        })
        .await
    }
}

/// In a directory, a put syncs only the directories that it makes itself. Another put may have
/// made them, and have been killed, or not be done.
async fn sync_way_to(root: Option<PathBuf>, key: Path) -> object_store::Result<()> {
    let Some(root) = root else { return Ok(()) };
    let sync = move || {
        let file = root.join(key.as_ref());
        let mut above = file.ancestors().skip(2).take_while(|above| above.starts_with(&root));
        above.try_for_each(|directory| OsDisk.sync_dir(directory))
    };
    let failed = |error: std::io::Error| object_store::Error::Generic {
        store: "directory",
        source: error.into(),
    };
    crate::blocking(sync).await.map_err(failed)
}

async fn in_time<T>(
    call: impl Future<Output = object_store::Result<T>>,
) -> object_store::Result<T> {
    let late =
        |elapsed| object_store::Error::Generic { store: "listing", source: Box::new(elapsed) };
    tokio::time::timeout(DEADLINE, call).await.map_err(late)?
}

pub(crate) fn damaged(key: &Path, damage: Damage) -> Error {
    Error::Damaged { key: key.to_string(), damage }
}
