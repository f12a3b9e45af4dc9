//! Keeps web pages out of a node that has no users.
//!
//! Any site can have a visitor's browser send requests to such a node. A request to another origin
//! cannot carry `Authorization`, since we answer no CORS preflight. But with DNS rebinding a site
//! points its own name at the node, and its pages may then set that header and read the answers.
//! Only `Host` gives them away.

use fairtail_net::http::browser::{has_browser_agent, is_private_host};
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method, Uri};

use crate::error::{Error, ErrorKind};

const FETCH_SITE: &str = "sec-fetch-site";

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
        return Err(ErrorKind::AccessDenied.with(
            "A node with no users takes a GET, or a web page's request, only as localhost, by its \
             IP address or under the name in --sqs-advertise.",
        ));
    }
    if is_from_page && !headers.contains_key(AUTHORIZATION) {
        return Err(ErrorKind::AccessDenied.with("A web page must sign its requests."));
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
