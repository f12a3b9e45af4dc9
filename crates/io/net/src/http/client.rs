//! One client connection, for the command line and the load generator.
//!
//! Pooling clients do not suit either. The load generator opens each connection before its clock
//! starts, and a command must know whether its request can have been sent. Clients that take a URL
//! also resolve the path segment `..`, which is a valid name for a stream.

use std::io;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::tls::Connector;

const MAX_RESPONSE_BYTES: usize = 16 << 20;

pub struct HttpConnection(SendRequest<Full<Bytes>>);

impl HttpConnection {
    /// Dials `HOST:PORT`. No request has been sent if this fails.
    pub async fn open(address: &str, tls: Option<&Connector>) -> io::Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        match tls {
            Some(tls) => Self::over(tls.connect(address, socket).await?).await,
            None => Self::over(socket).await,
        }
    }

    async fn over(
        socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> io::Result<Self> {
        let (sender, connection) =
            http1::handshake(TokioIo::new(socket)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// Whether it can take another request. A server may close a connection between two.
    pub async fn is_open(&mut self) -> bool {
        self.0.ready().await.is_ok()
    }

    /// Sends a request and reads the whole response. The caller sets `Host`, and any timeout.
    pub async fn send(&mut self, request: Request<Bytes>) -> io::Result<Response<Bytes>> {
        let response = self.0.send_request(request.map(Full::new)).await;
        let (head, body) = response.map_err(io::Error::other)?.into_parts();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
        Ok(Response::from_parts(head, body.map_err(io::Error::other)?.to_bytes()))
    }
}
