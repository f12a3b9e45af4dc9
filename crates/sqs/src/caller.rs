//! How one caller names queues: by URL and by ARN.

use bytes::Bytes;
use fairtail_broker::queue::Queue;
use hyper::header::{AUTHORIZATION, HOST};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use crate::Server;
use crate::error::{Error, required};
use crate::fields::{Text, is_name};

pub(crate) const ACCOUNT: &str = "000000000000";

pub(crate) struct Caller<'a> {
    pub server: &'a Server,
    pub head: &'a Parts,
    pub body: &'a Bytes,
}

impl Caller<'_> {
    /// On the host that the caller dialled, which is one that it can reach.
    pub(crate) fn queue_url(&self, name: &str) -> String {
        let host =
            self.head.headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let host = host.as_ref().map_or(self.server.address.as_str(), Authority::as_str);
        format!("http://{host}/{ACCOUNT}/{name}")
    }

    /// In the region that the caller signs for.
    pub(crate) fn queue_arn(&self, name: &str) -> String {
        let signature = self.head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let scope = signature.and_then(|signature| signature.split_once("/sqs/aws4_request"));
        let region = scope.and_then(|(before, _)| before.rsplit('/').next()).filter(|r| is_name(r));
        format!("arn:aws:sqs:{}:{ACCOUNT}:{name}", region.unwrap_or("us-east-1"))
    }

    /// The last part of the queue's URL, or else of the request's path.
    pub(crate) fn queue_name<'a>(&'a self, url: Option<&'a Text<'_>>) -> Result<&'a str, Error> {
        let url = url.map_or(self.head.uri.path(), |url| url);
        let name = url.trim_end_matches('/').rsplit('/').next();
        required(name.filter(|name| !name.is_empty()), "QueueUrl")
    }

    pub(crate) async fn queue(&self, url: Option<&Text<'_>>) -> Result<Queue, Error> {
        Ok(self.server.broker.queue(self.queue_name(url)?).await?)
    }
}
