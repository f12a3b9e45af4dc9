//! What travels on a connection between nodes.
//!
//! ```text
//! length of the body u32 | CRC-32 of the rest u32 | kind u8 | tag u64 | body
//! ```

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

const HEAD_BYTES: usize = 17;
/// A queue's snapshot is one frame.
pub(crate) const MAX_BODY_BYTES: usize = 1 << 30;
const FIRST_ALLOCATION: usize = 4 << 20;

pub(crate) mod kind {
    pub(crate) const HANDSHAKE: u8 = 1;
    pub(crate) const BEAT: u8 = 2;
    /// The tag is the kind of log.
    pub(crate) const PEER: u8 = 3;
    /// The tag of these three is the call's number.
    pub(crate) const CALL: u8 = 4;
    pub(crate) const CANCEL: u8 = 5;
    pub(crate) const ANSWER: u8 = 6;
}

pub(crate) struct Frame {
    pub kind: u8,
    pub tag: u64,
    pub body: Bytes,
}

pub(crate) fn put(buffer: &mut Vec<u8>, kind: u8, tag: u64, body: impl FnOnce(&mut Vec<u8>)) {
    let start = buffer.len();
    buffer.put_u64(0);
    buffer.put_u8(kind);
    buffer.put_u64(tag);
    body(buffer);
    let length = (buffer.len() - start - HEAD_BYTES) as u32;
    let (mut head, checked) = buffer[start..].split_at_mut(8);
    head.put_u32(length);
    head.put_u32(crc32fast::hash(checked));
}

pub(crate) fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

/// Each body has its own allocation, so a record that is kept pins no other.
pub(crate) async fn read(
    reader: &mut (impl AsyncRead + Unpin),
    largest: usize,
) -> io::Result<Frame> {
    let mut head = [0; HEAD_BYTES];
    reader.read_exact(&mut head).await?;
    let mut fields = &head[..];
    let (length, checksum) = (fields.get_u32() as usize, fields.get_u32());
    if length > largest {
        return Err(invalid("a frame is too large"));
    }
    let mut body = BytesMut::with_capacity(length.min(FIRST_ALLOCATION));
    while body.len() < length {
        let missing = length - body.len();
        body.reserve(missing.min(body.len()));
        if reader.read_buf(&mut (&mut body).limit(missing)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(fields);
    hasher.update(&body);
    if hasher.finalize() != checksum {
        return Err(invalid("a frame's checksum does not match"));
    }
    Ok(Frame { kind: fields.get_u8(), tag: fields.get_u64(), body: body.freeze() })
}
