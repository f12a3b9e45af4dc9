//! The frames on a connection between nodes, and the loops that read and write them.
//!
//! ```text
//! length of the body u32 | CRC-32 of the rest u32 | kind u8 | tag u64 | body
//! ```
//!
//! `proto/rpc/frames.proto` says what each kind's tag and body hold. The header must never change,
//! or two releases could not tell each other why they refuse a connection.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

use crate::proto::FrameKind;

const HEADER_BYTES: usize = 17;
/// The largest append or call message: twice the largest frame that a client can be allowed.
pub(crate) const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// A larger buffer grows only as its bytes arrive.
pub(crate) const MAX_FIRST_ALLOCATION: usize = 4 << 20;
pub(crate) const READ_BUFFER_BYTES: usize = 64 << 10;
/// Waiting frames are gathered into one write until it is this large.
pub(crate) const WRITE_BATCH_BYTES: usize = 256 << 10;
/// A connection that takes no data for this long is closed.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Frame {
    pub kind: FrameKind,
    pub tag: u64,
    pub body: Bytes,
}

/// The checksum covers these fields, so they are unverified until the body has been read.
pub(crate) struct FrameHeader {
    pub length: usize,
    pub tag: u64,
    kind: u8,
    checksum: u32,
}

/// The error for a peer that breaks the protocol.
pub(crate) fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

pub(crate) fn unexpected(kind: FrameKind) -> io::Error {
    invalid(format!("a frame of the kind {kind:?} does not belong on this connection"))
}

pub(crate) async fn with_timeout<T, E: From<io::Error>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
}

/// Appends a frame to `buffer`. `put_body` appends its body.
pub(crate) fn put(buffer: &mut Vec<u8>, kind: u8, tag: u64, put_body: impl FnOnce(&mut Vec<u8>)) {
    let start = buffer.len();
    buffer.put_u64(0);
    buffer.put_u8(kind);
    buffer.put_u64(tag);
    put_body(buffer);
    let length = (buffer.len() - start - HEADER_BYTES) as u32;
    let (mut unchecked, checked) = buffer[start..].split_at_mut(8);
    unchecked.put_u32(length);
    unchecked.put_u32(crc32fast::hash(checked));
}

pub fn encode_frame(kind: u8, tag: u64, body: &[u8]) -> Vec<u8> {
    let mut buffer = Vec::with_capacity(HEADER_BYTES + body.len());
    put(&mut buffer, kind, tag, |buffer| buffer.put_slice(body));
    buffer
}

impl FrameHeader {
    pub(crate) async fn read(
        reader: &mut (impl AsyncRead + Unpin),
        max_length: usize,
    ) -> io::Result<Self> {
        let mut bytes = [0; HEADER_BYTES];
        reader.read_exact(&mut bytes).await?;
        let mut fields = &bytes[..];
        let header = Self {
            length: fields.get_u32() as usize,
            checksum: fields.get_u32(),
            kind: fields.get_u8(),
            tag: fields.get_u64(),
        };
        if header.length > max_length {
            return Err(invalid("a frame is too large"));
        }
        Ok(header)
    }

    pub(crate) fn kind(&self) -> FrameKind {
        FrameKind::try_from(i32::from(self.kind)).unwrap_or(FrameKind::Unknown)
    }

    /// Appends the body to `buffer`, and verifies the checksum.
    pub(crate) async fn read_body_into(
        &self,
        reader: &mut (impl AsyncRead + Unpin),
        buffer: &mut BytesMut,
    ) -> io::Result<()> {
        let start = buffer.len();
        let end = start + self.length;
        while buffer.len() < end {
            let missing = end - buffer.len();
            buffer.reserve(missing.min(buffer.len().max(MAX_FIRST_ALLOCATION)));
            if reader.read_buf(&mut buffer.limit(missing)).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&[self.kind]);
        hasher.update(&self.tag.to_be_bytes());
        hasher.update(&buffer[start..]);
        if hasher.finalize() != self.checksum {
            return Err(invalid("a frame's checksum does not match"));
        }
        Ok(())
    }

    /// Each body has its own allocation, so a record that is kept pins no other.
    pub(crate) async fn read_frame(
        &self,
        reader: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<Frame> {
        let mut body = BytesMut::with_capacity(self.length.min(MAX_FIRST_ALLOCATION));
        self.read_body_into(reader, &mut body).await?;
        Ok(Frame { kind: self.kind(), tag: self.tag, body: body.freeze() })
    }
}

pub(crate) async fn read(
    reader: &mut (impl AsyncRead + Unpin),
    max_length: usize,
) -> io::Result<Frame> {
    FrameHeader::read(reader, max_length).await?.read_frame(reader).await
}

/// Writes what `fill` puts in the buffer, until the connection fails. When `fill` has nothing, it
/// is asked again after `arrived` is notified.
pub(crate) async fn write_batches(
    mut writer: impl AsyncWrite + Unpin,
    arrived: &Notify,
    mut fill: impl FnMut(&mut Vec<u8>),
) -> io::Result<()> {
    let mut buffer = Vec::new();
    loop {
        fill(&mut buffer);
        if buffer.is_empty() {
            arrived.notified().await;
        }
        // The timeout is for each part, so that a large frame can cross a slow network.
        for part in buffer.chunks(4 * WRITE_BATCH_BYTES) {
            let write = async {
                writer.write_all(part).await?;
                writer.flush().await
            };
            with_timeout(WRITE_TIMEOUT, write).await?;
        }
        buffer.clear();
        buffer.shrink_to(8 * WRITE_BATCH_BYTES);
    }
}
