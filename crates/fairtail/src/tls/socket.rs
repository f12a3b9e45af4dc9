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

#[derive(Clone)]
pub(crate) struct Gate {
    /// None on a port without TLS.
    pub(super) certificates: Option<Arc<Certificates>>,
    pub(super) timeout: Duration,
}

impl Gate {
    /// Returns also when the time for a handshake began: the protocol's own gets what is left.
    pub(crate) async fn open(
        &self,
        socket: TcpStream,
        stopping: &CancellationToken,
    ) -> Option<(Socket, Instant)> {
        let since = Instant::now();
        let Some(certificates) = &self.certificates else {
            return Some((Socket::Plain(socket), since));
        };
        let acceptor = TlsAcceptor::from(certificates.current().for_clients.clone());
        // Boxed, so that the task of a plain connection has no room for the state of TLS.
        let handshake = Box::pin(async move {
            let peer = socket.peer_addr().ok();
            let accepted = timeout_at(since + self.timeout, acceptor.accept(socket)).await;
            let accepted = accepted.map_err(io::Error::from).flatten();
            // Not a warning, since every port scan and TCP health check ends here.
            let failed = |error| tracing::debug!(?peer, %error, "a TLS handshake has failed");
            accepted.map(Box::new).map_err(failed).ok()
        });
        Some((Socket::Tls(stopping.run_until_cancelled(handshake).await??), since))
    }
}

/// With TLS, what has been written may not have reached the system until it is flushed.
pub(crate) enum Socket {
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
