//! Turns a URL into an `ObjectStore`. Nothing else knows one kind of store from another, apart
//! from the files that a directory's interrupted writes leave.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreScheme, RetryConfig};
use parking_lot::Mutex;
use url::Url;

use crate::Error;

const FORMS: &str = "give s3://BUCKET/PREFIX, az://CONTAINER/PREFIX, gs://BUCKET/PREFIX, or a \
    directory's absolute path as in file:///mnt/fairtail; an endpoint goes in AWS_ENDPOINT or its like";

pub(crate) enum BackEnd {
    Remote(Arc<dyn ObjectStore>),
    /// Opened on first use, since it may not be mounted when the node starts.
    Directory(PathBuf, Mutex<Option<Arc<dyn ObjectStore>>>),
}

impl BackEnd {
    /// Makes no request.
    pub(crate) fn new(url: &Url) -> Result<Self, Error> {
        let unknown = || Error::Unusable(FORMS.into());
        let (scheme, prefix) = ObjectStoreScheme::parse(url).map_err(|_| unknown())?;
        // The default of ten tries holds a call for minutes. Our callers try again themselves.
        let retry = RetryConfig {
            max_retries: 4,
            retry_timeout: Duration::from_secs(10),
            ..RetryConfig::default()
        };
        let url_text = url.as_str();
        let built = match scheme {
            ObjectStoreScheme::Local => {
                return Ok(Self::Directory(
                    url.to_file_path().map_err(|()| unknown())?,
                    Mutex::default(),
                ));
            }
            ObjectStoreScheme::AmazonS3 => {
                AmazonS3Builder::from_env().with_url(url_text).with_retry(retry).build().map(shared)
            }
            ObjectStoreScheme::MicrosoftAzure => MicrosoftAzureBuilder::from_env()
                .with_url(url_text)
                .with_retry(retry)
                .build()
                .map(shared),
            ObjectStoreScheme::GoogleCloudStorage => GoogleCloudStorageBuilder::from_env()
                .with_url(url_text)
                .with_retry(retry)
                .build()
                .map(shared),
            _ => return Err(unknown()),
        };
        let objects = built.map_err(|error| {
            Error::Unusable(format!("cannot configure the object store: {error}"))
        })?;
        Ok(Self::Remote(shared(PrefixStore::new(objects, prefix))))
    }

    pub(crate) fn objects(&self) -> object_store::Result<Arc<dyn ObjectStore>> {
        match self {
            Self::Remote(objects) => Ok(objects.clone()),
            Self::Directory(path, opened) => {
                if let Some(objects) = opened.lock().clone() {
                    return Ok(objects);
                }
                let directory = LocalFileSystem::new_with_prefix(path)?;
                Ok(opened
                    .lock()
                    .insert(shared(directory.with_fsync(true).with_automatic_cleanup(true)))
                    .clone())
            }
        }
    }

    pub(crate) fn directory(&self) -> Option<&std::path::Path> {
        match self {
            Self::Remote(_) => None,
            Self::Directory(path, _) => Some(path),
        }
    }
}

fn shared(objects: impl ObjectStore) -> Arc<dyn ObjectStore> {
    Arc::new(objects)
}

/// What went wrong, with the likely remedy first.
pub(crate) fn explain(error: &object_store::Error) -> String {
    let mut text = error.to_string();
    let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let root = root.last().map(ToString::to_string).unwrap_or_default();
    if !text.contains(&root) {
        text = format!("{text}: {root}");
    }
    let mentions = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let hint = match error {
        _ if mentions(&["NoSuchBucket", "ContainerNotFound"]) => {
            "the bucket or container does not exist: "
        }
        object_store::Error::PermissionDenied { .. }
        | object_store::Error::Unauthenticated { .. } => {
            "the credentials are wrong or do not allow this: "
        }
        _ if mentions(&["builder error"]) => {
            "the endpoint is not a usable URL (plain HTTP needs AWS_ALLOW_HTTP=true or its like): "
        }
        _ if mentions(&["latest/api/token", "metadata/identity", "computeMetadata"]) => {
            "no credentials are set, and the machine has none: "
        }
        _ if mentions(&["error sending request"]) => "the endpoint does not answer: ",
        _ => "",
    };
    format!("{hint}{}", text.split_whitespace().collect::<Vec<_>>().join(" "))
}
