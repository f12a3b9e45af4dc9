//! How one caller names queues: by URL and by ARN. It gets only those that it may use.

use std::borrow::Cow;

use bytes::Bytes;
use fairtail_broker::queue::{Lane, Queue};
use fairtail_broker::users::{Access, Verb};
use hyper::header::{AUTHORIZATION, FORWARDED, HOST};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use crate::error::{Error, required};
use crate::fields::{Text, is_name};
use crate::{Server, lane_url};

pub(crate) const ACCOUNT: &str = "000000000000";

pub(crate) struct Caller<'a> {
    pub server: &'a Server,
    pub head: &'a Parts,
    pub body: &'a Bytes,
    pub access: Access,
    /// What its action needs on the queue that it names.
    pub need: Verb,
}

impl Caller<'_> {
    /// Where the caller dialled, which is a place that it can reach. What a proxy says of that is
    /// taken on trust: it shapes only this caller's own answer.
    pub(crate) fn queue_url(&self, name: &str) -> String {
        if let Some(advertised) = &self.server.advertised {
            return format!("{advertised}/{ACCOUNT}/{name}");
        }
        let is_https = self
            .forwarded("proto")
            .map_or(self.server.has_tls, |scheme| scheme.eq_ignore_ascii_case("https"));
        let (scheme, usual_port) = if is_https { ("https", 443) } else { ("http", 80) };
        let hosts = [self.forwarded("host"), self.first(HOST.as_str())].into_iter().flatten();
        let host = hosts.filter_map(|host| host.parse::<Authority>().ok()).next();
        let port = self.forwarded("port").and_then(|port| port.parse::<u16>().ok());
        let host = match (host, port.filter(|&port| port != usual_port)) {
            (Some(host), Some(port)) if host.port().is_none() => format!("{host}:{port}"),
            (Some(host), _) => host.to_string(),
            (None, _) => self.server.address.clone(),
        };
        format!("{scheme}://{host}/{ACCOUNT}/{name}")
    }

    /// Of a chain of proxies, the first is the nearest to the caller.
    fn first(&self, header: &str) -> Option<&str> {
        Some(self.head.headers.get(header)?.to_str().ok()?.split(',').next()?.trim())
    }

    fn forwarded(&self, key: &str) -> Option<&str> {
        let mut pairs =
            self.first(FORWARDED.as_str()).into_iter().flat_map(|pairs| pairs.split(';'));
        let standard = pairs.find_map(|pair| {
            pair.trim().split_once('=').filter(|pair| pair.0.eq_ignore_ascii_case(key))
        });
        standard
            .map(|(_, value)| value.trim_matches('"'))
            .or_else(|| self.first(&format!("x-forwarded-{key}")))
    }

    /// In the region that the caller signs for.
    pub(crate) fn queue_arn(&self, name: &str) -> String {
        let signature = self.head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let signature = signature
            .map(Cow::from)
            .or_else(|| self.head.uri.query().map(|query| query.replace("%2F", "/").into()));
        let scope =
            signature.as_deref().and_then(|signature| signature.split_once("/sqs/aws4_request"));
        let region = scope.and_then(|(before, _)| before.rsplit('/').next()).filter(|r| is_name(r));
        format!("arn:aws:sqs:{}:{ACCOUNT}:{name}", region.unwrap_or("us-east-1"))
    }

    /// The last part of the queue's URL, or else of the request's path.
    fn locate<'a>(&'a self, url: Option<&'a Text<'_>>) -> Result<(&'a str, Option<Lane>), Error> {
        let (url, lane) = lane_url::split(url.map_or(self.head.uri.path(), |url| url));
        let name = url.trim_end_matches('/').rsplit('/').next();
        let name = required(name.filter(|name| !name.is_empty()), "QueueUrl")?;
        Ok((name, self.check_lane(name, lane)?))
    }

    pub(crate) fn queue_name<'a>(&'a self, url: Option<&'a Text<'_>>) -> Result<&'a str, Error> {
        self.locate(url).map(|(name, _)| name)
    }

    /// As the URL's lane shows it to the caller's tenant.
    pub(crate) async fn queue(&self, url: Option<&Text<'_>>) -> Result<Queue, Error> {
        self.named_queue(url).await.map(|(_, queue)| queue)
    }

    pub(crate) async fn named_queue<'a>(
        &'a self,
        url: Option<&'a Text<'_>>,
    ) -> Result<(&'a str, Queue), Error> {
        let (name, lane) = self.locate(url)?;
        Ok((name, self.server.broker.queues.get(name).await?.narrowed(lane, self.access.tenant())))
    }
}
