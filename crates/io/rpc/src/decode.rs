//! Runs every decoder of this protocol on plain bytes, for fuzzing.

use std::io;

use fairtail_raft::PeerMessage;
use futures_util::FutureExt;
use prost::Message;

use crate::call::Reassembler;
use crate::frame::{self, Frame, invalid};
use crate::proto::{
    CallError, CallHeader, FrameKind, HandshakeResult, Heartbeat, Hello, SnapshotPiece,
    WindowUpdate,
};

/// Reads frames to the end of `bytes`, joins fragments, and decodes the message in each frame.
pub fn decode_frames(mut bytes: &[u8]) -> io::Result<()> {
    let mut reassembler = Reassembler::default();
    while !bytes.is_empty() {
        let frame = reassembler.read(&mut bytes).now_or_never().expect("a slice never waits")?;
        decode_body(frame)?;
    }
    Ok(())
}

fn decode_body(Frame { kind, body, .. }: Frame) -> io::Result<()> {
    let decoded = match kind {
        FrameKind::Handshake => {
            Hello::decode(body.clone()).map(drop).or(HandshakeResult::decode(body).map(drop))
        }
        FrameKind::Heartbeat => Heartbeat::decode(body).map(drop),
        FrameKind::Raft => return PeerMessage::decode(body).map(drop).map_err(invalid),
        FrameKind::Request | FrameKind::Open => CallHeader::decode_length_delimited(body).map(drop),
        FrameKind::Message => SnapshotPiece::decode(body).map(drop),
        FrameKind::WindowUpdate => WindowUpdate::decode(body).map(drop),
        FrameKind::Error => CallError::decode(body).map(drop),
        FrameKind::Cancel | FrameKind::Response | FrameKind::End => Ok(()),
        FrameKind::Unknown | FrameKind::FragmentHeader | FrameKind::Fragment => {
            return Err(frame::unexpected(kind));
        }
    };
    decoded.map_err(invalid)
}
