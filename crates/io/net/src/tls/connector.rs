//! TLS for the commands that dial a server.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::pem::Pem;
use super::provider::provider;

#[derive(Clone)]
pub struct Connector(TlsConnector);

impl Connector {
    /// Trusts the certificates in `ca`, or else the system's.
    pub fn new(ca: Option<&Path>) -> Result<Self, String> {
        let roots = match ca {
            Some(ca) => Pem::read("tls-ca", ca)?.roots()?,
            None => system_roots()?,
        };
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the provider has the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self(Arc::new(config).into()))
    }

    pub async fn connect(
        &self,
        address: &str,
        socket: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        self.0.connect(server_name(address)?, socket).await.map_err(|error| {
            let advice = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => {
                    "dial a name that its certificate has, and give its CA in --tls-ca"
                }
                _ => "does that port speak TLS?",
            };
            io::Error::new(error.kind(), format!("{error} ({advice})"))
        })
    }
}

fn system_roots() -> Result<RootCertStore, &'static str> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs) {
        (0, _) => Err("this system has no root certificates; give the server's CA in --tls-ca"),
        _ => Ok(roots),
    }
}

/// The host in `HOST:PORT`.
pub(super) fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    ServerName::try_from(host.to_owned()).map_err(|_| {
        io::Error::new(io::ErrorKind::InvalidData, format!("no certificate can name {host:?}"))
    })
}
