//! A connection between nodes, and the seam through which the program encrypts all of them.

use std::io;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, Join, ReadHalf, WriteHalf, join, split};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::either::Either;

use crate::Credentials;

/// It may hold back what is written until it is flushed.
pub trait Encrypted: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Encrypted for T {}

/// Fails with `InvalidData` if the other side is not to be trusted.
pub type Encrypting<'a> = BoxFuture<'a, io::Result<Box<dyn Encrypted>>>;

pub trait Encryption: Send + Sync {
    fn connect<'a>(&'a self, address: &'a str, socket: TcpStream) -> Encrypting<'a>;
    fn accept(&self, socket: TcpStream) -> Encrypting<'_>;
}

/// Kept in halves, so that a plain one is read and written at once without a lock.
pub(crate) type Socket = Join<
    Either<OwnedReadHalf, ReadHalf<Box<dyn Encrypted>>>,
    Either<OwnedWriteHalf, WriteHalf<Box<dyn Encrypted>>>,
>;

pub(crate) async fn connect(address: &str, credentials: &Credentials) -> io::Result<Socket> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    match &credentials.encryption {
        Some(encryption) => encryption.connect(address, socket).await.map(encrypted),
        None => Ok(plain(socket)),
    }
}

pub(crate) async fn accept(socket: TcpStream, credentials: &Credentials) -> io::Result<Socket> {
    match &credentials.encryption {
        Some(encryption) => encryption.accept(socket).await.map(encrypted),
        None => Ok(plain(socket)),
    }
}

fn plain(socket: TcpStream) -> Socket {
    let (reader, writer) = socket.into_split();
    join(Either::Left(reader), Either::Left(writer))
}

fn encrypted(socket: Box<dyn Encrypted>) -> Socket {
    let (reader, writer) = split(socket);
    join(Either::Right(reader), Either::Right(writer))
}
