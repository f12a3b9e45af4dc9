//! The admin port: finds a request's route, checks who is asking, and answers in JSON.

mod cluster;
mod guard;
mod queues;
mod routes;
mod streams;
mod users;

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_broker::cluster::Role;
use fairtail_broker::{Broker, Error};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use parking_lot::RwLock;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::metrics::{self, Metrics};
use routes::{Action, Route, Who};

const LARGEST_BODY: usize = 64 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Admin {
    /// Present while the node is ready.
    broker: RwLock<Option<Arc<Broker>>>,
    /// It is meant for this machine alone.
    is_local: bool,
    metrics: Metrics,
}

/// A request that has been let in.
struct Call<'a> {
    broker: Arc<Broker>,
    head: &'a Parts,
    /// Of what the route acts on.
    name: &'a str,
    body: Bytes,
}

struct Refusal(StatusCode, String);

type Answer = Result<Value, Refusal>;

enum Content {
    Json(Value),
    Metrics(Bytes),
}

impl Refusal {
    fn bad(cause: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, cause.into())
    }

    /// For an error of an operation on a `thing`, such as a queue.
    fn about(thing: &str) -> impl Fn(Error) -> Self + Copy {
        move |error| match error {
            Error::NotFound => Self(StatusCode::NOT_FOUND, format!("there is no such {thing}")),
            Error::Invalid(cause) => Self(StatusCode::CONFLICT, cause),
            other => Self(StatusCode::SERVICE_UNAVAILABLE, other.to_string()),
        }
    }
}

impl Call<'_> {
    fn parameter(&self, name: &str) -> Option<Cow<'_, str>> {
        let mut pairs = url::form_urlencoded::parse(self.head.uri.query()?.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value)
    }
}

impl Admin {
    pub(crate) fn new(is_local: bool, metrics: Metrics) -> Self {
        Self { broker: RwLock::default(), is_local, metrics }
    }

    pub(crate) fn set_ready(&self, broker: Option<Arc<Broker>>) {
        *self.broker.write() = broker;
    }

    pub(crate) async fn handle(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (status, body) = match self.answer(request).await {
            Ok(body) => (StatusCode::OK, body),
            Err(Refusal(status, error)) => (status, Content::Json(json!({ "error": error }))),
        };
        let (content_type, body) = match body {
            Content::Json(value) => ("application/json", format!("{value}\n").into()),
            Content::Metrics(text) => (metrics::TEXT_FORMAT, text),
        };
        let mut response = Response::builder()
            .status(status)
            .header(CONTENT_TYPE, content_type)
            .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
            .header(CACHE_CONTROL, "no-store");
        if status == StatusCode::UNAUTHORIZED {
            response =
                response.header(WWW_AUTHENTICATE, r#"Basic realm="fairtail", charset="UTF-8""#);
        }
        response.body(Full::new(body)).expect("the parts are constants")
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Content, Refusal> {
        let unready = || Refusal(StatusCode::SERVICE_UNAVAILABLE, "the node is not ready".into());
        let broker = || self.broker.read().clone().ok_or_else(unready);
        let (head, body) = request.into_parts();
        guard::check_origin(&head)?;
        let route = routes::find(&head.method, head.uri.path());
        let mut bytes = Bytes::new();
        if !route.as_ref().is_ok_and(|route| route.who == Who::Anyone) {
            guard::check_admin(&head, &*broker()?, self.is_local)?;
            bytes = read(body).await?;
            // A body can be held back until after its sender's revocation.
            guard::check_admin(&head, &*broker()?, self.is_local)?;
        }
        let Route { action, name, .. } = route?;
        let name = percent_decode_str(name).decode_utf8();
        let name = &name.map_err(|_| Refusal::about("name")(Error::NotFound))?;
        let call = || broker().map(|broker| Call { broker, head: &head, name, body: bytes });
        let answer = match action {
            Action::Metrics => {
                let busy = |cause: &str| Refusal(StatusCode::SERVICE_UNAVAILABLE, cause.into());
                return self.metrics.scrape(broker()?).await.map(Content::Metrics).map_err(busy);
            }
            Action::Health => Ok(json!({ "status": "ok" })),
            Action::Readiness => broker().map(|_| json!({ "status": "ready" })),
            Action::ShowCluster => Ok(cluster::show(call()?).await),
            Action::RemoveNode => cluster::assign(call()?, Role::Leaving).await,
            Action::DrainNode => cluster::assign(call()?, Role::Draining).await,
            Action::ResumeNode => cluster::assign(call()?, Role::Active).await,
            Action::ShowRetention => streams::show_retention(call()?).await,
            Action::SetRetention => streams::set_retention(call()?).await,
            Action::ListQueues => queues::list(&call()?),
            Action::ShowQueue => queues::show(call()?).await,
            Action::ShowTenants => queues::show_tenants(call()?).await,
            Action::ListUsers => users::list(call()?).await,
            Action::AddUser => users::add(call()?).await,
            Action::SetUser => users::set(call()?).await,
            Action::RotateUser => users::rotate(call()?).await,
            Action::RemoveUser => users::remove(call()?).await,
        };
        answer.map(Content::Json)
    }
}

async fn read(body: Incoming) -> Result<Bytes, Refusal> {
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, LARGEST_BODY).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        _ => Err(Refusal::bad(format!("send a whole body of at most {LARGEST_BODY} bytes"))),
    }
}
