//! Mutual TLS between nodes. Each side requires a certificate of the cluster's CA, and the dialler
//! also that it names the host that was dialled.

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::pki_types::UnixTime;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::pem::Pem;
use super::provider::provider;

#[derive(Clone)]
pub(super) struct MutualTls {
    pub acceptor: TlsAcceptor,
    pub connector: TlsConnector,
}

impl MutualTls {
    pub(super) fn new(identity: &Arc<CertifiedKey>, cert: &Pem, ca: &Pem) -> Result<Self, String> {
        let roots = Arc::new(ca.roots()?);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider());
        let verifier = verifier.build().map_err(|error| ca.problem(error))?;
        // Verify our own certificate now, or a bad renewal would show only at the next dial,
        // perhaps weeks later.
        let (own, chain) = identity.cert.split_first().expect("its key has been matched");
        verifier.verify_client_cert(own, chain, UnixTime::now()).map_err(|error| {
            cert.problem(format!(
                "other nodes would refuse it: {error}; it must be current, allow client authentication, and be signed by {ca}"
            ))
        })?;
        let identity = Arc::new(SingleCertAndKey::from(identity.clone()));
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .expect("the provider has TLS 1.3")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(identity.clone());
        let mut client = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .expect("the provider has TLS 1.3")
            .with_root_certificates(roots)
            .with_client_cert_resolver(identity);
        // A resumed session would skip the check of a certificate that has expired since.
        (server.send_tls13_tickets, client.resumption) = (0, Resumption::disabled());
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}
