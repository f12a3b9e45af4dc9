//! Joins the fragments of large messages, which arrive mixed with other calls' frames.

use std::collections::BTreeMap;
use std::io;

use bytes::BytesMut;
use prost::Message;
use tokio::io::AsyncRead;

use crate::frame::{Frame, FrameHeader, MAX_FIRST_ALLOCATION, MAX_MESSAGE_BYTES, invalid};
use crate::proto::{FragmentHeader, FrameKind};

/// A larger body is sent in fragments of this size.
pub(super) const FRAGMENT_BYTES: usize = 256 << 10;
/// What the large messages in one direction may be charged in all. The receiver enforces it, so
/// raising it takes a new version of the protocol.
pub(super) const LARGE_MESSAGE_BUDGET: usize = 64 << 20;

/// A message is charged at most half of the budget, so that any message fits beside others.
pub(super) fn large_message_charge(length: usize) -> usize {
    length.min(LARGE_MESSAGE_BUDGET / 2)
}

#[derive(Default)]
pub(crate) struct Reassembler {
    /// By call id.
    partial: BTreeMap<u64, PartialMessage>,
    charged: usize,
}

struct PartialMessage {
    kind: FrameKind,
    length: usize,
    body: BytesMut,
}

impl Reassembler {
    /// Reads on until a frame is complete.
    pub(crate) async fn read(
        &mut self,
        reader: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<Frame> {
        loop {
            let header = FrameHeader::read(reader, FRAGMENT_BYTES).await?;
            match header.kind() {
                FrameKind::FragmentHeader => self.begin(header.read_frame(reader).await?)?,
                FrameKind::Fragment => {
                    if let Some(frame) = self.read_fragment(&header, reader).await? {
                        return Ok(frame);
                    }
                }
                _ => return header.read_frame(reader).await,
            }
        }
    }

    fn begin(&mut self, frame: Frame) -> io::Result<()> {
        let header = FragmentHeader::decode(frame.body).map_err(invalid)?;
        if !(FRAGMENT_BYTES as u64 + 1..=MAX_MESSAGE_BYTES as u64).contains(&header.length) {
            return Err(invalid("a fragmented message is too small or too large"));
        }
        let length = header.length as usize;
        self.charged += large_message_charge(length);
        if self.charged > LARGE_MESSAGE_BUDGET {
            return Err(invalid("too many large messages are unfinished"));
        }
        let body = BytesMut::with_capacity(length.min(MAX_FIRST_ALLOCATION));
        match self.partial.insert(frame.tag, PartialMessage { kind: header.kind(), length, body }) {
            Some(_) => Err(invalid("a call began a message before it finished the last")),
            None => Ok(()),
        }
    }

    async fn read_fragment(
        &mut self,
        header: &FrameHeader,
        reader: &mut (impl AsyncRead + Unpin),
    ) -> io::Result<Option<Frame>> {
        let Some(mut message) = self.partial.remove(&header.tag) else {
            return Err(invalid("a fragment belongs to no message"));
        };
        if message.body.len() + header.length > message.length {
            return Err(invalid("a message is longer than was announced"));
        }
        header.read_body_into(reader, &mut message.body).await?;
        if message.body.len() < message.length {
            self.partial.insert(header.tag, message);
            return Ok(None);
        }
        self.charged -= large_message_charge(message.length);
        Ok(Some(Frame { kind: message.kind, tag: header.tag, body: message.body.freeze() }))
    }
}
