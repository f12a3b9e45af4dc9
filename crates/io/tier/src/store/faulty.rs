//! An object store in memory that shows each request to a test, which may make it fail.

use std::fmt;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use tokio::sync::oneshot;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    Get,
    Put,
    List,
    Delete,
}

/// What goes wrong with one request. Any fault makes a listing fail.
#[derive(Debug)]
pub enum Fault {
    /// The request fails, and has no effect.
    Refuse,
    /// The request has no effect, and the caller is told that the key exists.
    Conflict,
    /// The request takes effect, and the caller is told that it failed.
    LoseReply,
    /// The request waits until the sender is dropped.
    Stall(oneshot::Receiver<()>),
    /// The request fails at once, yet takes effect when the sender is dropped.
    Late(oneshot::Receiver<()>),
}

type FaultInjector = dyn Fn(Operation, &Path) -> Option<Fault> + Send + Sync;

#[derive(Clone)]
pub struct FaultyStore {
    objects: Arc<InMemory>,
    inject: Arc<FaultInjector>,
}

impl FaultyStore {
    pub fn new(
        objects: Arc<InMemory>,
        inject: impl Fn(Operation, &Path) -> Option<Fault> + Send + Sync + 'static,
    ) -> Self {
        Self { objects, inject: Arc::new(inject) }
    }

    async fn run<T: Send + 'static>(
        &self,
        operation: Operation,
        key: &Path,
        request: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        match (self.inject)(operation, key) {
            None => request.await,
            Some(Fault::Refuse) => Err(failure()),
            Some(Fault::Conflict) => Err(object_store::Error::AlreadyExists {
                path: key.to_string(),
                source: failure().into(),
            }),
            Some(Fault::LoseReply) => request.await.and(Err(failure())),
            Some(Fault::Stall(released)) => released.then(|_| request).await,
            Some(Fault::Late(released)) => {
                tokio::spawn(released.then(|_| request));
                Err(failure())
            }
        }
    }
}

fn failure() -> object_store::Error {
    object_store::Error::Generic { store: "faulty", source: "simulated failure".into() }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FaultyStore")
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[async_trait::async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(
        &self,
        key: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let (objects, path) = (self.objects.clone(), key.clone());
        let put = async move { objects.put_opts(&path, payload, options).await };
        self.run(Operation::Put, key, put).await
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        let (objects, path) = (self.objects.clone(), key.clone());
        self.run(Operation::Get, key, async move { objects.get_opts(&path, options).await }).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |key: Path| {
            let store = store.clone();
            async move {
                let (objects, path) = (store.objects.clone(), key.clone());
                let delete = async move { objects.delete(&path).await };
                store.run(Operation::Delete, &key, delete).await.map(|()| key)
            }
        };
        keys.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        match (self.inject)(Operation::List, prefix.unwrap_or(&Path::default())) {
            None => self.objects.list(prefix),
            Some(_) => futures_util::stream::iter([Err(failure())]).boxed(),
        }
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        match (self.inject)(Operation::List, prefix.unwrap_or(&Path::default())) {
            None => self.objects.list_with_delimiter(prefix).await,
            Some(_) => Err(failure()),
        }
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Err(failure())
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(failure())
    }
}
