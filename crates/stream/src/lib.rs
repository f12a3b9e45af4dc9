//! The RabbitMQ Stream protocol on the wire. It only translates: the broker does the work.

mod arguments;
mod code;
mod frames;
mod handshake;
mod metadata;
mod outbox;
mod publishing;
mod request;
mod response;
mod session;
mod subscription;

use std::sync::Arc;
use std::time::Duration;

use fairtail_broker::Broker;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use arguments::age;
use frames::Frames;
use session::Session;

/// How long a client has to take the last frames of a connection that is ending.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Where clients are told to find a node.
#[derive(Clone)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

pub struct Server {
    pub broker: Arc<Broker>,
    /// The largest frame offered in Tune.
    pub max_frame: u32,
    pub handshake_timeout: Duration,
    /// Ends every connection.
    pub stopping: CancellationToken,
}

impl Server {
    /// Serves one client to the end. `advertised` is where clients are told to find this node.
    pub async fn serve(
        &self,
        reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
        advertised: Address,
    ) {
        let mut frames = Frames::new(reader);
        let greeting = handshake::greet(&mut frames, &mut writer, self.max_frame, &advertised);
        let greeting = self.stopping.run_until_cancelled(timeout(self.handshake_timeout, greeting));
        let Some(Ok(Some(tuning))) = greeting.await else { return };

        let (outbox, outgoing) = outbox::new();
        let mut writing = std::pin::pin!(outgoing.write_to(writer, tuning.heartbeat));
        let session = Session::new(self, outbox, advertised);
        tokio::select! {
            () = session.run(&mut frames, tuning) => {}
            _ = &mut writing => return,
        }
        // Closing with input unread would reset the connection, and the client could lose
        // the frames that say why it ended.
        let _ = timeout(LAST_WORDS, async { tokio::join!(writing, frames.discard_rest()) }).await;
    }
}
