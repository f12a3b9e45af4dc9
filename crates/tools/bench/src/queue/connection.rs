//! One kept-alive connection to an SQS server, in the JSON protocol.

use std::io::{self, ErrorKind};
use std::time::Duration;

use bytes::Bytes;
use fairtail_stream_protocol::client::Encrypt;
use http_body_util::{BodyExt, Full, Limited};
use hyper::Request;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::signature::Key;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 16 << 20;
const JSON: HeaderValue = HeaderValue::from_static("application/x-amz-json-1.0");

#[derive(Clone)]
pub struct Server {
    /// A host and a port.
    pub address: String,
    pub encrypt: Option<Encrypt>,
    /// With none, requests are not signed.
    pub key: Option<Key>,
}

type Sender = SendRequest<Full<Bytes>>;

pub(super) struct Connection {
    server: Server,
    sender: Option<Sender>,
}

impl Connection {
    pub(super) async fn open(server: &Server) -> io::Result<Self> {
        let mut connection = Self { server: server.clone(), sender: None };
        let opened = async { timeout(REQUEST_TIMEOUT, connection.sender()).await?.map(drop) }.await;
        opened.map_err(|cause: io::Error| {
            let cause = format!("cannot reach {}: {cause}", server.address);
            io::Error::new(ErrorKind::NotConnected, cause)
        })?;
        Ok(connection)
    }

    /// A server may close a connection between two requests.
    async fn sender(&mut self) -> io::Result<&mut Sender> {
        if let Some(mut sender) = self.sender.take()
            && sender.ready().await.is_ok()
        {
            return Ok(self.sender.insert(sender));
        }
        let Server { address, encrypt, .. } = &self.server;
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let sender = match encrypt {
            Some(encrypt) => {
                let (reader, writer) = encrypt(address.clone(), socket).await?;
                speak_http(tokio::io::join(reader, writer)).await?
            }
            None => speak_http(socket).await?,
        };
        Ok(self.sender.insert(sender))
    }

    /// The body of the answer, if it is a success.
    pub(super) async fn call(&mut self, action: &str, body: Vec<u8>) -> io::Result<Bytes> {
        let answer = timeout(REQUEST_TIMEOUT, self.exchange(action, body)).await;
        let answer = answer.unwrap_or_else(|_| Err(broken("no answer came in 60 s")));
        answer.map_err(|cause| {
            io::Error::new(cause.kind(), format!("{action} at {}: {cause}", self.server.address))
        })
    }

    async fn exchange(&mut self, action: &str, body: Vec<u8>) -> io::Result<Bytes> {
        let (target, Server { address, key, .. }) = (format!("AmazonSQS.{action}"), &self.server);
        let mut request = Request::post("/").header(HOST, address).header(CONTENT_TYPE, JSON);
        for (name, value) in key.iter().flat_map(|key| key.headers(address, &target, &body)) {
            request = request.header(name, value);
        }
        let request = request.header("x-amz-target", target).body(body.into());
        let sent =
            self.sender().await.map_err(broken)?.send_request(request.map_err(io::Error::other)?);
        let (head, body) = sent.await.map_err(broken)?.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.map_err(broken)?;
        let body = body.to_bytes();
        if head.status.is_success() {
            return Ok(body);
        }
        let cause = String::from_utf8_lossy(&body[..body.len().min(400)]);
        let kind = match head.status.as_u16() {
            401 | 403 => ErrorKind::PermissionDenied,
            502..=504 => ErrorKind::NotConnected,
            _ => ErrorKind::Other,
        };
        Err(io::Error::new(kind, format!("{}: {cause}", head.status)))
    }
}

async fn speak_http(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> io::Result<Sender> {
    let (sender, driver) = http1::handshake(TokioIo::new(socket)).await.map_err(broken)?;
    tokio::spawn(driver);
    Ok(sender)
}

fn broken(cause: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::NotConnected, cause.to_string())
}

pub(super) fn parse<'a, T: Deserialize<'a>>(answer: &'a [u8]) -> io::Result<T> {
    serde_json::from_slice(answer)
        .map_err(|cause| io::Error::other(format!("an answer is not as SQS gives it: {cause}")))
}
