//! An object store in memory that shows each request to a test, which may make it fail.

use std::fmt;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Get,
    Put,
    List,
    Delete,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Nothing happens.
    Refuse,
    /// It happens, and the caller is told that it failed.
    LoseReply,
}

type Judge = dyn Fn(Operation, &Path) -> Option<Fault> + Send + Sync;

#[derive(Clone)]
pub struct FaultyStore {
    objects: Arc<InMemory>,
    judge: Arc<Judge>,
}

impl FaultyStore {
    pub fn new(
        objects: Arc<InMemory>,
        judge: impl Fn(Operation, &Path) -> Option<Fault> + Send + Sync + 'static,
    ) -> Self {
        Self { objects, judge: Arc::new(judge) }
    }

    async fn run<T>(
        &self,
        operation: Operation,
        key: &Path,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        match (self.judge)(operation, key) {
            None => request.await,
            Some(Fault::Refuse) => Err(failure()),
            Some(Fault::LoseReply) => request.await.and(Err(failure())),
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
        self.run(Operation::Put, key, self.objects.put_opts(key, payload, options)).await
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        self.run(Operation::Get, key, self.objects.get_opts(key, options)).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |key: Path| {
            let store = store.clone();
            async move {
                store.run(Operation::Delete, &key, store.objects.delete(&key)).await.map(|()| key)
            }
        };
        keys.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        match (self.judge)(Operation::List, prefix.unwrap_or(&Path::default())) {
            None => self.objects.list(prefix),
            Some(_) => futures_util::stream::iter([Err(failure())]).boxed(),
        }
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.run(
            Operation::List,
            prefix.unwrap_or(&Path::default()),
            self.objects.list_with_delimiter(prefix),
        )
        .await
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
