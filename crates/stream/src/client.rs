//! A client of any server of this protocol: as much as copying a stream takes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::code::key;
use crate::fields::{Fields, List};
use crate::frames::Frames;
use crate::response::Frame;

const PATIENCE: Duration = Duration::from_secs(30);
/// RabbitMQ sends chunks that are larger than the agreed size.
const LARGEST_FRAME: u32 = 1 << 30;
pub(crate) const OK: u16 = 1;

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

pub(crate) struct Client {
    frames: Frames<Reader>,
    writer: Writer,
    pub address: String,
    pub max_frame: u32,
}

impl Client {
    pub(crate) fn failure(&self, cause: impl std::fmt::Display) -> io::Error {
        io::Error::other(format!("{}: {cause}", self.address))
    }

    pub(crate) async fn connect(login: &Login) -> io::Result<Self> {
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
        let dialled = tokio::time::timeout(PATIENCE, dial).await.map_err(io::Error::from).flatten();
        let (reader, writer) = dialled.map_err(|error| {
            io::Error::other(format!("cannot connect to {}: {error}", login.address))
        })?;
        let mut client = Self {
            frames: Frames::new(reader),
            writer,
            address: login.address.clone(),
            max_frame: 0,
        };
        client
            .call(key::PEER_PROPERTIES, |frame| frame.properties(&[("product", "fairtail")]))
            .await?;
        client.call(key::SASL_HANDSHAKE, |frame| frame).await?;
        let secret = format!("\0{}\0{}", login.user, login.password);
        let authenticate =
            |frame: Frame| frame.string("PLAIN").u32(secret.len() as u32).bytes(secret.as_bytes());
        if client.call(key::SASL_AUTHENTICATE, authenticate).await?.0 != OK {
            return Err(client.failure(format!("the login of {:?} was refused", login.user)));
        }
        let offered = client.expect(key::TUNE).await?.try_get_u32().unwrap_or(0);
        client.max_frame = if offered == 0 { LARGEST_FRAME } else { offered };
        client.send(Frame::new(key::TUNE).u32(offered).u32(0)).await?;
        if client.call(key::OPEN, |frame| frame.string(&login.virtual_host)).await?.0 != OK {
            return Err(
                client.failure(format!("the virtual host {:?} was refused", login.virtual_host))
            );
        }
        Ok(client)
    }

    pub(crate) async fn send(&mut self, frame: Frame) -> io::Result<()> {
        self.writer.write_all(&frame.finish()).await.map_err(|error| self.failure(error))?;
        self.writer.flush().await.map_err(|error| self.failure(error))
    }

    pub(crate) fn is_receiving(&self) -> bool {
        self.frames.unread_bytes() > 0
    }

    /// The next frame's key and content. It can be cancelled.
    pub(crate) async fn next(&mut self) -> io::Result<(u16, Bytes)> {
        loop {
            match self.frames.next(LARGEST_FRAME) {
                Ok(Some([high, low, _, _, content @ ..])) => {
                    return Ok((
                        u16::from_be_bytes([*high, *low]),
                        Bytes::copy_from_slice(content),
                    ));
                }
                Ok(None) => self
                    .frames
                    .fill()
                    .await
                    .map_err(|_| self.failure("the connection has ended"))?,
                _ => {
                    return Err(self.failure(
                        "it does not speak the stream protocol; is this its port, 5552?",
                    ));
                }
            }
        }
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
        tokio::time::timeout(PATIENCE, wait)
            .await
            .unwrap_or_else(|_| Err(self.failure("it does not answer")))
    }

    /// Returns the response's code and the rest of it. Frames that come before it are dropped.
    pub(crate) async fn call(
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

    /// The address of the stream's leader, if it has one.
    pub(crate) async fn leader(&mut self, stream: &str) -> io::Result<Option<String>> {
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
