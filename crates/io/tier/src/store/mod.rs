//! The object store, with a timeout on every request and errors that name the object.

mod directory;
pub(crate) mod http;
mod probe;
pub(crate) mod put_limit;
mod sharing;
pub(crate) mod takeover;
pub(crate) mod watermark;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_log::envelope::{self, Stored};
use fairtail_log::{Damage, LogId};
use fairtail_storage::OsDisk;
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::directory::sync_way_to;
use self::probe::PROBES;
use self::put_limit::PutLimit;
use self::sharing::Sharing;
use self::watermark::{Recorder, WATERMARKS};
use crate::back_end::{self, BackEnd, REQUEST_TIMEOUT};
use crate::claim::{CLAIMS, Standing};
use crate::name::{self, Name};
use crate::requests::{RequestCount, Requests};
use crate::{Error, blocking};

/// What a whole object of a log is assumed to hold, for its timeout.
const FRAGMENT_BYTES: u64 = 16_000_000;
const DELETES_AT_ONCE: usize = 20;
/// The pauses before a create-only put that met a conflict is made again.
const CONFLICT_BACKOFF: [u64; 5] = [50, 100, 200, 400, 800];

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Read,
    Write,
    List,
    Delete,
}

impl Action {
    fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::List => "list",
            Self::Delete => "delete",
        }
    }
}

#[derive(Clone)]
pub struct Store {
    back_end: Arc<BackEnd>,
    runtime: Option<Handle>,
    for_reading_ahead: Option<Arc<Self>>,
    requests: Arc<Requests>,
    put_limit: Arc<PutLimit>,
    pub(crate) standing: Arc<Standing>,
    sharing: watch::Sender<Sharing>,
    recorder: Arc<Recorder>,
}

impl Store {
    pub fn new(objects: Arc<dyn ObjectStore>) -> Self {
        Self::on(BackEnd::InProcess(objects), None)
    }

    /// Makes no request. Requests will run on `runtime`, so that moving much data, or a mount
    /// that hangs, takes no thread from the node's clients.
    pub fn open(url: &url::Url, runtime: Handle) -> Result<Self, Error> {
        Ok(Self::on(BackEnd::new(url)?, Some(runtime)))
    }

    /// Gives reading ahead its own connections, and a runtime whose threads yield to all others.
    pub fn reading_ahead_on(self, url: &url::Url, runtime: Handle) -> Result<Self, Error> {
        let other =
            Self { back_end: BackEnd::new(url)?.into(), runtime: Some(runtime), ..self.clone() };
        Ok(Self { for_reading_ahead: Some(other.into()), ..self })
    }

    fn on(back_end: BackEnd, runtime: Option<Handle>) -> Self {
        Self {
            back_end: back_end.into(),
            runtime,
            for_reading_ahead: None,
            requests: Arc::default(),
            put_limit: Arc::default(),
            standing: Arc::default(),
            sharing: watch::Sender::default(),
            recorder: Arc::default(),
        }
    }

    /// Those that have ended, since the node started.
    pub fn requests(&self) -> Vec<RequestCount> {
        self.requests.all()
    }

    fn is_directory(&self) -> bool {
        self.back_end.directory().is_some()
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

    /// `bytes` is about how many the request moves.
    async fn request<T, F>(
        &self,
        action: Action,
        key: &Path,
        bytes: u64,
        call: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send,
    {
        if matches!(action, Action::Write | Action::Delete) && is_of_a_log(key) {
            self.check_proof().await?;
        }
        let (back_end, path, is_claimed) =
            (self.back_end.clone(), key.clone(), self.standing.has_seen_claim());
        // It gives None for a key that the store surely lacks.
        let running = self.spawn(async move {
            let mount = back_end.directory().filter(|_| is_claimed);
            if let Some(root) = mount.filter(|_| action == Action::Write) {
                directory::check_mounted(root).await?;
            }
            let found = match call(back_end.objects()?, path.clone()).await {
                Ok(value) => Some(value),
                Err(error) if action == Action::Read && back_end.lacks(&path, &error).await => None,
                Err(error) => return Err(error),
            };
            if let Some(root) = mount.filter(|_| action != Action::Read || found.is_none()) {
                directory::check_mounted(root).await?;
            }
            Ok(found)
        });
        // A listing has no bound on its length, and times each page instead.
        let timeout =
            if action == Action::List { Duration::MAX } else { self.back_end.timeout(bytes) };
        let action = action.name();
        let failed = |cause| Err(Error::Store { action, key: key.to_string(), cause });
        let result = match tokio::time::timeout(timeout, running).await {
            Ok(Ok(Ok(Some(value)))) => Ok(value),
            // It may be missing only from a stale copy of the store.
            Ok(Ok(Ok(None))) if is_of_a_log(key) && !self.is_proven() => Err(Error::Unproven),
            Ok(Ok(Ok(None))) => Err(Error::Absent(key.to_string())),
            Ok(Ok(Err(error))) => failed(back_end::explain(&error)),
            Ok(Err(interrupted)) => failed(interrupted.to_string()),
            Err(_) => failed("the endpoint did not answer in time".into()),
        };
        self.requests.count(action, &result);
        result
    }

    pub(crate) async fn put(&self, key: &Path, bytes: Bytes) -> Result<(), Error> {
        let (root, size) = (self.back_end.directory().map(ToOwned::to_owned), bytes.len() as u64);
        let put = self.request(Action::Write, key, size, async |objects, key| {
            objects.put(&key, bytes.into()).await?;
            sync_way_to(root, key).await
        });
        self.put_limit.run(size, put).await
    }

    /// Returns false if the store says that the key exists. Only a read can confirm that.
    pub(crate) async fn create(&self, key: &Path, bytes: Bytes) -> Result<bool, Error> {
        let root = self.back_end.directory().map(ToOwned::to_owned);
        let create = async move |objects: Arc<dyn ObjectStore>, key: Path| {
            let mut backoff = CONFLICT_BACKOFF.into_iter().map(Duration::from_millis);
            let is_new = loop {
                match objects.put_opts(&key, bytes.clone().into(), PutMode::Create.into()).await {
                    Err(error @ object_store::Error::AlreadyExists { .. }) => {
                        match backoff.next().filter(|_| back_end::is_conflict(&error)) {
                            Some(pause) => tokio::time::sleep(pause).await,
                            None => break false,
                        }
                    }
                    outcome => break outcome.map(|_| true)?,
                }
            };
            sync_way_to(root, key).await.map(|()| is_new)
        };
        self.request(Action::Write, key, 0, create).await
    }

    pub(crate) async fn get_bytes(&self, key: &Path) -> Result<Bytes, Error> {
        let bytes = if is_of_a_log(key) { FRAGMENT_BYTES } else { 0 };
        self.request(Action::Read, key, bytes, async |objects, key| {
            objects.get(&key).await?.bytes().await
        })
        .await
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
        let bytes = self.request(Action::Read, key, end - start, read).await?;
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
        self.request(Action::List, prefix, 0, list).await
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
        let prefixes =
            self.request(Action::List, &name::LOGS.into(), 0, list).await?.common_prefixes;
        let mut logs: Vec<_> =
            prefixes.iter().filter_map(|p| p.filename()?.parse().ok().map(LogId)).collect();
        logs.sort_unstable();
        Ok(logs)
    }

    /// A key that is already gone counts as deleted.
    pub(crate) async fn delete(&self, keys: &[Path]) -> Result<(), Error> {
        let delete = |key: Path| {
            let back_end = self.back_end.clone();
            let delete = async move |objects: Arc<dyn ObjectStore>, key: Path| match objects
                .delete(&key)
                .await
            {
                Err(error @ object_store::Error::NotFound { .. })
                    if back_end.lacks(&key, &error).await =>
                {
                    Ok(())
                }
                outcome => outcome,
            };
            async move { self.request(Action::Delete, &key, 0, delete).await }
        };
        let deletes = futures_util::stream::iter(keys.to_vec()).map(delete);
        deletes.buffered(DELETES_AT_ONCE).try_collect().await
    }

    /// Deletes every object of a log, whose tombstone must be in the store.
    pub async fn delete_log(&self, log: LogId) -> Result<(), Error> {
        self.check_claim().await?;
        self.check_proof().await?;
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
        let _ = tokio::time::timeout(REQUEST_TIMEOUT, self.spawn(blocking(remove))).await;
    }

    /// Makes the directory of a store that is one, for a cluster that has had no store yet.
    pub async fn prepare(&self) -> Result<(), Error> {
        let Some(path) = self.back_end.directory().map(ToOwned::to_owned) else { return Ok(()) };
        blocking(move || {
            let made = std::fs::create_dir_all(&path).and_then(|()| OsDisk.sync_path_to(&path));
            made.map_err(|error| {
                Error::Unusable(format!("cannot use the directory {path:?}: {error}"))
            })
        })
        .await
    }

    /// Keeps other users out of a directory that was filled, or copied, with wider modes.
    pub async fn make_private(&self) {
        let Some(root) = self.back_end.directory().map(ToOwned::to_owned) else { return };
        let restrict = move || {
            for path in [name::LOGS, CLAIMS, PROBES, WATERMARKS].map(|name| root.join(name)) {
                if let Err(error) = directory::make_private(&path) {
                    tracing::warn!(?path, %error, "cannot keep other users out of the object store");
                }
            }
        };
        let _ = tokio::time::timeout(REQUEST_TIMEOUT, self.spawn(blocking(restrict))).await;
    }
}

fn is_of_a_log(key: &Path) -> bool {
    key.as_ref().starts_with(name::LOGS)
}

async fn in_time<T>(
    call: impl Future<Output = object_store::Result<T>>,
) -> object_store::Result<T> {
    let late =
        |elapsed| object_store::Error::Generic { store: "listing", source: Box::new(elapsed) };
    tokio::time::timeout(REQUEST_TIMEOUT, call).await.map_err(late)?
}

pub(crate) fn damaged(key: &Path, damage: Damage) -> Error {
    Error::Damaged { key: key.to_string(), damage }
}
