//! Keeps strangers, and the pages of other sites, out of the admin port.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fairtail_broker::Broker;
use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use super::Refusal;

/// A browser adds the credentials that it remembers to any page's request, so users do not help.
pub(super) fn check_origin(head: &Parts) -> Result<(), Refusal> {
    let is_own = match (head.headers.get("sec-fetch-site"), head.headers.get(ORIGIN)) {
        (Some(site), _) if site != "same-origin" && site != "none" => false,
        (_, Some(origin)) => {
            let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
            origin.zip(host(head)).is_some_and(|((_, from), to)| from.eq_ignore_ascii_case(to))
        }
        (_, None) => true,
    };
    is_own.then_some(()).ok_or_else(|| forbidden("a page from another origin may not use this API"))
}

/// With `is_local`, a node without users answers only under a name that no other site can have.
pub(super) fn check_admin(head: &Parts, broker: &Broker, is_local: bool) -> Result<(), Refusal> {
    if broker.open_access().is_some() {
        if is_local && head.headers.contains_key(HOST) && !host(head).is_some_and(is_fixed) {
            return Err(forbidden(
                "with no users, dial this node as localhost or by its IP address",
            ));
        }
        return Ok(());
    }
    let log_in = || {
        let (scheme, encoded) = head.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let pair = STANDARD
            .decode(encoded.trim())
            .ok()
            .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        let mut halves = pair.splitn(2, |&byte| byte == b':');
        broker.log_in(halves.next()?, halves.next()?)
    };
    match log_in() {
        Some(access) if access.is_admin() => Ok(()),
        Some(_) => Err(forbidden("this user does not have the permission admin")),
        None => Err(Refusal(
            StatusCode::UNAUTHORIZED,
            "the user or the secret is missing or wrong".into(),
        )),
    }
}

fn forbidden(cause: &str) -> Refusal {
    Refusal(StatusCode::FORBIDDEN, cause.into())
}

fn host(head: &Parts) -> Option<&str> {
    head.headers.get(HOST)?.to_str().ok()
}

/// A site can point its own name at loopback, and its pages are then of this origin.
fn is_fixed(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok()
    })
}
