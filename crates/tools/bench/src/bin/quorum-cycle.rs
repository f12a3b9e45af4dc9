//! What `fairtail bench queue` does over SQS, done to a quorum queue of RabbitMQ over AMQP 0-9-1.
//!
//! Each client publishes ten persistent messages and waits for their confirms, then takes ten
//! under a prefetch of ten and acknowledges them with one frame. The queue is deleted afterwards.

use std::collections::BTreeSet;
use std::io;
use std::time::Instant;

use bytes::Buf;
use clap::Parser;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

const BATCH: u64 = 10;

const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;
const FRAME_END: u8 = 0xCE;

/// A class and a method. A request's answer is the next method.
type Method = (u16, u16);
const START: Method = (10, 10);
const START_OK: Method = (10, 11);
const TUNE: Method = (10, 30);
const TUNE_OK: Method = (10, 31);
const OPEN: Method = (10, 40);
const CLOSE: Method = (10, 50);
const OPEN_CHANNEL: Method = (20, 10);
const CLOSE_CHANNEL: Method = (20, 40);
const DECLARE: Method = (50, 10);
const DELETE: Method = (50, 40);
const QOS: Method = (60, 10);
const CONSUME: Method = (60, 20);
const CANCEL: Method = (60, 30);
const PUBLISH: Method = (60, 40);
const DELIVER: Method = (60, 60);
const ACK: Method = (60, 80);
const NACK: Method = (60, 120);
const SELECT_CONFIRMS: Method = (85, 10);

const CONSUMER: &str = "c";

#[derive(Parser)]
struct Flags {
    queue: String,
    /// The clients are spread over these
    #[arg(required = true)]
    addresses: Vec<String>,
    #[arg(long)]
    clients: u64,
    #[arg(long)]
    messages: u64,
    #[arg(long)]
    size: usize,
}

struct Client {
    socket: BufReader<TcpStream>,
    payload: Vec<u8>,
    unconfirmed: BTreeSet<u64>,
    /// A channel numbers its deliveries from one, so this is also the last one's tag.
    delivered: u64,
}

fn short(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn frame(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind, 0, channel], &long(payload)[..], &[FRAME_END]].concat()
}

fn method((class, method): Method, arguments: &[&[u8]]) -> Vec<u8> {
    let payload = [&class.to_be_bytes(), &method.to_be_bytes(), &arguments.concat()[..]].concat();
    frame(METHOD, (class != OPEN.0).into(), &payload)
}

impl Client {
    async fn connect(address: &str, queue: &str) -> io::Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let socket = BufReader::with_capacity(32 * 1024, socket);
        let mut client =
            Self { socket, payload: Vec::new(), unconfirmed: BTreeSet::new(), delivered: 0 };
        client.socket.write_all(b"AMQP\0\0\x09\x01").await?;
        client.expect(START).await?;
        let login = [long(b""), short("PLAIN"), long(b"\0guest\0guest"), short("en_US")].concat();
        client.socket.write_all(&method(START_OK, &[&login])).await?;
        client.expect(TUNE).await?;
        // The server's limits, and no heartbeats.
        let tuning = method(TUNE_OK, &[&client.payload[4..10], &[0, 0]]);
        client.socket.write_all(&tuning).await?;
        client.call(OPEN, &[&short("/"), &[0, 0]]).await?;
        client.call(OPEN_CHANNEL, &[&[0]]).await?;
        let durable = 2;
        let quorum = [short("x-queue-type"), b"S".into(), long(b"quorum")].concat();
        client.call(DECLARE, &[&[0, 0], &short(queue), &[durable], &long(&quorum)]).await?;
        client.call(SELECT_CONFIRMS, &[&[0]]).await?;
        client.call(QOS, &[&[0; 4], &(BATCH as u16).to_be_bytes(), &[0]]).await?;
        client.call(CONSUME, &[&[0, 0], &short(queue), &short(CONSUMER), &[0], &long(b"")]).await?;
        Ok(client)
    }

    /// Takes one frame, and notes it if it is a confirm or a delivery.
    async fn next(&mut self) -> io::Result<Option<Method>> {
        let mut head = [0; 7];
        self.socket.read_exact(&mut head).await?;
        self.payload.resize((&head[3..]).get_u32() as usize + 1, 0);
        self.socket.read_exact(&mut self.payload).await?;
        if head[0] != METHOD {
            return Ok(None);
        }
        let mut rest = &self.payload[..];
        let found = (rest.get_u16(), rest.get_u16());
        match found {
            ACK => match (rest.get_u64(), rest.get_u8()) {
                (tag, 0) => _ = self.unconfirmed.remove(&tag),
                (tag, _) => self.unconfirmed.retain(|&other| other > tag),
            },
            DELIVER => self.delivered += 1,
            NACK | CLOSE | CLOSE_CHANNEL => {
                return Err(io::Error::other(format!("{found:?}: {}", rest.escape_ascii())));
            }
            _ => {}
        }
        Ok(Some(found))
    }

    async fn expect(&mut self, wanted: Method) -> io::Result<()> {
        while self.next().await? != Some(wanted) {}
        Ok(())
    }

    async fn call(&mut self, request: Method, arguments: &[&[u8]]) -> io::Result<()> {
        self.socket.write_all(&method(request, arguments)).await?;
        self.expect((request.0, request.1 + 1)).await
    }

    async fn cycle(mut self, batch: Vec<u8>, turns: u64) -> io::Result<Self> {
        for done in (1..=turns).map(|turn| turn * BATCH) {
            self.unconfirmed.extend(done - BATCH + 1..=done);
            self.socket.write_all(&batch).await?;
            while !self.unconfirmed.is_empty() || self.delivered < done {
                self.next().await?;
            }
            if done == turns * BATCH {
                // Cancel first, or this consumer would be given messages that the others wait for.
                self.call(CANCEL, &[&short(CONSUMER), &[0]]).await?;
            }
            self.socket.write_all(&method(ACK, &[&done.to_be_bytes(), &[1]])).await?;
        }
        Ok(self)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let Flags { queue, addresses, clients, messages, size } = Flags::parse();
    let persistent = [0x10, 0, 2];
    let header = [&[0, 60, 0, 0][..], &(size as u64).to_be_bytes(), &persistent].concat();
    let message = [
        method(PUBLISH, &[&[0, 0], &short(""), &short(&queue), &[0]]),
        frame(HEADER, 1, &header),
        frame(BODY, 1, &vec![b'x'; size]),
    ];
    let batch = message.concat().repeat(BATCH as usize);
    let turns = messages / BATCH / clients;
    let mut cycles = Vec::new();
    for address in addresses.iter().cycle().take(clients as usize) {
        cycles.push(Client::connect(address, &queue).await?.cycle(batch.clone(), turns));
    }
    let started = Instant::now();
    let ended = JoinSet::from_iter(cycles).join_all().await;
    let seconds = started.elapsed().as_secs_f64();
    let mut ended = ended.into_iter().collect::<io::Result<Vec<_>>>()?;
    let messages: u64 = ended.iter().map(|client| client.delivered).sum();
    ended[0].call(DELETE, &[&[0, 0], &short(&queue), &[0]]).await?;
    println!("{}", serde_json::json!({ "messages": messages, "seconds": seconds }));
    Ok(())
}
