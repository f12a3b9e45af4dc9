//! A client's connection, with TLS or without, and the handshake that makes one.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use super::certificates::Certificates;

/// Runs the TLS handshake for a port's connections, if the port has TLS.
#[derive(Clone)]
pub struct Acceptor {
    certificates: Option<Arc<Certificates>>,
    timeout: Duration,
}

/// A connection that is ready for its protocol.
pub struct Accepted {
    pub socket: Socket,
    /// One timeout covers the TLS handshake and the protocol's own, so both count from here.
    pub connected_at: Instant,
}

impl Acceptor {
    /// With no certificates, connections stay plain.
    pub fn new(certificates: Option<Arc<Certificates>>, timeout: Duration) -> Self {
        Self { certificates, timeout }
    }

    /// Returns None if the handshake fails, times out or is cancelled.
    pub async fn accept(
        &self,
        socket: TcpStream,
        stopping: &CancellationToken,
    ) -> Option<Accepted> {
        let connected_at = Instant::now();
        let Some(certificates) = &self.certificates else {
            return Some(Accepted { socket: Socket::Plain(socket), connected_at });
        };
        let acceptor = TlsAcceptor::from(certificates.current().for_clients.clone());
        // Boxed, so that the tasks of plain connections do not reserve space for TLS state.
        let handshake = Box::pin(async move {
            let peer = socket.peer_addr().ok();
            let accepted = timeout_at(connected_at + self.timeout, acceptor.accept(socket)).await;
            let accepted = accepted.map_err(io::Error::from).flatten();
            // Not a warning, since every port scan and TCP health check ends here.
            let failed = |error| tracing::debug!(?peer, %error, "a TLS handshake has failed");
            accepted.map(Box::new).map_err(failed).ok()
        });
        let socket = Socket::Tls(stopping.run_until_cancelled(handshake).await??);
        Some(Accepted { socket, connected_at })
    }
}

/// With TLS, what has been written may not have reached the system until it is flushed.
pub enum Socket {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Socket {
    /// Drops what TLS has not sent yet.
    pub(crate) fn into_tcp(self) -> TcpStream {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(socket) => socket.into_inner().0,
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_read(cx, buffer),
            Self::Tls(socket) => Pin::new(socket).poll_read(cx, buffer),
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_write(cx, bytes),
            Self::Tls(socket) => Pin::new(socket).poll_write(cx, bytes),
        }
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_write_vectored(cx, parts),
            Self::Tls(socket) => Pin::new(socket).poll_write_vectored(cx, parts),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_flush(cx),
            Self::Tls(socket) => Pin::new(socket).poll_flush(cx),
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(socket) => Pin::new(socket).poll_shutdown(cx),
            Self::Tls(socket) => Pin::new(socket).poll_shutdown(cx),
        }
    }
}
