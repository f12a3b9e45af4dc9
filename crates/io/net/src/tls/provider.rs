//! The cryptography behind every TLS configuration.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};

/// Chosen explicitly, because rustls panics if it has to choose and a dependency enables a second.
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}
