//! Recognises requests that a web page may have made, and host names that no web site can own.

use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::header::{ACCEPT_LANGUAGE, USER_AGENT};
use hyper::http::uri::Authority;

/// Whether no web site can own the name in this `Host` header: it is an IP address, or a name that
/// is not in the public DNS, such as containers use for their host and for each other.
pub fn is_private_host(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        matches!(name.rsplit('.').next(), Some("localhost" | "internal" | "local"))
            || !name.contains('.')
            || name.parse::<IpAddr>().is_ok()
    })
}

/// Browsers add `Accept-Language` to every request. A page can set its value, but not remove it.
pub fn is_from_browser(headers: &HeaderMap) -> bool {
    headers.contains_key(ACCEPT_LANGUAGE) || has_browser_agent(headers)
}

pub fn has_browser_agent(headers: &HeaderMap) -> bool {
    headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/"))
}
