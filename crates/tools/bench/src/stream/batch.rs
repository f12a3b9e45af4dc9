//! Publish frames and their confirms. A message starts with its number, which is also its id.

use std::io;

use bytes::Buf;
use fairtail_stream_protocol::client::{Client, Frame, Incoming, key};

pub const MIN_MESSAGE_BYTES: u32 = 8;
/// The length, the key, the version, the publisher and the count.
const HEAD: usize = 13;
/// The id and the size.
const BEFORE_MESSAGE: usize = 12;

/// One frame that is numbered again for each send, so that the client costs little.
pub(super) struct Batch {
    frame: Vec<u8>,
    stride: usize,
}

impl Batch {
    pub(super) fn new(client: &Client, messages: u32, size: u32) -> io::Result<Self> {
        let size = size.max(MIN_MESSAGE_BYTES);
        let stride = BEFORE_MESSAGE + size as usize;
        let (bytes, most) = (stride.saturating_mul(messages as usize), client.max_frame as usize);
        if bytes > most.saturating_sub(HEAD) {
            let cause = format!(
                "the server's frames of {most} bytes cannot hold {messages} messages of {size}; lower --batch or --size"
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        let filler = vec![b'x'; size as usize];
        let head = Frame::with_capacity(key::PUBLISH, HEAD + bytes).u8(0).u32(messages);
        let frame = (0..messages).fold(head, |frame, _| frame.u64(0).u32(size).bytes(&filler));
        Ok(Self { frame: frame.finish().into(), stride })
    }

    /// The frame of `count` messages, which is at most as many as it was made for.
    pub(super) fn numbered(&mut self, first: u64, count: u32) -> &[u8] {
        let frame = &mut self.frame[..HEAD + count as usize * self.stride];
        let length = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        frame[HEAD - 4..HEAD].copy_from_slice(&count.to_be_bytes());
        for (message, number) in frame[HEAD..].chunks_mut(self.stride).zip(first..) {
            message[..8].copy_from_slice(&number.to_be_bytes());
            message[BEFORE_MESSAGE..][..8].copy_from_slice(&number.to_be_bytes());
        }
        frame
    }
}

/// How many messages the next confirm is for. They must be those from `first` on, in any order.
pub(super) async fn confirms(incoming: &mut Incoming, first: u64) -> io::Result<u64> {
    super::receive(incoming, key::PUBLISH_CONFIRM, |content| {
        let mut ids = content.get(1..)?;
        let count = u64::from(ids.try_get_u32().ok()?);
        let is_due = |id: &[u8; 8]| u64::from_be_bytes(*id).wrapping_sub(first) < count;
        (ids.len() as u64 == 8 * count && ids.as_chunks().0.iter().all(is_due)).then_some(count)
    })
    .await
}
