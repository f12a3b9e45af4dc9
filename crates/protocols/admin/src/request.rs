//! The extractor that every API handler takes. It authorizes a request and parses all its parts.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::{Operation, RequestBody};
use aide::operation::{ParamLocation, add_parameters, parameters_from_schema, set_body};
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method};
use bytes::Bytes;
use fairtail_broker::Broker;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::error::{ApiError, ApiResult};
use crate::guard::{self, Audience};
use crate::lifecycle::Lifecycle;
use crate::response::json_content;

const MAX_BODY_BYTES: usize = 64 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// A handler has no other way to the broker, so none can run without the permission check.
pub(crate) struct ApiRequest<Query = Empty, Body = Empty> {
    pub broker: Arc<Broker>,
    pub client: SocketAddr,
    pub headers: HeaderMap,
    /// The path's parameter, such as a queue's name. Empty if the route has none.
    pub name: String,
    pub query: Query,
    pub body: Body,
}

/// No query parameters, no body, or an empty response.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline, description = "")]
pub(crate) struct Empty {}

impl<Query: DeserializeOwned, Body: DeserializeOwned> FromRequest<()> for ApiRequest<Query, Body> {
    type Rejection = ApiError;

    async fn from_request(request: Request, (): &()) -> ApiResult<Self> {
        let (mut head, body) = request.into_parts();
        authorize(&head)?;
        let body = match head.method {
            Method::GET | Method::HEAD => Bytes::new(),
            _ => read_body(body).await?,
        };
        // Checked again, since a client can hold its body back until its user has been revoked.
        let broker = authorize(&head)?;
        let name = Path::<Vec<String>>::from_request_parts(&mut head, &()).await;
        let Path(mut names) =
            name.map_err(|_| ApiError::bad_request("the name in the path is not UTF-8"))?;
        Ok(Self {
            broker,
            client: *head.extensions.get().expect("the server adds it to each request"),
            name: names.pop().unwrap_or_default(),
            query: parse_query(&head)?,
            body: parse_body(&body)?,
            headers: head.headers,
        })
    }
}

impl<Query: JsonSchema, Body: JsonSchema> OperationInput for ApiRequest<Query, Body> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let query = Query::json_schema(&mut context.schema);
        let parameters = parameters_from_schema(context, query, ParamLocation::Query);
        add_parameters(context, operation, parameters);
        if Body::schema_id() != Empty::schema_id() {
            let content = json_content(context.schema.subschema_for::<Body>());
            set_body(
                context,
                operation,
                RequestBody { content, required: true, ..RequestBody::default() },
            );
        }
    }
}

fn authorize(head: &Parts) -> ApiResult<Arc<Broker>> {
    let lifecycle = head.extensions.get::<Lifecycle>().expect("the server adds it to each request");
    let broker = lifecycle.broker()?;
    match head.extensions.get().copied().unwrap_or(Audience::Admins) {
        Audience::Anyone => {}
        audience => drop(guard::authorize(&head.headers, &broker, audience)?),
    }
    Ok(broker)
}

async fn read_body(body: axum::body::Body) -> ApiResult<Bytes> {
    match tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(Ok(body)) => Ok(body),
        _ => Err(ApiError::bad_request(format!(
            "send a whole body of at most {MAX_BODY_BYTES} bytes"
        ))),
    }
}

fn parse_query<Query: DeserializeOwned>(head: &Parts) -> ApiResult<Query> {
    let pairs = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))
        .map_err(|error| ApiError::bad_request(format!("in the query, {error}")))
}

/// Parses in two steps, since serde's errors can quote a value, and the whole body may be a secret.
fn parse_body<Body: DeserializeOwned>(body: &[u8]) -> ApiResult<Body> {
    let text = if body.is_empty() { b"{}" } else { body };
    let object: Map<String, Value> = serde_json::from_slice(text).map_err(|error| {
        let line = error.line();
        let column = error.column();
        ApiError::bad_request(format!(
            "the body is not a JSON object: see line {line}, column {column}"
        ))
    })?;
    serde_path_to_error::deserialize(Value::Object(object))
        .map_err(|error| ApiError::bad_request(error.to_string()))
}
