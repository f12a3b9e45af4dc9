//! The two halves of a connection, which can be used at the same time.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use fairtail_net::tls::Connector;
use fairtail_stream_codec::split_frame;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

/// RabbitMQ sends chunks that are larger than the agreed frame size.
pub(crate) const MAX_FRAME_BYTES: u32 = 1 << 30;
const MIN_BUFFER_BYTES: usize = 4 * 1024;
/// A busy connection's buffer grows to this, for fewer and larger reads.
const BUSY_BUFFER_BYTES: usize = 512 * 1024;

type ReadHalf = Box<dyn AsyncRead + Send + Sync + Unpin>;
type WriteHalf = Box<dyn AsyncWrite + Send + Sync + Unpin>;

pub struct FrameReceiver {
    pub address: String,
    reader: ReadHalf,
    buffer: Vec<u8>,
    /// Where the frames that have not been taken start.
    start: usize,
}

pub struct FrameSender {
    address: String,
    writer: WriteHalf,
}

pub(crate) async fn open(
    address: &str,
    tls: Option<&Connector>,
) -> io::Result<(FrameReceiver, FrameSender)> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    fairtail_net::tcp::keep_alive(&socket)?;
    let (reader, writer): (ReadHalf, WriteHalf) = match tls {
        Some(tls) => {
            let (reader, writer) = tokio::io::split(tls.connect(address, socket).await?);
            (Box::new(reader), Box::new(writer))
        }
        None => {
            let (reader, writer) = socket.into_split();
            (Box::new(reader), Box::new(writer))
        }
    };
    let buffer = Vec::with_capacity(MIN_BUFFER_BYTES);
    Ok((
        FrameReceiver { address: address.into(), reader, buffer, start: 0 },
        FrameSender { address: address.into(), writer },
    ))
}

pub(crate) fn failure(kind: ErrorKind, address: &str, cause: impl Display) -> io::Error {
    io::Error::new(kind, format!("{address}: {cause}"))
}

impl FrameReceiver {
    /// Passes the next frame's key and content to `read`, without a copy. Cancel safe.
    pub async fn next<T>(&mut self, read: impl FnOnce(u16, &[u8]) -> T) -> io::Result<T> {
        let cause = loop {
            match split_frame(&self.buffer[self.start..], MAX_FRAME_BYTES) {
                Ok(Some(frame @ [key_high, key_low, _, _, content @ ..])) => {
                    self.start += 4 + frame.len();
                    return Ok(read(u16::from_be_bytes([*key_high, *key_low]), content));
                }
                Ok(None) => {
                    if !matches!(self.fill().await, Ok(1..)) {
                        break "the connection has ended";
                    }
                }
                _ => break "it does not speak the stream protocol; is this its port, 5552?",
            }
        };
        Err(failure(ErrorKind::NotConnected, &self.address, cause))
    }

    pub(crate) fn has_partial_frame(&self) -> bool {
        self.buffer.len() > self.start
    }

    /// The buffer grows with what arrives, and never with what a length field claims.
    async fn fill(&mut self) -> io::Result<usize> {
        let capacity = self.buffer.capacity();
        let was_full = self.buffer.len() == capacity;
        self.buffer.drain(..std::mem::take(&mut self.start));
        if was_full && (capacity < BUSY_BUFFER_BYTES || self.buffer.len() > capacity / 2) {
            self.buffer.reserve_exact(2 * capacity - self.buffer.len());
        }
        self.reader.read_buf(&mut self.buffer).await
    }
}

impl FrameSender {
    pub async fn send(&mut self, frames: &[u8]) -> io::Result<()> {
        let sent = async {
            self.writer.write_all(frames).await?;
            self.writer.flush().await
        };
        sent.await.map_err(|error| failure(ErrorKind::NotConnected, &self.address, error))
    }
}
