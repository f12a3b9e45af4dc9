//! The three ports that clients dial. Each passes its connections through TLS to their protocol.

use std::sync::Arc;

use fairtail_broker::queue::Granted;
use fairtail_broker::{Broker, ClientMemory};
use fairtail_stream_protocol::Address;
use tokio::net::TcpStream;

use crate::admin::Admin;
use crate::flags::Serve;
use crate::listener::{Connections, Listener};
use crate::tls::{Gate, Port, Socket};
use crate::{http, member};

/// The kernel takes more only once a third of a send buffer is free, and that can be megabytes. A
/// client that reads steadily would then look stalled, and be closed when memory is short.
fn limit_unsent_bytes(socket: &TcpStream) {
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(socket).set_tcp_notsent_lowat(64 * 1024);
}

pub(crate) fn serve_admin(
    listener: Listener,
    gate: Gate,
    flags: &Serve,
    admin: Arc<Admin>,
    memory: Arc<ClientMemory>,
) {
    // It answers until the process ends.
    let connections = Connections::default();
    let (never, head_timeout) = (connections.stopping.clone(), flags.limits.handshake_timeout);
    listener.serve(&connections, move |socket| {
        let (admin, gate, never) = (admin.clone(), gate.clone(), never.clone());
        let account = memory.account();
        async move {
            let Some((socket, since)) = gate.open(socket, &never).await else { return };
            let admin = &admin;
            let respond =
                |request| async move { (admin.handle(request).await, Granted::default()) };
            http::serve(socket, since, head_timeout, &never, &account, respond).await;
        }
    });
}

pub(crate) fn serve_sqs(
    listener: Listener,
    gate: Gate,
    flags: &Serve,
    broker: &Arc<Broker>,
    memory: &Arc<ClientMemory>,
    clients: &Connections,
) {
    let (max_body, address) = (flags.limits.max_http_body as usize, listener.address.to_string());
    let server = Arc::new(fairtail_sqs::Server::new(
        broker.clone(),
        max_body,
        memory,
        address,
        flags.sqs_advertise.clone(),
        flags.tls.covers(Port::Sqs),
    ));
    let (stopping, head_timeout) = (clients.stopping.clone(), flags.limits.handshake_timeout);
    let memory = memory.clone();
    listener.serve(clients, move |socket| {
        let (server, gate, stopping) = (server.clone(), gate.clone(), stopping.child_token());
        let account = memory.account();
        limit_unsent_bytes(&socket);
        async move {
            let Some((socket, since)) = gate.open(socket, &stopping).await else { return };
            http::serve(socket, since, head_timeout, &stopping, &account, |request| {
                server.handle(request)
            })
            .await
        }
    });
}

pub(crate) fn serve_streams(
    listener: Listener,
    gate: Gate,
    advertised: Option<Address>,
    flags: &Serve,
    broker: &Arc<Broker>,
    memory: &Arc<ClientMemory>,
    clients: &Connections,
) {
    let max_frame = flags.limits.max_stream_frame;
    let server = Arc::new(fairtail_stream_protocol::Server {
        broker: broker.clone(),
        memory: memory.clone(),
        large_frames: fairtail_stream_protocol::LargeFrames::new(flags.limits.max_client_memory),
        offered_frame: max_frame.unwrap_or(fairtail_stream_protocol::DEFAULT_OFFERED_FRAME),
        max_publish_frame: max_frame.unwrap_or(fairtail_stream_protocol::DEFAULT_MAX_PUBLISH_FRAME),
        handshake_timeout: flags.limits.handshake_timeout,
        consumer_update_timeout: flags.limits.consumer_update_timeout,
        stopping: clients.stopping.clone(),
    });
    listener.serve(clients, move |socket| {
        let (server, gate, advertised) = (server.clone(), gate.clone(), advertised.clone());
        async move {
            // The address that this client dialled, which `0.0.0.0` is not.
            let (Ok(dialled), Ok(client)) = (socket.local_addr(), socket.peer_addr()) else {
                return;
            };
            let advertised = advertised.unwrap_or_else(|| member::address_of(dialled));
            let _ = fairtail_stream_protocol::keep_alive(&socket);
            limit_unsent_bytes(&socket);
            match gate.open(socket, &server.stopping).await {
                Some((Socket::Plain(mut socket), since)) => {
                    let (reader, writer) = socket.split();
                    server.serve(reader, writer, client, advertised, since).await;
                }
                Some((Socket::Tls(socket), since)) => {
                    let (reader, writer) = tokio::io::split(socket);
                    server.serve(reader, writer, client, advertised, since).await;
                }
                None => {}
            }
        }
    });
}
