//! A client of any server of this protocol: as much as copying and loading a stream take.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

pub use crate::code::{Code, key};
use crate::fields::{Fields, List};
use crate::frames::Frames;
pub use crate::response::Frame;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// RabbitMQ sends chunks that are larger than the agreed size.
const MAX_FRAME_BYTES: u32 = 1 << 30;
pub const OK: u16 = 1;

type Reader = Box<dyn AsyncRead + Send + Sync + Unpin>;
type Writer = Box<dyn AsyncWrite + Send + Sync + Unpin>;
/// Starts TLS on a connection to the address.
pub type Encrypt = Arc<
    dyn Fn(String, TcpStream) -> BoxFuture<'static, io::Result<(Reader, Writer)>> + Send + Sync,
>;

#[derive(Clone)]
pub struct Login {
    /// A host and a port.
    pub address: String,
    pub user: String,
    pub password: String,
    pub virtual_host: String,
    pub encrypt: Option<Encrypt>,
}

pub struct Client {
    pub incoming: Incoming,
    pub outgoing: Outgoing,
    pub max_frame: u32,
}

pub struct Incoming {
    frames: Frames<Reader>,
    pub address: String,
}

pub struct Outgoing {
    writer: Writer,
    address: String,
}

/// Where a subscription starts.
#[derive(Clone, Copy)]
pub enum Start {
    First,
    Last,
    Next,
    Offset(u64),
}

fn failure(kind: ErrorKind, address: &str, cause: impl Display) -> io::Error {
    io::Error::new(kind, format!("{address}: {cause}"))
}

impl Incoming {
    /// Shows the next frame's key and content to `look`. It can be cancelled.
    pub async fn next<T>(&mut self, look: impl FnOnce(u16, &[u8]) -> T) -> io::Result<T> {
        let cause = loop {
            match self.frames.next(MAX_FRAME_BYTES) {
                Ok(Some([high, low, _, _, content @ ..])) => {
                    return Ok(look(u16::from_be_bytes([*high, *low]), content));
                }
                Ok(None) => {
                    if self.frames.fill().await.is_err() {
                        break "the connection has ended";
                    }
                }
                _ => break "it does not speak the stream protocol; is this its port, 5552?",
            }
        };
        Err(failure(ErrorKind::NotConnected, &self.address, cause))
    }
}

impl Outgoing {
    pub async fn send(&mut self, frames: &[u8]) -> io::Result<()> {
        let sent = async {
            self.writer.write_all(frames).await?;
            self.writer.flush().await
        };
        sent.await.map_err(|error| failure(ErrorKind::NotConnected, &self.address, error))
    }
}

impl Client {
    pub(crate) fn failure(&self, cause: impl Display) -> io::Error {
        failure(ErrorKind::Other, &self.incoming.address, cause)
    }

    /// What a response's code says about a stream.
    pub fn refusal(&self, stream: &str, code: u16) -> io::Error {
        let (kind, cause) = match code {
            2 => (ErrorKind::NotFound, format!("there is no stream {stream:?}")),
            6 => (ErrorKind::NotConnected, format!("the stream {stream:?} is not available here")),
            16 => (
                ErrorKind::PermissionDenied,
                format!("access to the stream {stream:?} was refused"),
            ),
            17 => (
                ErrorKind::InvalidInput,
                format!("the name or the arguments of the stream {stream:?} were refused"),
            ),
            _ => (ErrorKind::Other, format!("the stream {stream:?} was refused with code {code}")),
        };
        failure(kind, &self.incoming.address, cause)
    }

    pub async fn connect(login: &Login) -> io::Result<Self> {
        let dial = async {
            let socket = TcpStream::connect(&login.address).await?;
            socket.set_nodelay(true)?;
            crate::keep_alive(&socket)?;
            if let Some(encrypt) = &login.encrypt {
                return encrypt(login.address.clone(), socket).await;
            }
            let (reader, writer) = socket.into_split();
            Ok((Box::new(reader) as Reader, Box::new(writer) as Writer))
        };
        let dialled =
            tokio::time::timeout(REQUEST_TIMEOUT, dial).await.map_err(io::Error::from).flatten();
        let (reader, writer) = dialled.map_err(|error| {
            io::Error::new(
                ErrorKind::NotConnected,
                format!("cannot connect to {}: {error}", login.address),
            )
        })?;
        let mut client = Self {
            incoming: Incoming { frames: Frames::new(reader), address: login.address.clone() },
            outgoing: Outgoing { writer, address: login.address.clone() },
            max_frame: 0,
        };
        client
            .call(key::PEER_PROPERTIES, |frame| frame.properties(&[("product", "fairtail")]))
            .await?;
        client.call(key::SASL_HANDSHAKE, |frame| frame).await?;
        let refused = |what: &str, name: &str| {
            failure(
                ErrorKind::PermissionDenied,
                &login.address,
                format!("{what} {name:?} was refused"),
            )
        };
        let secret = format!("\0{}\0{}", login.user, login.password);
        let authenticate =
            |frame: Frame| frame.string("PLAIN").u32(secret.len() as u32).bytes(secret.as_bytes());
        if client.call(key::SASL_AUTHENTICATE, authenticate).await?.0 != OK {
            return Err(refused("the login of", &login.user));
        }
        let offered = client.expect(key::TUNE).await?.try_get_u32().unwrap_or(0);
        client.max_frame = if offered == 0 { MAX_FRAME_BYTES } else { offered };
        client.send(Frame::new(key::TUNE).u32(offered).u32(0)).await?;
        if client.call(key::OPEN, |frame| frame.string(&login.virtual_host)).await?.0 != OK {
            return Err(refused("the virtual host", &login.virtual_host));
        }
        Ok(client)
    }

    pub async fn send(&mut self, frame: Frame) -> io::Result<()> {
        self.outgoing.send(&frame.finish()).await
    }

    pub(crate) fn is_receiving(&self) -> bool {
        self.incoming.frames.unread_bytes() > 0
    }

    /// The next frame's key and content. It can be cancelled.
    pub(crate) async fn next(&mut self) -> io::Result<(u16, Bytes)> {
        self.incoming.next(|key, content| (key, Bytes::copy_from_slice(content))).await
    }

    async fn expect(&mut self, wanted: u16) -> io::Result<Bytes> {
        let wait = async {
            loop {
                if let (key, content) = self.next().await?
                    && key == wanted
                {
                    return Ok(content);
                }
            }
        };
        tokio::time::timeout(REQUEST_TIMEOUT, wait).await.unwrap_or_else(|_| {
            Err(failure(ErrorKind::NotConnected, &self.incoming.address, "it does not answer"))
        })
    }

    /// Returns the response's code and the rest of it. Frames that come before it are dropped.
    pub async fn call(
        &mut self,
        key: u16,
        content: impl FnOnce(Frame) -> Frame,
    ) -> io::Result<(u16, Bytes)> {
        self.send(content(Frame::new(key).u32(1))).await?;
        let mut response = self.expect(key | key::RESPONSE).await?;
        let code = response
            .try_get_u32()
            .and_then(|_| response.try_get_u16())
            .map_err(|error| self.failure(error))?;
        Ok((code, response))
    }

    /// Returns the response's code. The subscription's id is 0.
    pub async fn subscribe(&mut self, stream: &str, start: Start, credit: u16) -> io::Result<u16> {
        let subscribe = |frame: Frame| {
            let frame = frame.u8(0).string(stream);
            let frame = match start {
                Start::First => frame.u16(1),
                Start::Last => frame.u16(2),
                Start::Next => frame.u16(3),
                Start::Offset(offset) => frame.u16(4).u64(offset),
            };
            frame.u16(credit).u32(0)
        };
        Ok(self.call(key::SUBSCRIBE, subscribe).await?.0)
    }

    /// An offset from StreamStats. None while the stream is empty.
    pub async fn statistic(&mut self, stream: &str, name: &str) -> io::Result<Option<u64>> {
        let (code, stats) = self.call(key::STREAM_STATS, |frame| frame.string(stream)).await?;
        let stats = Fields(&stats).read::<List<(&str, i64)>>().ok().filter(|_| code == OK);
        let stats = stats.ok_or_else(|| self.refusal(stream, code))?;
        Ok(stats.iter().find(|stat| stat.0 == name).and_then(|stat| stat.1.try_into().ok()))
    }

    /// The address of the stream's leader, if it has one.
    pub async fn leader(&mut self, stream: &str) -> io::Result<Option<String>> {
        self.send(Frame::new(key::METADATA).u32(1).u32(1).string(stream)).await?;
        let response = self.expect(key::METADATA | key::RESPONSE).await?;
        let mut fields = Fields(&response);
        type Broker<'a> = (u16, (&'a str, u32));
        let read = fields.read::<((u32, List<Broker>), (u32, (&str, (u16, u16))))>();
        let Ok(((_, brokers), (_, (_, (_, leader))))) = read else { return Ok(None) };
        let (host, port) =
            brokers.iter().find(|broker| broker.0 == leader).map(|broker| broker.1).unzip();
        Ok(host.zip(port).map(|(host, port)| {
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
        }))
    }
}
