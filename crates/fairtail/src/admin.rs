//! The admin port: health, readiness, the cluster, and a stream's retention.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_broker::cluster::{NodeStatus, Role, Status};
use fairtail_broker::stream::Retention;
use fairtail_broker::{Broker, Error};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::{Method, Request, Response, StatusCode};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const LARGEST_BODY: usize = 4096;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Admin {
    /// Present while the node is ready.
    broker: RwLock<Option<Arc<Broker>>>,
}

/// Spelt as a stream's arguments are. What is left out has no limit.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct RetentionBody {
    max_age: Option<String>,
    max_length_bytes: Option<u64>,
}

struct Refusal(StatusCode, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::NotFound => Self(StatusCode::NOT_FOUND, "there is no such stream".into()),
            Error::Invalid(cause) => Self(StatusCode::CONFLICT, cause),
            other => Self(StatusCode::SERVICE_UNAVAILABLE, other.to_string()),
        }
    }
}

impl Admin {
    pub(crate) fn set_ready(&self, broker: Option<Arc<Broker>>) {
        *self.broker.write() = broker;
    }

    pub(crate) async fn handle(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (status, body) = match self.route(request).await {
            Ok(body) => (StatusCode::OK, body),
            Err(Refusal(status, error)) => (status, json!({ "error": error })),
        };
        let response = Response::builder().status(status).header(CONTENT_TYPE, "application/json");
        response.body(format!("{body}\n").into()).expect("the parts are constants")
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Value, Refusal> {
        let unready = || Refusal(StatusCode::SERVICE_UNAVAILABLE, "the node is not ready".into());
        let broker = || self.broker.read().clone().ok_or_else(unready);
        let (head, body) = request.into_parts();
        match head.uri.path().split('/').skip(1).collect::<Vec<_>>()[..] {
            ["healthz"] => Ok(json!({ "status": "ok" })),
            ["readyz"] => broker().map(|_| json!({ "status": "ready" })),
            ["api", "v1", "cluster"] => Ok(describe_cluster(broker()?.status().await)),
            ["api", "v1", "cluster", "nodes", node, ref rest @ ..] => {
                let role = match (head.method, rest) {
                    (Method::DELETE, []) => Role::Leaving,
                    (Method::PUT, ["drain"]) => Role::Draining,
                    (Method::DELETE, ["drain"]) => Role::Active,
                    _ => {
                        return Err(Refusal(
                            StatusCode::METHOD_NOT_ALLOWED,
                            "DELETE a node, or PUT or DELETE its /drain".into(),
                        ));
                    }
                };
                let broker = broker()?;
                match broker.assign(node.parse().unwrap_or(0), role).await {
                    Err(Error::NotFound) => {
                        Err(Refusal(StatusCode::NOT_FOUND, "there is no such node".into()))
                    }
                    assigned => Ok(assigned.map(|()| json!({}))?),
                }
            }
            ["api", "v1", "streams", name, "retention"] => {
                let name = percent_encoding::percent_decode_str(name).decode_utf8();
                let mut query =
                    url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
                let host = query
                    .find(|(key, _)| key == "virtual-host")
                    .map_or("/".into(), |(_, host)| host);
                let host = fairtail_stream::VirtualHost { broker: &broker()?, name: &host };
                let stream = host.stream(&name.map_err(|_| Error::NotFound)?).await?;
                match head.method {
                    Method::GET => {}
                    Method::PUT => stream.retain(read_retention(body).await?).await?,
                    _ => {
                        return Err(Refusal(
                            StatusCode::METHOD_NOT_ALLOWED,
                            "use GET or PUT".into(),
                        ));
                    }
                }
                let Retention { max_age, max_bytes } = stream.retention().await?;
                let max_age = max_age.map(|millis| format!("{}s", millis / 1000));
                Ok(json!(RetentionBody { max_age, max_length_bytes: max_bytes }))
            }
            _ => Err(Refusal(StatusCode::NOT_FOUND, "there is no such path".into())),
        }
    }
}

fn describe_cluster(status: Status) -> Value {
    let describe = |NodeStatus { member, is_live, is_voter, replicas, leaders }| {
        let role = match member.role() {
            Role::Active => "active",
            Role::Draining => "draining",
            Role::Leaving => "leaving",
        };
        let state = if is_live {
            "up"
        } else if member.is_lost {
            "lost"
        } else {
            "down"
        };
        json!({
            "id": member.id, "address": member.address, "zone": member.zone, "state": state,
            "role": role, "voter": is_voter, "replicas": replicas, "leaders": leaders,
        })
    };
    json!({
        "node": status.this_node,
        "majority": status.has_majority,
        "catalogue-leader": status.catalogue_leader,
        "logs": status.logs,
        "moving": status.moving,
        "degraded": status.degraded,
        "nodes": status.nodes.into_iter().map(describe).collect::<Value>(),
    })
}

async fn read_retention(body: Incoming) -> Result<Retention, Refusal> {
    let bad = |cause: String| Refusal(StatusCode::BAD_REQUEST, cause);
    let Ok(Ok(body)) =
        tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, LARGEST_BODY).collect()).await
    else {
        return Err(bad(format!("send a whole body of at most {LARGEST_BODY} bytes")));
    };
    let body: RetentionBody =
        serde_json::from_slice(&body.to_bytes()).map_err(|error| bad(error.to_string()))?;
    let age = |text: String| {
        fairtail_stream::age(&text).ok_or_else(|| {
            bad("max-age is a whole number and one of Y M D h m s, such as 7D".into())
        })
    };
    Ok(Retention { max_age: body.max_age.map(age).transpose()?, max_bytes: body.max_length_bytes })
}
