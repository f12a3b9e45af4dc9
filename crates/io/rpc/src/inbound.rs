//! The connections that other nodes dial.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use prost::Message;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::Network;
use crate::frame::{self, Frame, MAX_BODY_BYTES, invalid, kind};
use crate::handshake::{self, HANDSHAKE_TIMEOUT, HandshakeError, Hello, Lane, in_time};
use crate::link::{Beat, HEARTBEAT_TIMEOUT, Link};
use crate::outbox::{Item, Outbox};
use crate::socket::{self, Socket};
use fairtail_raft::{NodeId, PeerMessage, node_of};

const READ_BYTES: usize = 64 * 1024;

impl Network {
    /// Serves one connection to the cluster port, to its end.
    pub async fn serve(self: Arc<Self>, socket: TcpStream) {
        let Some(credentials) = &self.credentials else { return };
        let has_removed =
            |node| self.service.get().is_some_and(|service| service.has_removed(node));
        let ours = Hello::new(self.claim, self.node, credentials);
        let accept = async {
            let mut socket = socket::accept(socket, credentials).await?;
            let hello =
                handshake::accept(&mut socket, ours, &credentials.secret, has_removed).await;
            hello.map(|hello| (socket, hello))
        };
        let (socket, hello) = match in_time(HANDSHAKE_TIMEOUT, accept).await {
            Ok(accepted) => accepted,
            Err(error) => {
                return tracing::debug!(%error, "refusing a connection to the cluster port");
            }
        };
        if hello.node == 0 {
            let _ = self.serve_calls(socket, &CancellationToken::new()).await;
            return;
        }
        let link = self.link(hello.node);
        if hello.lane() == Lane::Control {
            link.set_heard_address(&hello.address);
        }
        if hello.to == 0 {
            return;
        }
        let inbound =
            if hello.lane() == Lane::Control { link.open_inbound() } else { link.inbound() };
        let serve = async {
            match hello.lane() {
                Lane::Calls => self.serve_calls(socket, &inbound).await,
                lane => self.take_messages(socket, lane, hello.node, &link, &inbound).await,
            }
        };
        if let Some(Err(error)) = inbound.run_until_cancelled(serve).await
            && error.kind() == io::ErrorKind::InvalidData
        {
            tracing::warn!(node = hello.node, %error, "closing a connection from a node");
        }
        link.close_inbound(&inbound);
    }

    /// Makes this node and whichever member has `address` known to each other. It finds the
    /// cluster again when the addresses in the catalogue are all out of date.
    pub async fn introduce(self: &Arc<Self>, address: &str) -> Result<(), HandshakeError> {
        let Some(credentials) = &self.credentials else { return Ok(()) };
        let hello = Hello::new(self.claim, self.node, credentials);
        let (_, member) = handshake::dial(address, hello, credentials).await?;
        self.link(member.node).set_heard_address(&member.address);
        Ok(())
    }

    async fn take_messages(
        &self,
        socket: Socket,
        lane: Lane,
        node: NodeId,
        link: &Link,
        inbound: &CancellationToken,
    ) -> io::Result<Infallible> {
        let mut reader = BufReader::with_capacity(READ_BYTES, socket);
        loop {
            let read = frame::read(&mut reader, MAX_BODY_BYTES);
            let Frame { kind, tag, body } = if lane == Lane::Control {
                in_time(HEARTBEAT_TIMEOUT, read).await
            } else {
                read.await
            }?;
            match kind {
                kind::BEAT => link.hear(inbound, Beat::decode(body).map_err(invalid)?),
                kind::PEER => {
                    let (log, message) = PeerMessage::decode(body).map_err(invalid)?;
                    if (node_of(message.from), message.node()) != (node, self.node) {
                        return Err(invalid("a message is between other nodes"));
                    }
                    if let Some(inlet) = self.inlets.read().get(&(tag as u8)) {
                        inlet.deliver(log, message);
                    }
                }
                _ => return Err(invalid("a frame is of an unknown kind")),
            }
        }
    }

    async fn serve_calls(
        &self,
        socket: Socket,
        inbound: &CancellationToken,
    ) -> io::Result<Infallible> {
        let (service, (reader, writer)) = (self.service.wait().await, socket.into_inner());
        // It holds one answer for each call, and the caller bounds those.
        let answers = Arc::new(Outbox::new(usize::MAX));
        let running = Arc::new(Mutex::new(HashMap::<u64, CancellationToken>::default()));
        let all = inbound.child_token();
        let _cancel_all = all.drop_guard_ref();
        let read = async {
            let mut reader = BufReader::with_capacity(READ_BYTES, reader);
            loop {
                let Frame { kind, tag, body } = frame::read(&mut reader, MAX_BODY_BYTES).await?;
                if kind == kind::CANCEL {
                    running.lock().get(&tag).inspect(|call| call.cancel());
                    continue;
                }
                let (work, call) = (service.clone().admit(body).await, all.child_token());
                running.lock().insert(tag, call.clone());
                let (answers, running) = (answers.clone(), running.clone());
                tokio::spawn(async move {
                    let answer = call.run_until_cancelled(work).await.unwrap_or_default();
                    running.lock().remove(&tag);
                    answers.push(Item::frame(kind::ANSWER, tag, answer));
                });
            }
        };
        tokio::select! {
            ended = read => ended,
            error = answers.write_to(writer) => Err(error),
        }
    }
}
