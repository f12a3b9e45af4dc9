//! Takes a connection from its first byte to Open. Anything out of order ends it.

use std::net::SocketAddr;
use std::time::Duration;

use fairtail_broker::Broker;
use fairtail_broker::connections::STREAM_PROTOCOL;
use fairtail_broker::users::{Access, ConnectionSlot};
use fairtail_broker::virtual_host::VirtualHost;
use fairtail_stream_codec::request::{Command, Request};
use fairtail_stream_codec::{Code, Frame, key};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::client::Client;
use crate::config::{AdvertisedAddress, StreamServer};
use crate::frames::FrameReader;

/// Until Open, a client may be unauthenticated, so its frames must be small.
const MAX_FRAME_BYTES: u32 = 8192;
const HEARTBEAT_SECONDS: u32 = 60;
/// Slows down password guessing, and clients that retry at once.
const REFUSAL_DELAY: Duration = Duration::from_secs(3);

/// Clients switch features on by `version`, so it names the RabbitMQ release that is followed.
const PROPERTIES: [(&str, &str); 4] = [
    ("product", "fairtail"),
    ("version", "4.2.0"),
    ("fairtail_version", env!("CARGO_PKG_VERSION")),
    ("platform", "Rust"),
];

#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    pub heartbeat: Option<Duration>,
    /// The largest frame that the client takes, its length field included.
    pub max_frame: usize,
}

#[derive(Clone, Copy)]
enum HandshakeStage {
    Unauthenticated,
    Authenticated,
    Tuned(Tuning),
}

/// Returns what was agreed, or None if the connection is to be closed. `slot` counts the connection
/// against its user's quota.
pub(crate) async fn handshake<'a>(
    frames: &mut FrameReader<impl AsyncRead + Unpin>,
    writer: &mut (impl AsyncWrite + Unpin),
    server: &'a StreamServer,
    advertised: &AdvertisedAddress,
    client: &Client,
    slot: &mut Option<ConnectionSlot>,
) -> Option<(Tuning, VirtualHost<'a>, Access)> {
    let offered_frame = server.offered_frame;
    let mut stage = HandshakeStage::Unauthenticated;
    let mut access: Option<Access> = None;
    let mut send = async |frame: Frame| {
        writer.write_all(&frame.finish()).await.ok()?;
        writer.flush().await.ok()
    };
    loop {
        let Some(frame) = frames.next(MAX_FRAME_BYTES).ok()? else {
            frames.fill().await.ok()?;
            continue;
        };
        let (key, correlation, call) = match (Request::decode(frame).ok()?, stage) {
            (Request::Command(key, correlation, call), _) => (key, correlation, call),
            (Request::Tune { max_frame, heartbeat }, HandshakeStage::Authenticated) => {
                stage = HandshakeStage::Tuned(Tuning {
                    heartbeat: (heartbeat > 0).then(|| Duration::from_secs(heartbeat.into())),
                    max_frame: if max_frame == 0 { usize::MAX } else { max_frame as usize },
                });
                continue;
            }
            (Request::Heartbeat, HandshakeStage::Authenticated | HandshakeStage::Tuned(_)) => {
                continue;
            }
            _ => return None,
        };
        let response = |code| Frame::response(key, correlation, code);
        match (call, stage) {
            (Command::PeerProperties(properties), HandshakeStage::Unauthenticated) => {
                client.note_properties(&properties);
                send(response(Code::Ok).properties(&PROPERTIES)).await?
            }
            (Command::SaslHandshake, HandshakeStage::Unauthenticated) => {
                send(response(Code::Ok).u32(1).string("PLAIN")).await?
            }
            (Command::SaslAuthenticate { mechanism, data }, HandshakeStage::Unauthenticated) => {
                let login = authenticate(&server.broker, client.address, mechanism, data).await;
                send(response(login.as_ref().err().copied().unwrap_or(Code::Ok))).await?;
                let user = access.insert(login.ok()?).name().map(String::from);
                client.listed.details(|details| details.user = user);
                send(Frame::new(key::TUNE).u32(offered_frame).u32(HEARTBEAT_SECONDS)).await?;
                stage = HandshakeStage::Authenticated;
            }
            (Command::Open { virtual_host }, HandshakeStage::Tuned(tuning)) => {
                let Some(name) =
                    server.broker.streams.virtual_hosts().iter().find(|name| *name == virtual_host)
                else {
                    let code = after_delay(Code::NoSuchVirtualHost).await;
                    return send(response(code).properties(&[])).await.and(None);
                };
                let access = access?;
                if let Err(refusal) = access.connect(slot) {
                    tracing::info!(client = %client.address, user = access.name(), %refusal, "refusing a stream connection");
                    let code = after_delay(Code::AccessRefused).await;
                    return send(response(code).properties(&[])).await.and(None);
                }
                client.listed.details(|details| details.virtual_host = Some(name.clone()));
                let port = advertised.port.to_string();
                let address = [("advertised_host", &*advertised.host), ("advertised_port", &*port)];
                send(response(Code::Ok).properties(&address)).await?;
                return Some((tuning, VirtualHost { broker: &server.broker, name }, access));
            }
            _ => return None,
        }
    }
}

pub(crate) async fn authenticate(
    broker: &Broker,
    client: SocketAddr,
    mechanism: &str,
    data: &[u8],
) -> Result<Access, Code> {
    if mechanism != "PLAIN" {
        return Err(Code::UnsupportedMechanism);
    }
    let [_, name, password] = data.splitn(4, |&byte| byte == 0).collect::<Vec<_>>()[..] else {
        return Err(Code::SaslError);
    };
    let as_guest =
        || broker.auth.open_access().filter(|_| name == b"guest" && password == b"guest");
    match broker.auth.log_in(name, password).or_else(as_guest) {
        Some(access) => Ok(access),
        None => {
            broker.auth.note_failed_login(STREAM_PROTOCOL, client, name);
            Err(after_delay(Code::AuthenticationFailed).await)
        }
    }
}

async fn after_delay(code: Code) -> Code {
    tokio::time::sleep(REFUSAL_DELAY).await;
    code
}
