//! Reads the URL of a server of the stream protocol.

use std::path::Path;
use std::sync::Arc;

use fairtail_stream_protocol::client::{Encrypt, Login};
use percent_encoding::percent_decode_str;
use url::Url;

use super::client::SECRET;
use crate::tls::client::Client;

const USUAL_PORT: u16 = 5552;
const USUAL_TLS_PORT: u16 = 5551;
pub(super) const TLS_SCHEME: &str = "rabbitmq-stream+tls";

pub(super) fn encrypt(ca: Option<&Path>) -> Result<Encrypt, String> {
    let client = Client::new(ca)?;
    Ok(Arc::new(move |address, socket| {
        let client = client.clone();
        Box::pin(async move {
            let (reader, writer) = tokio::io::split(client.connect(&address, socket).await?);
            Ok((Box::new(reader) as _, Box::new(writer) as _))
        })
    }))
}

/// An error does not quote it, since it may hold a password. `user` is for a URL that names none.
pub(super) fn login(
    flag: &str,
    text: &str,
    ca: Option<&Path>,
    user: Option<&str>,
) -> Result<Login, String> {
    let text = if text.contains("://") { text.into() } else { format!("rabbitmq-stream://{text}") };
    let url = Url::parse(&text)
        .ok()
        .filter(|url| matches!(url.scheme(), "rabbitmq-stream" | TLS_SCHEME) && url.has_host());
    let url = url.ok_or_else(|| {
        format!("write --{flag} as rabbitmq-stream://USER:PASSWORD@HOST:PORT/VIRTUAL-HOST")
    })?;
    let has_tls = url.scheme() == TLS_SCHEME;
    let part = |text: &str, default: &str| {
        percent_decode_str(if text.is_empty() { default } else { text }).decode_utf8_lossy().into()
    };
    let (user, password) = match user.filter(|_| url.username().is_empty()) {
        Some(user) => (user.into(), std::env::var(SECRET).unwrap_or_default()),
        None => (part(url.username(), "guest"), part(url.password().unwrap_or_default(), "guest")),
    };
    Ok(Login {
        address: format!(
            "{}:{}",
            url.host_str().unwrap_or_default(),
            url.port().unwrap_or(if has_tls { USUAL_TLS_PORT } else { USUAL_PORT })
        ),
        user,
        password,
        virtual_host: part(url.path().trim_start_matches('/'), "/"),
        encrypt: has_tls.then(|| encrypt(ca)).transpose()?,
    })
}
