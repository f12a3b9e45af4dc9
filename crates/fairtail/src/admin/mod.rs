//! The admin port: finds a request's route, checks who is asking, and answers it.

mod cluster;
mod console;
mod dry_run;
mod guard;
mod openapi;
mod queues;
mod repair;
mod routes;
mod session;
mod streams;
mod tenants;
mod users;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_broker::{Broker, Error};
use fairtail_sqs::is_from_browser;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, WWW_AUTHENTICATE,
    X_CONTENT_TYPE_OPTIONS,
};
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use parking_lot::RwLock;
use serde_json::json;

use crate::metrics::{self, Metrics, Scope};
use routes::{Call, MAX_PAGE_SIZE, Nothing, Route, Who, encode, page_size};

const MAX_BODY_BYTES: usize = 64 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const JSON: &str = "application/json";
/// A page may load this node's own files and nothing else, and no other page may frame it.
const PAGE_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'";

pub(crate) struct Admin {
    phase: RwLock<Phase>,
    /// It listens on loopback.
    is_local: bool,
    metrics: Metrics,
    routes: Vec<Route>,
}

pub(crate) enum Phase {
    /// A member stays here until it has a majority.
    Starting {
        is_member: bool,
    },
    Serving(Arc<Broker>),
    Stopping,
}

struct Refusal(StatusCode, String);

type Answer<Reply = Nothing> = Result<Reply, Refusal>;

/// The whole API. Nothing else leads to a handler.
fn all_routes() -> Vec<Route> {
    let each = [
        queues::routes(),
        tenants::routes(),
        streams::routes(),
        cluster::routes(),
        repair::routes(),
        users::routes(),
        session::routes(),
        openapi::routes(),
    ];
    each.into_iter().flatten().collect()
}

impl Refusal {
    fn bad(cause: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, cause.into())
    }

    fn unavailable(cause: impl Into<String>) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, cause.into())
    }

    /// For an error of an operation on a `thing`, such as a queue.
    fn about(thing: &str) -> impl Fn(Error) -> Self + Copy {
        move |error| match error {
            Error::NotFound => Self(StatusCode::NOT_FOUND, format!("there is no such {thing}")),
            Error::Invalid(cause) => Self(StatusCode::CONFLICT, cause),
            other => Self::unavailable(other.to_string()),
        }
    }
}

impl Admin {
    pub(crate) fn new(is_local: bool, is_member: bool, metrics: Metrics) -> Self {
        Self {
            phase: RwLock::new(Phase::Starting { is_member }),
            is_local,
            metrics,
            routes: all_routes(),
        }
    }

    pub(crate) fn set_phase(&self, phase: Phase) {
        *self.phase.write() = phase;
    }

    fn broker(&self) -> Answer<Arc<Broker>> {
        match &*self.phase.read() {
            Phase::Serving(broker) => Ok(broker.clone()),
            _ => Err(Refusal::unavailable("the node is not ready")),
        }
    }

    pub(crate) async fn handle(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let challenge = guard::challenge(request.headers());
        let (status, (content_type, body)) = match self.answer(request).await {
            Ok(content) => (StatusCode::OK, content),
            Err(Refusal(status, error)) => (status, (JSON, encode(&json!({ "error": error })))),
        };
        let mut response = Response::builder()
            .status(status)
            .header(CONTENT_TYPE, content_type)
            .header(CONTENT_SECURITY_POLICY, PAGE_POLICY)
            .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
            .header(CACHE_CONTROL, "no-store");
        if status == StatusCode::UNAUTHORIZED {
            response = response.header(WWW_AUTHENTICATE, challenge);
        }
        response.body(Full::new(body)).expect("the parts are constants")
    }

    /// Returns the content, after its type.
    async fn answer(&self, request: Request<Incoming>) -> Answer<(&'static str, Bytes)> {
        let (head, body) = request.into_parts();
        let method = if head.method == Method::HEAD { &Method::GET } else { &head.method };
        let readable = (method == Method::GET).then(|| head.uri.path());
        // These hold no data, and a link in an alert leads to them from another origin.
        if let Some((content_type, file)) = readable.and_then(console::file) {
            return Ok((content_type, Bytes::from_static(file)));
        }
        guard::check_origin(&head.headers)?;
        match readable {
            Some("/healthz") => return Ok((JSON, encode(&json!({ "status": "ok" })))),
            Some("/readyz") => {
                let fenced = self.broker()?.refuse_if_fenced();
                fenced.map_err(|error| Refusal::unavailable(error.to_string()))?;
                return Ok((JSON, encode(&json!({ "status": "ready" }))));
            }
            Some("/metrics") if self.broker().is_err() => {
                let lacks_majority =
                    matches!(*self.phase.read(), Phase::Starting { is_member: true });
                return Ok((metrics::TEXT_FORMAT, metrics::while_not_serving(lacks_majority)));
            }
            _ => {}
        }
        let broker = self.broker()?;
        if readable == Some("/metrics") {
            let scope = self.metrics_scope(&head.headers, &broker)?;
            let page = self.metrics.scrape(broker, scope).await.map_err(Refusal::unavailable)?;
            return Ok((metrics::TEXT_FORMAT, page));
        }
        if broker.auth.open_access().is_some() {
            guard::check_host(&head.headers)?;
        }
        let route = routes::find(&self.routes, method, head.uri.path());
        let admit = || match route.as_ref().map_or(Who::Monitor, |route| route.who) {
            Who::Anyone => Ok(()),
            who => guard::authorize(&head.headers, &broker, who).map(drop),
        };
        admit()?;
        let body = if readable.is_some() { Bytes::new() } else { read(body).await? };
        // A body can be held back until after its sender's revocation.
        admit()?;
        Ok((JSON, route?.run(self.broker()?, head, body).await?))
    }

    /// A wrong login is refused rather than served less, so that the scraper shows the mistake.
    fn metrics_scope(&self, headers: &HeaderMap, broker: &Broker) -> Answer<Scope> {
        let has_users = broker.auth.open_access().is_none();
        if has_users && headers.contains_key(AUTHORIZATION) {
            return guard::authorize(headers, broker, Who::Monitor).map(|_| Scope::All);
        }
        // Beyond loopback, a scraper may know this node by any name.
        if self.is_local || is_from_browser(headers) {
            guard::check_host(headers)?;
        }
        Ok(if has_users { Scope::Node } else { Scope::All })
    }
}

async fn read(body: Incoming) -> Answer<Bytes> {
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        _ => Err(Refusal::bad(format!("send a whole body of at most {MAX_BODY_BYTES} bytes"))),
    }
}
