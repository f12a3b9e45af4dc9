//! Keeps strangers, and the pages of other sites, out of the admin port.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fairtail_broker::Broker;
use fairtail_broker::users::Access;
use fairtail_sqs::is_private_host;
use hyper::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::{HeaderMap, StatusCode};

use super::{Answer, Refusal, Who};

/// A browser adds the credentials that it remembers to any page's request, so users do not help.
pub(super) fn check_origin(headers: &HeaderMap) -> Answer<()> {
    let is_own = match (headers.get("sec-fetch-site"), headers.get(ORIGIN)) {
        // No page can set this header, and it stays true behind a proxy that rewrites `Host`.
        (Some(site), _) => site == "same-origin" || site == "none",
        (None, Some(origin)) => {
            let origin = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
            origin.zip(host(headers)).is_some_and(|((_, from), to)| from.eq_ignore_ascii_case(to))
        }
        (None, None) => true,
    };
    is_own.then_some(()).ok_or_else(|| forbidden("a page from another origin may not use this API"))
}

/// A site can point its own name at loopback, and its pages are then of this origin.
pub(super) fn check_host(headers: &HeaderMap) -> Answer<()> {
    if headers.contains_key(HOST) && !host(headers).is_some_and(is_private_host) {
        return Err(forbidden("without a login, dial this node as localhost or by its IP address"));
    }
    Ok(())
}

/// Logs the caller in, and checks that it has the permission that `who` stands for.
pub(super) fn authorize(headers: &HeaderMap, broker: &Broker, who: Who) -> Answer<Access> {
    let by_secret = || {
        let pair = STANDARD.decode(credentials(headers, "basic")?).ok()?;
        let mut halves = pair.splitn(2, |&byte| byte == b':');
        broker.auth.log_in(halves.next()?, halves.next()?)
    };
    let by_token = || broker.auth.resume_session(credentials(headers, "bearer")?);
    require(broker.auth.open_access().or_else(by_secret).or_else(by_token), who)
}

pub(super) fn require(access: Option<Access>, who: Who) -> Answer<Access> {
    match access {
        Some(access) if access.is_admin() => Ok(access),
        Some(_) if who == Who::Admin => {
            Err(forbidden("this user does not have the permission admin"))
        }
        Some(access) if access.is_monitor() => Ok(access),
        Some(_) => Err(forbidden("this user does not have the permission admin or monitor")),
        None => Err(Refusal(
            StatusCode::UNAUTHORIZED,
            "the user or the secret is missing or wrong".into(),
        )),
    }
}

/// What a 401 asks for. Asked for Basic, a browser would put its own dialog over the console.
pub(super) fn challenge(headers: &HeaderMap) -> &'static str {
    let is_from_script = headers.contains_key(ORIGIN)
        || headers.get("sec-fetch-mode").is_some_and(|mode| mode != "navigate");
    match is_from_script || credentials(headers, "bearer").is_some() {
        true => r#"Bearer realm="fairtail""#,
        false => r#"Basic realm="fairtail", charset="UTF-8""#,
    }
}

fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, rest) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| rest.trim())
}

fn forbidden(cause: &str) -> Refusal {
    Refusal(StatusCode::FORBIDDEN, cause.into())
}

fn host(headers: &HeaderMap) -> Option<&str> {
    headers.get(HOST)?.to_str().ok()
}
