//! Reads the URL of a server of the stream protocol.

use std::path::Path;

use fairtail_net::tls::Connector;
use fairtail_stream_client::Login;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::client::SECRET_VARIABLE;

const DEFAULT_PORT: u16 = 5552;
const DEFAULT_TLS_PORT: u16 = 5551;
pub(crate) const TLS_SCHEME: &str = "rabbitmq-stream+tls";

/// No error quotes the URL, since it may hold a password. `user` is for a URL that names none.
pub(crate) fn login(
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
        Some(user) => (user.into(), std::env::var(SECRET_VARIABLE).unwrap_or_default()),
        None => (part(url.username(), "guest"), part(url.password().unwrap_or_default(), "guest")),
    };
    Ok(Login {
        address: format!(
            "{}:{}",
            url.host_str().unwrap_or_default(),
            url.port().unwrap_or(if has_tls { DEFAULT_TLS_PORT } else { DEFAULT_PORT })
        ),
        user,
        password,
        virtual_host: part(url.path().trim_start_matches('/'), "/"),
        tls: has_tls.then(|| Connector::new(ca)).transpose()?,
    })
}
