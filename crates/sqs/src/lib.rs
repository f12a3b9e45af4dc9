//! Amazon SQS on the wire. It only translates: the broker does the work.
//!
//! Each action takes a request shape and returns a result shape, whatever encodes them.

mod batch;
mod caller;
mod content;
mod error;
mod fields;
mod leases;
mod queue_attributes;
mod queues;
mod receive;
mod send;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_broker::Broker;
use fairtail_broker::queue::Granted;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{Method, Request, Response};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SemaphorePermit};
use uuid::Uuid;

use caller::Caller;
use error::{Error, Kind};

const TARGET: HeaderName = HeaderName::from_static("x-amz-target");
const REQUEST_ID: HeaderName = HeaderName::from_static("x-amzn-requestid");
const QUERY_ERROR: HeaderName = HeaderName::from_static("x-amzn-query-error");
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const SMALL_BODY: u64 = 32 * 1024;
/// The bytes of larger bodies that the node holds at once.
const LARGE_BODIES: usize = 256 << 20;

pub struct Server {
    broker: Arc<Broker>,
    max_body: usize,
    large_bodies: Semaphore,
    /// The host of queue URLs, for a client that sends no Host header.
    address: String,
}

/// The result of an action that has none.
#[derive(Serialize)]
struct Nothing {}

impl Server {
    pub fn new(broker: Arc<Broker>, max_body: usize, address: String) -> Self {
        Self { broker, max_body, large_bodies: Semaphore::new(LARGE_BODIES.max(max_body)), address }
    }

    /// Returns also the leases of the messages in the response, to keep once it is sent.
    pub async fn handle(&self, request: Request<Incoming>) -> (Response<Full<Bytes>>, Granted) {
        let mut granted = Granted::default();
        let mut response = match self.run(request, &mut granted).await {
            Ok(result) => Response::new(result.into()),
            Err(error) => error_response(&error),
        };
        let mut id = Uuid::encode_buffer();
        let id = HeaderValue::from_str(Uuid::new_v4().hyphenated().encode_lower(&mut id));
        let headers = response.headers_mut();
        headers.insert(REQUEST_ID, id.expect("a UUID is plain text"));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-amz-json-1.0"));
        (response, granted)
    }

    async fn run(
        &self,
        request: Request<Incoming>,
        granted: &mut Granted,
    ) -> Result<Vec<u8>, Error> {
        let (head, body) = request.into_parts();
        let _room = self.make_room(&body).await;
        let body = self.read(body).await?;
        let target = head.headers.get(TARGET).and_then(|target| target.to_str().ok());
        let action = target.and_then(|target| target.strip_prefix("AmazonSQS."));
        let action = action.filter(|_| head.method == Method::POST).ok_or_else(|| {
            Kind::InvalidAction
                .with("Use the JSON protocol: POST with X-Amz-Target: AmazonSQS.<Action>.")
        })?;
        let caller = Caller { server: self, head: &head, body: &body };
        match action {
            "SendMessage" => encode(&send::one(&caller, decode(&body)?).await?),
            "SendMessageBatch" => encode(&send::batch(&caller, decode(&body)?).await?),
            "ReceiveMessage" => {
                let request = decode(&body)?;
                let deliveries;
                (deliveries, *granted) = receive::poll(&caller, &request).await?;
                let bytes = deliveries.iter().map(|delivery| delivery.message.size() + 512).sum();
                encode_sized(&receive::result(&request, &deliveries), bytes)
            }
            "DeleteMessage" => encode(&leases::delete(&caller, decode(&body)?).await?),
            "DeleteMessageBatch" => encode(&leases::delete_batch(&caller, decode(&body)?).await?),
            "ChangeMessageVisibility" => encode(&leases::change(&caller, decode(&body)?).await?),
            "ChangeMessageVisibilityBatch" => {
                encode(&leases::change_batch(&caller, decode(&body)?).await?)
            }
            "CreateQueue" => encode(&queues::create(&caller, decode(&body)?).await?),
            "DeleteQueue" => encode(&queues::delete(&caller, decode(&body)?).await?),
            "GetQueueUrl" => encode(&queues::find(&caller, decode(&body)?).await?),
            "ListQueues" => encode(&queues::list(&caller, &decode(&body)?)?),
            "PurgeQueue" => encode(&queues::purge(&caller, decode(&body)?).await?),
            "GetQueueAttributes" => encode(&queues::get_attributes(&caller, decode(&body)?).await?),
            "SetQueueAttributes" => encode(&queues::set_attributes(&caller, decode(&body)?).await?),
            "TagQueue" => encode(&queues::tag(&caller, decode(&body)?).await?),
            "UntagQueue" => encode(&queues::untag(&caller, decode(&body)?).await?),
            "ListQueueTags" => encode(&queues::list_tags(&caller, decode(&body)?).await?),
            "AddPermission"
            | "RemovePermission"
            | "ListDeadLetterSourceQueues"
            | "StartMessageMoveTask"
            | "ListMessageMoveTasks"
            | "CancelMessageMoveTask" => {
                Err(Kind::UnsupportedOperation.with(format!("{action} is not supported.")))
            }
            _ => Err(Kind::InvalidAction.with(format!("The action {action:?} is not one of SQS."))),
        }
    }

    /// Waits until the node has memory for a large body, or one of unknown size.
    async fn make_room(&self, body: &Incoming) -> Option<SemaphorePermit<'_>> {
        let bytes = body.size_hint().upper().unwrap_or(self.max_body as u64);
        let bytes =
            Some(bytes).filter(|bytes| (SMALL_BODY..=self.max_body as u64).contains(bytes))?;
        self.large_bodies.acquire_many(bytes as u32).await.ok()
    }

    async fn read(&self, body: Incoming) -> Result<Bytes, Error> {
        let too_large = || {
            Kind::RequestTooLarge
                .with(format!("A request's body has at most {} bytes.", self.max_body))
        };
        if body.size_hint().lower() > self.max_body as u64 {
            return Err(too_large());
        }
        match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, self.max_body).collect()).await
        {
            Ok(Ok(body)) => Ok(body.to_bytes()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
            _ => Err(Kind::Serialization.with("The request's body did not arrive whole.")),
        }
    }
}

fn decode<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
    let malformed =
        |cause| Kind::Serialization.with(format!("The request's body is malformed: {cause}."));
    match body.trim_ascii_start() {
        [] => serde_json::from_slice(b"{}").map_err(|error| malformed(error.to_string())),
        // Serde would also take an array of a structure's fields.
        [b'{', ..] => serde_json::from_slice(body).map_err(|error| malformed(error.to_string())),
        _ => Err(malformed("it is not a JSON object".into())),
    }
}

fn encode(result: &impl Serialize) -> Result<Vec<u8>, Error> {
    encode_sized(result, 1024)
}

fn encode_sized(result: &impl Serialize, bytes: usize) -> Result<Vec<u8>, Error> {
    let mut body = Vec::with_capacity(bytes);
    serde_json::to_writer(&mut body, result)
        .map_err(|error| Kind::Unavailable.with(error.to_string()))?;
    Ok(body)
}

fn error_response(error: &Error) -> Response<Full<Bytes>> {
    let (name, legacy_code, status) = error.kind.names();
    let body = serde_json::json!({ "__type": format!("com.amazonaws.sqs#{name}"), "message": error.message });
    let fault = if status < 500 { "Sender" } else { "Receiver" };
    let response =
        Response::builder().status(status).header(QUERY_ERROR, format!("{legacy_code};{fault}"));
    response.body(body.to_string().into()).expect("the status and the codes are constants")
}
