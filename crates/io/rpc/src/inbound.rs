//! Reads the control and append connections that other nodes dial.

use std::io;

use fairtail_raft::{NodeId, PeerMessage};
use prost::Message;
use tokio::io::BufReader;

use crate::frame::{self, Frame, MAX_MESSAGE_BYTES, READ_BUFFER_BYTES, invalid, with_timeout};
use crate::link::HEARTBEAT_TIMEOUT;
use crate::local::LocalNode;
use crate::proto::{FrameKind, Heartbeat};
use crate::transport::Socket;

/// Control messages carry no records.
const MAX_CONTROL_FRAME_BYTES: usize = 64 << 10;

/// Runs until the connection fails or falls silent.
pub(crate) async fn receive_control(
    socket: Box<dyn Socket>,
    from: NodeId,
    local: &LocalNode,
    on_heartbeat: impl Fn(Heartbeat),
) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, socket);
    loop {
        let read = frame::read(&mut reader, MAX_CONTROL_FRAME_BYTES);
        let frame = with_timeout(HEARTBEAT_TIMEOUT, read).await?;
        match frame.kind {
            FrameKind::Heartbeat => on_heartbeat(Heartbeat::decode(frame.body).map_err(invalid)?),
            _ => deliver(frame, from, local)?,
        }
    }
}

/// Runs until the connection fails.
pub(crate) async fn receive_appends(
    socket: Box<dyn Socket>,
    from: NodeId,
    local: &LocalNode,
) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, socket);
    loop {
        deliver(frame::read(&mut reader, MAX_MESSAGE_BYTES).await?, from, local)?;
    }
}

fn deliver(frame: Frame, from: NodeId, local: &LocalNode) -> io::Result<()> {
    if frame.kind != FrameKind::Raft {
        return Err(frame::unexpected(frame.kind));
    }
    let bytes = frame.body.len();
    let (log, message) = PeerMessage::decode(frame.body).map_err(invalid)?;
    local.deliver(from, frame.tag, log, message, bytes)
}
