//! Amazon SQS on the wire. It only translates: the broker does the work.

mod actions;
mod batch;
mod caller;
mod content;
mod definition;
mod error;
mod fields;
mod guard;
mod lane_url;
mod leases;
mod move_tasks;
mod permissions;
mod protocol;
mod query;
mod queue_attributes;
mod queues;
mod receive;
mod redrive;
mod send;
mod signature;
mod xml;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fairtail_broker::Broker;
use fairtail_broker::queue::Granted;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{AUTHORIZATION, ORIGIN};
use hyper::http::request::Parts;
use hyper::{Request, Response};
use tokio::sync::{Semaphore, SemaphorePermit};
use uuid::Uuid;

pub use definition::Definition;
pub use error::Error;

use caller::Caller;
use error::Kind;
use protocol::{Encoder, Protocol};
use signature::{Claim, Keys};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const SMALL_BODY: u64 = 32 * 1024;
/// The bytes of larger bodies that the node holds at once.
const LARGE_BODIES: usize = 256 << 20;

pub struct Server {
    broker: Arc<Broker>,
    max_body: usize,
    large_bodies: Semaphore,
    keys: Keys,
    /// The host of queue URLs, for a client that sends no Host header.
    address: String,
    /// What queue URLs start with, whatever the client dialled.
    advertised: Option<String>,
}

impl Server {
    pub fn new(
        broker: Arc<Broker>,
        max_body: usize,
        address: String,
        advertised: Option<String>,
    ) -> Self {
        let large_bodies = Semaphore::new(LARGE_BODIES.max(max_body));
        Self { broker, max_body, large_bodies, keys: Keys::default(), address, advertised }
    }

    /// Returns also the leases of the messages in the response, to keep once it is sent.
    pub async fn handle(&self, request: Request<Incoming>) -> (Response<Full<Bytes>>, Granted) {
        let ((head, body), mut granted, mut id) =
            (request.into_parts(), Granted::default(), Uuid::encode_buffer());
        let (protocol, request_id) =
            (Protocol::of(&head), &*Uuid::new_v4().hyphenated().encode_lower(&mut id));
        let run = async {
            // A stranger is refused before its body takes any memory.
            let is_open = self.broker.open_access().is_some();
            let claim = (!is_open).then(|| Claim::of(&head, &self.broker)).transpose()?;
            let room = self.make_room(&body).await;
            let body = self.read(body).await?;
            // One of unknown size had room for the largest, and may be a long poll.
            let _room = room.and_then(|mut room| room.split(body.len()));
            let access = match claim {
                Some(claim) => claim.verify(&head, &body, &self.broker, &self.keys)?,
                None => self.broker.open_access().ok_or_else(signature::missing)?,
            };
            let (action, body) = protocol.decode(&head, body)?;
            if is_open && protocol == Protocol::Query && is_from_a_page(&head) {
                return Err(Kind::AccessDenied.with("A web page must sign its requests."));
            }
            let need = actions::need(&action)?;
            let caller = Caller { server: self, head: &head, body: &body, access, need };
            actions::run(&caller, Encoder { protocol, action: &action, request_id }, &mut granted)
                .await
        };
        let response = protocol.respond(run.await, request_id);
        (response, granted)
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

/// Any site can have a browser send a Query request to loopback. With a signature it would have
/// to ask this node's leave first.
fn is_from_a_page(head: &Parts) -> bool {
    let is_from_a_site = head.headers.get("sec-fetch-site").is_some_and(|site| site != "none");
    (is_from_a_site || head.headers.contains_key(ORIGIN))
        && !head.headers.contains_key(AUTHORIZATION)
}
