//! The object store, with a deadline on every request and errors that name the object.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_log::envelope::{self, Stored};
use fairtail_log::{Damage, LogId};
use futures_util::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::Error;

const DEADLINE: Duration = Duration::from_secs(60);
/// For the whole node. Each holds its fragment in memory.
const UPLOADS_AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    upload_slots: Arc<Semaphore>,
}

/// Names the cluster that a store belongs to.
#[derive(prost::Message)]
struct Owner {
    #[prost(fixed64, tag = "1")]
    cluster: u64,
}

impl Stored for Owner {
    const MAGIC: [u8; 4] = *b"FTOW";
}

impl Store {
    pub fn new(objects: Arc<dyn ObjectStore>) -> Self {
        Self { objects, upload_slots: Arc::new(Semaphore::new(UPLOADS_AT_ONCE)) }
    }

    pub fn open(url: &url::Url) -> Result<Self, Error> {
        let path = url.to_file_path().ok().filter(|_| url.scheme() == "file").ok_or_else(|| {
            Error::Unusable("give a directory's absolute path, as in file:///mnt/fairtail".into())
        })?;
        let unusable = |cause: &dyn std::error::Error| {
            Error::Unusable(format!("cannot use the directory {path:?}: {cause}"))
        };
        std::fs::create_dir_all(&path).map_err(|error| unusable(&error))?;
        let directory =
            LocalFileSystem::new_with_prefix(&path).map_err(|error| unusable(&error))?;
        Ok(Self::new(Arc::new(directory.with_fsync(true).with_automatic_cleanup(true))))
    }

    /// The cluster whose data the store holds, if any.
    pub async fn owner(&self) -> Result<Option<u64>, Error> {
        match self.get::<Owner>(&"owner".into()).await {
            Err(error) if error.is_not_found() => Ok(None),
            owner => Ok(Some(owner?.cluster)),
        }
    }

    /// Makes an unowned store this cluster's. Returns the owner, whoever it now is.
    pub async fn claim(&self, cluster: u64) -> Result<u64, Error> {
        let key = Path::from("owner");
        let body = envelope::wrap(&Owner { cluster }).into();
        let put = request("write", &key, self.objects.put_opts(&key, body, PutMode::Create.into()));
        match put.await {
            Ok(_) => Ok(cluster),
            // A put that reports failure may have landed, or have lost to its own retry.
            Err(error) => self.owner().await?.ok_or(error),
        }
    }

    pub(crate) async fn upload_slot(&self) -> SemaphorePermit<'_> {
        self.upload_slots.acquire().await.expect("the semaphore is never closed")
    }

    pub(crate) async fn put(&self, key: &Path, bytes: Bytes) -> Result<(), Error> {
        request("write", key, self.objects.put(key, bytes.into())).await.map(drop)
    }

    pub(crate) async fn get<T: Stored>(&self, key: &Path) -> Result<T, Error> {
        let bytes = request("read", key, async { self.objects.get(key).await?.bytes().await });
        envelope::open(bytes.await?).map_err(|damage| damaged(key, damage))
    }

    pub(crate) async fn get_range(&self, key: &Path, range: Range<u64>) -> Result<Bytes, Error> {
        let bytes = request("read", key, self.objects.get_range(key, range.clone())).await?;
        // A range past the object's end comes back short, with no error.
        if bytes.len() as u64 != range.end - range.start {
            return Err(damaged(key, Damage::Truncated));
        }
        Ok(bytes)
    }

    pub(crate) async fn delete(&self, log: LogId, keys: Vec<Path>) -> Result<(), Error> {
        let keys = futures_util::stream::iter(keys.into_iter().map(Ok)).boxed();
        let deleted = self.objects.delete_stream(keys).map(|result| match result {
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error),
        });
        request("delete", &prefix(log), deleted.try_collect()).await
    }

    /// Deletes every object of a log.
    pub async fn delete_log(&self, log: LogId) -> Result<(), Error> {
        let prefix = prefix(log);
        loop {
            let page = self.objects.list(Some(&prefix)).take(1000).map_ok(|meta| meta.location);
            let keys: Vec<Path> = request("list", &prefix, page.try_collect()).await?;
            if keys.is_empty() {
                return Ok(());
            }
            self.delete(log, keys).await?;
        }
    }
}

pub(crate) fn prefix(log: LogId) -> Path {
    format!("logs/{log}").into()
}

pub(crate) fn damaged(key: &Path, damage: Damage) -> Error {
    Error::Damaged { key: key.to_string(), damage }
}

async fn request<T>(
    action: &'static str,
    key: &Path,
    call: impl Future<Output = object_store::Result<T>>,
) -> Result<T, Error> {
    match tokio::time::timeout(DEADLINE, call).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) => Err(Error::Store { action, key: key.to_string(), source: error.into() }),
        Err(_) => Err(Error::TimedOut { action, key: key.to_string() }),
    }
}
