//! Connecting, subscribing and receiving, as all stream benchmarks do them.

use std::io::{self, ErrorKind};
use std::time::Duration;

use fairtail_stream_client::{FrameReceiver, Login, OK, StreamClient};
use fairtail_stream_codec::{Code, Frame, OffsetSpec, key};
use tokio::task::JoinSet;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

pub struct StreamEndpoint {
    pub login: Login,
    /// Stay at this address, instead of going to each stream's leader.
    pub is_direct: bool,
}

impl StreamEndpoint {
    pub(super) async fn connect(&self, stream: &str) -> io::Result<StreamClient> {
        let mut client = StreamClient::connect(&self.login).await?;
        if !self.is_direct
            && let Some(address) = client.leader(stream).await?
            && address != self.login.address
        {
            return StreamClient::connect(&Login { address, ..self.login.clone() }).await;
        }
        Ok(client)
    }

    /// Creates the stream if it is missing.
    pub(super) async fn publisher(&self, stream: &str) -> io::Result<StreamClient> {
        let declare = |frame: Frame| frame.u8(0).string("").string(stream);
        let mut client = self.connect(stream).await?;
        let mut code = client.call(key::DECLARE_PUBLISHER, declare).await?.0;
        if code == Code::NoSuchStream as u16 {
            code = client.call(key::CREATE, |frame| frame.string(stream).u32(0)).await?.0;
            if code == OK || code == Code::StreamExists as u16 {
                client = self.connect(stream).await?;
                code = client.call(key::DECLARE_PUBLISHER, declare).await?.0;
            }
        }
        if code == OK { Ok(client) } else { Err(client.stream_error(stream, code)) }
    }
}

pub(super) async fn subscribe(
    client: &mut StreamClient,
    stream: &str,
    from: OffsetSpec,
    credit: u16,
) -> io::Result<()> {
    match client.subscribe(stream, from, credit).await? {
        OK => Ok(()),
        code => Err(client.stream_error(stream, code)),
    }
}

/// Passes the content of the next frame with this key to `read`, which returns None for a damaged
/// one.
pub(super) async fn receive<T>(
    receiver: &mut FrameReceiver,
    wanted: u16,
    mut read: impl FnMut(&[u8]) -> Option<T>,
) -> io::Result<T> {
    let wait = async {
        loop {
            let found = receiver.next(|key, content| match key {
                _ if key == wanted => {
                    Some(read(content).ok_or((ErrorKind::InvalidData, "it sent a damaged frame")))
                }
                key::PUBLISH_ERROR => Some(Err((ErrorKind::Other, "it refused a message"))),
                key::METADATA_UPDATE => {
                    Some(Err((ErrorKind::NotConnected, "the stream has moved or gone")))
                }
                key::CLOSE => Some(Err((ErrorKind::NotConnected, "it closed the connection"))),
                _ => None,
            });
            if let Some(found) = found.await? {
                return io::Result::Ok(found);
            }
        }
    };
    let silent = Ok(Err((ErrorKind::NotConnected, "nothing has come from it for a minute")));
    let found = tokio::time::timeout(REQUEST_TIMEOUT, wait).await.unwrap_or(silent)?;
    found.map_err(|(kind, cause)| io::Error::new(kind, format!("{}: {cause}", receiver.address)))
}

/// Runs each future on a task of its own, and stops at the first error.
pub(super) async fn run_all<T: Send + 'static>(
    works: impl IntoIterator<Item = impl Future<Output = io::Result<T>> + Send + 'static>,
) -> io::Result<Vec<T>> {
    let mut tasks = JoinSet::from_iter(works);
    let mut results = Vec::new();
    while let Some(result) = tasks.join_next().await {
        results.push(result??);
    }
    Ok(results)
}
