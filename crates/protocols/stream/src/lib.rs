//! The RabbitMQ Stream protocol on the wire. It only translates: the broker does the work.

mod amqp;
mod arguments;
pub mod client;
mod code;
mod delivery;
mod fields;
mod frames;
mod handshake;
mod import;
mod large_frames;
pub mod messages;
mod metadata;
mod news;
mod outbox;
mod publishing;
mod request;
mod response;
mod session;
mod single_active;
mod subscription;
mod topology;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use fairtail_broker::{Broker, ClientMemory};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

pub use arguments::{AGE_RULE, age, age_in_words};
use frames::Frames;
pub use import::{Import, Progress};
pub use large_frames::LargeFrames;
use session::Session;
pub use topology::{VirtualHost, unqualify};

/// What Tune offers by default, as RabbitMQ does.
pub const DEFAULT_OFFERED_FRAME: u32 = 1 << 20;
/// Some clients put a whole batch in one Publish, whatever size they agreed to.
pub const DEFAULT_MAX_PUBLISH_FRAME: u32 = 16 << 20;

/// How long a client has to take the last frames of a connection that is ending.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Has the system find out that a silent peer has gone, also one that agreed to no heartbeats.
pub fn keep_alive(socket: &tokio::net::TcpStream) -> std::io::Result<()> {
    let (idle, between_probes) = (Duration::from_secs(60), Duration::from_secs(10));
    let probes = socket2::TcpKeepalive::new().with_time(idle).with_interval(between_probes);
    socket2::SockRef::from(socket).set_tcp_keepalive(&probes)
}

/// Where clients are told to find a node.
#[derive(Clone)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

pub struct Server {
    pub broker: Arc<Broker>,
    pub memory: Arc<ClientMemory>,
    pub large_frames: Arc<LargeFrames>,
    /// Offered in Tune, and the limit for every frame but a Publish.
    pub offered_frame: u32,
    pub max_publish_frame: u32,
    pub handshake_timeout: Duration,
    /// How long a member of a group has to answer a change of its role.
    pub consumer_update_timeout: Duration,
    /// Ends every connection.
    pub stopping: CancellationToken,
}

impl Server {
    /// Serves one client to the end. `advertised` is where clients are told to find this node.
    pub async fn serve(
        &self,
        reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
        client: SocketAddr,
        advertised: Address,
        connected_at: Instant,
    ) {
        let mut frames = Frames::new(reader);
        let greeting = handshake::greet(&mut frames, &mut writer, self, &advertised);
        let greeting = self
            .stopping
            .run_until_cancelled(timeout_at(connected_at + self.handshake_timeout, greeting));
        let Some(Ok(Some((tuning, host, access)))) = greeting.await else { return };

        let account = self.memory.account();
        let too_slow = CancellationToken::new();
        frames.charge_to(account.clone(), self.large_frames.clone(), too_slow.clone());
        let (outbox, outgoing) = outbox::new(account.clone());
        let mut writing = std::pin::pin!(outgoing.write_to(writer, tuning.heartbeat));
        let access = watch::Sender::new(access);
        let session = Session::new(self, host, &access, outbox, client, advertised, tuning);
        tokio::select! {
            () = session.run(&mut frames) => {}
            _ = &mut writing => return,
            () = account.evicted() => return,
            () = too_slow.cancelled() => return,
        }
        // Closing with input unread would reset the connection, and the client could lose
        // the frames that say why it ended.
        let _ = timeout(LAST_WORDS, async { tokio::join!(writing, frames.discard_rest()) }).await;
    }
}
