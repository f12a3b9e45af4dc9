//! Keeps web pages out of a node that has no users.
//!
//! Any site can have a visitor's browser send requests to such a node. A request to another origin
//! cannot carry `Authorization`, since we answer no CORS preflight. But with DNS rebinding a site
//! points its own name at the node, and its pages may then set that header and read the answers.
//! Only `Host` gives them away.

use std::net::IpAddr;

use hyper::header::{ACCEPT_LANGUAGE, AUTHORIZATION, HOST, ORIGIN, USER_AGENT};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method, Uri};

use crate::error::{Error, Kind};

const FETCH_SITE: &str = "sec-fetch-site";

/// Whether no site can own the name in this `Host` header: it is an IP address, or is kept out of
/// the public DNS. Containers know their host and each other by such names.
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

fn has_browser_agent(headers: &HeaderMap) -> bool {
    headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/"))
}

/// Refuses what a page of some site may have sent. `advertised` is the URL in `--sqs-advertise`.
pub(crate) fn check(head: &Parts, advertised: Option<&str>) -> Result<(), Error> {
    let headers = &head.headers;
    // A browser puts `Origin` on every POST. Over plain HTTP, it marks a GET only to loopback.
    let is_get = head.method == Method::GET;
    let is_from_page = headers.contains_key(ORIGIN)
        || match headers.get(FETCH_SITE) {
            Some(site) => site != "none",
            None => is_get && has_browser_agent(headers),
        };
    if (is_from_page || is_get) && !is_trusted_host(headers, advertised) {
        return Err(Kind::AccessDenied.with(
            "A node with no users takes a GET, or a web page's request, only as localhost, by its \
             IP address or under the name in --sqs-advertise.",
        ));
    }
    if is_from_page && !headers.contains_key(AUTHORIZATION) {
        return Err(Kind::AccessDenied.with("A web page must sign its requests."));
    }
    Ok(())
}

fn is_trusted_host(headers: &HeaderMap, advertised: Option<&str>) -> bool {
    let is_advertised = |host: &str| {
        let own = advertised.and_then(|url| url.parse::<Uri>().ok());
        let names = own.as_ref().and_then(Uri::host).zip(host.parse::<Authority>().ok());
        names.is_some_and(|(own, dialled)| own.eq_ignore_ascii_case(dialled.host()))
    };
    headers.get(HOST).is_none_or(|host| {
        host.to_str().is_ok_and(|host| is_private_host(host) || is_advertised(host))
    })
}
