//! Amazon SQS on the wire. It only translates: the broker does the work.

mod actions;
mod batch;
mod body;
mod browser;
mod caller;
mod content;
mod definition;
mod equivalence;
mod error;
mod fields;
mod guard;
mod json;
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

use bytes::Bytes;
use fairtail_broker::queue::Granted;
use fairtail_broker::{Broker, ClientMemory};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::{Request, Response};
use uuid::Uuid;

pub use browser::{is_from_browser, is_private_host};
pub use definition::{Definition, preview_retag, retag};
pub use error::Error;
pub use fields::is_fifo;

use body::Bodies;
use caller::Caller;
use protocol::{Encoder, Protocol};
use signature::{Claim, Keys};

pub struct Server {
    broker: Arc<Broker>,
    memory: Arc<ClientMemory>,
    bodies: Bodies,
    keys: Keys,
    /// The host of queue URLs, for a client that sends no Host header.
    address: String,
    /// What queue URLs start with, whatever the client dialled.
    advertised: Option<String>,
    /// Whether clients dial it with TLS.
    has_tls: bool,
}

impl Server {
    pub fn new(
        broker: Arc<Broker>,
        max_body: usize,
        memory: &Arc<ClientMemory>,
        address: String,
        advertised: Option<String>,
        has_tls: bool,
    ) -> Self {
        Self {
            broker,
            memory: memory.clone(),
            bodies: Bodies::new(max_body, memory.for_bodies()),
            keys: Keys::default(),
            address,
            advertised,
            has_tls,
        }
    }

    /// Returns also the leases of the messages in the response, to keep once it is sent.
    pub async fn handle(&self, request: Request<Incoming>) -> (Response<Full<Bytes>>, Granted) {
        let ((mut head, body), mut granted, mut id) =
            (request.into_parts(), Granted::default(), Uuid::encode_buffer());
        let (protocol, request_id) =
            (Protocol::of(&head), &*Uuid::new_v4().hyphenated().encode_lower(&mut id));
        let run = async {
            // A stranger is refused before its body takes any memory.
            let is_open = self.broker.auth.open_access().is_some();
            if is_open {
                browser::check(&head, self.advertised.as_deref())?;
            }
            let claim = (!is_open).then(|| Claim::of(&head, &self.broker)).transpose()?;
            let (body, _room) = self.bodies.read(body).await?;
            let access = match claim {
                Some(claim) => claim.verify(&head, &body, &self.broker, &self.keys)?,
                None => self.broker.auth.open_access().ok_or_else(signature::missing)?,
            };
            let (action, body) = protocol.decode(&head, body)?;
            let need = actions::need(&action)?;
            let (action, body) = if action == "ReceiveMessage" {
                ("ReceiveMessage".into(), receive::detach(&mut head, body))
            } else {
                (action, body)
            };
            let caller = Caller { server: self, head: &head, body: &body, access, need };
            actions::run(&caller, Encoder { protocol, action: &action, request_id }, &mut granted)
                .await
        };
        let response = protocol.respond(run.await, request_id);
        (response, granted)
    }
}
