//! The node's current certificates. They are replaced only by a whole set that passes the same
//! checks as at the start.
//!
//! Contents are compared, not times or inodes, so it does not matter how a file was replaced.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::signal::unix::Signal;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsStream;

use super::connector::server_name;
use super::mutual::MutualTls;
use super::pem::Pem;
use super::provider::provider;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long the files must stay unchanged. A half-written chain can be valid, but too short.
const SETTLE_TIME: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct CertificatePaths {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub ca: Option<PathBuf>,
}

#[derive(PartialEq)]
struct PemFiles {
    cert: Pem,
    key: Pem,
    ca: Option<Pem>,
}

/// Each reload gets a new session cache, so no session resumes under a replaced certificate.
pub(super) struct TlsConfigs {
    pub for_clients: Arc<ServerConfig>,
    for_nodes: Option<MutualTls>,
    files: PemFiles,
}

pub struct Certificates {
    paths: CertificatePaths,
    current: RwLock<Arc<TlsConfigs>>,
}

impl CertificatePaths {
    /// Reads and checks the files as [`Certificates::watch`] would.
    pub fn check(&self) -> Result<(), String> {
        self.load().map(drop)
    }

    fn load(&self) -> Result<TlsConfigs, String> {
        TlsConfigs::new(self.read()?)
    }

    fn read(&self) -> Result<PemFiles, String> {
        Ok(PemFiles {
            cert: Pem::read("tls-cert", &self.cert)?,
            key: Pem::read("tls-key", &self.key)?,
            ca: self.ca.as_ref().map(|ca| Pem::read("tls-ca", ca)).transpose()?,
        })
    }
}

impl TlsConfigs {
    fn new(files: PemFiles) -> Result<Self, String> {
        let PemFiles { cert, key, ca } = &files;
        let chain = cert.certificates()?;
        let signer = provider().key_provider.load_private_key(key.key()?).map_err(|_| {
            key.problem("the key is unusable; use RSA of 2048 bits or more, ECDSA or Ed25519")
        })?;
        let identity = Arc::new(CertifiedKey::new(chain, signer));
        identity.keys_match().map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                key.problem(format!("the key does not match the first certificate in {cert}"))
            }
            error => cert.problem(format!("it is no usable X.509 v3 certificate: {error}")),
        })?;
        let for_nodes = ca.as_ref().map(|ca| MutualTls::new(&identity, cert, ca)).transpose()?;
        let for_clients = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions")
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        Ok(Self { for_clients: Arc::new(for_clients), for_nodes, files })
    }
}

impl Certificates {
    /// Loads the files, and again whenever they change or `hangups` fires.
    pub fn watch(paths: CertificatePaths, hangups: Signal) -> Result<Arc<Self>, String> {
        let current = RwLock::new(Arc::new(paths.load()?));
        let certificates = Arc::new(Self { paths, current });
        tokio::spawn(certificates.clone().keep_current(hangups));
        Ok(certificates)
    }

    /// The dialling side of mutual TLS. The other node's certificate must name the host in `address`.
    pub async fn connect_to_node<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        address: &str,
        socket: S,
    ) -> io::Result<TlsStream<S>> {
        Ok(self.mutual()?.connector.connect(server_name(address)?, socket).await?.into())
    }

    /// The listening side of mutual TLS.
    pub async fn accept_node<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
    ) -> io::Result<TlsStream<S>> {
        Ok(self.mutual()?.acceptor.accept(socket).await?.into())
    }

    fn mutual(&self) -> io::Result<MutualTls> {
        self.current().for_nodes.clone().ok_or_else(|| io::Error::other("mutual TLS needs a CA"))
    }

    pub(super) fn current(&self) -> Arc<TlsConfigs> {
        self.current.read().clone()
    }

    async fn keep_current(self: Arc<Self>, mut hangups: Signal) {
        let mut last_error = None;
        loop {
            let was_signalled = timeout(POLL_INTERVAL, hangups.recv()).await.is_ok();
            // Bad files are tried again each time, since a certificate may not be valid yet.
            let outcome = self.reload().await;
            match &outcome {
                Ok(true) => tracing::info!("reloaded the TLS certificates"),
                Ok(false) if was_signalled => {
                    tracing::info!("the TLS certificates have not changed")
                }
                Err(cause) if was_signalled || last_error.as_ref() != Some(cause) => {
                    tracing::warn!(cause, "keeping the old TLS certificates");
                }
                _ => {}
            }
            last_error = outcome.err();
        }
    }

    /// Returns whether the certificates changed.
    async fn reload(&self) -> Result<bool, String> {
        let files = self.read().await?;
        if files == self.current().files {
            return Ok(false);
        }
        sleep(SETTLE_TIME).await;
        if files != self.read().await? {
            return Err("the files are still being written".into());
        }
        let configs = Arc::new(TlsConfigs::new(files)?);
        *self.current.write() = configs;
        Ok(true)
    }

    async fn read(&self) -> Result<PemFiles, String> {
        let paths = self.paths.clone();
        tokio::task::spawn_blocking(move || paths.read())
            .await
            .map_err(|error| error.to_string())?
    }
}
