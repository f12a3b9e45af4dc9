//! Where connections come from: TCP, TLS over TCP, or a simulated network.

use std::io;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

/// A connection. It may hold back what is written until it is flushed.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Fails with `InvalidData` if the other side is not to be trusted.
pub type Connecting<'a> = BoxFuture<'a, io::Result<Box<dyn Socket>>>;

pub trait Transport: Send + Sync {
    fn connect<'a>(&'a self, address: &'a str) -> Connecting<'a>;

    /// Prepares a connection that another node dialled, for example with a TLS handshake.
    fn accept(&self, socket: Box<dyn Socket>) -> Connecting<'_> {
        Box::pin(std::future::ready(Ok(socket)))
    }
}

/// Unencrypted TCP.
pub struct Tcp;

impl Transport for Tcp {
    fn connect<'a>(&'a self, address: &'a str) -> Connecting<'a> {
        Box::pin(async move {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            Ok(Box::new(socket) as Box<dyn Socket>)
        })
    }
}
