//! What `fairtail bench queue` does over SQS, done to a stream of Valkey with a consumer group.
//!
//! Each client adds ten messages in one pipeline, reads ten, and acknowledges and deletes them in
//! another pipeline. The stream is deleted afterwards.

use std::io;
use std::time::Instant;

use clap::Parser;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

const BATCH: usize = 10;
const STREAM: &[u8] = b"bench";
const GROUP: &[u8] = b"workers";

#[derive(Parser)]
struct Flags {
    address: String,
    #[arg(long)]
    clients: usize,
    #[arg(long)]
    messages: usize,
    #[arg(long)]
    size: usize,
}

struct Client(BufReader<TcpStream>);

fn command(words: &[&[u8]]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words {
        bytes.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    bytes
}

impl Client {
    async fn connect(address: &str) -> io::Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::with_capacity(32 * 1024, socket)))
    }

    /// Sends so many commands, and returns the strings of all their replies, in order.
    async fn call(&mut self, commands: &[u8], count: usize) -> io::Result<Vec<Vec<u8>>> {
        self.0.write_all(commands).await?;
        let (mut values_left, mut strings) = (count, Vec::new());
        while values_left > 0 {
            values_left -= 1;
            let mut line = String::new();
            self.0.read_line(&mut line).await?;
            let length = line.get(1..).and_then(|number| number.trim_end().parse::<usize>().ok());
            match (line.chars().next(), length) {
                (Some('*'), Some(length)) => values_left += length,
                (Some('$'), Some(length)) => {
                    let mut string = vec![0; length + 2];
                    self.0.read_exact(&mut string).await?;
                    string.truncate(length);
                    strings.push(string);
                }
                (Some('+' | ':'), _) => {}
                _ => return Err(io::Error::other(format!("the server answered {line:?}"))),
            }
        }
        Ok(strings)
    }

    /// Returns how many messages it has received.
    async fn cycle(mut self, name: String, body: Vec<u8>, turns: usize) -> io::Result<usize> {
        let add = command(&[b"XADD", STREAM, b"*", b"body", &body]).repeat(BATCH);
        let count = BATCH.to_string();
        let from: [&[u8]; 4] = [b"XREADGROUP", b"GROUP", GROUP, name.as_bytes()];
        let read =
            command(&[&from[..], &[b"COUNT", count.as_bytes(), b"STREAMS", STREAM, b">"]].concat());
        let mut received = 0;
        for _ in 0..turns {
            self.call(&add, BATCH).await?;
            // The stream's name, and then each message's id, field and body.
            let strings = self.call(&read, 1).await?;
            let (messages, _) = strings[1..].as_chunks::<3>();
            if messages.iter().any(|[_, _, read]| *read != body) {
                return Err(io::Error::other("a body has changed"));
            }
            let ids: Vec<&[u8]> = messages.iter().map(|[id, ..]| &id[..]).collect();
            let acknowledge = command(&[&[b"XACK", STREAM, GROUP], &ids[..]].concat());
            let delete = command(&[&[b"XDEL", STREAM], &ids[..]].concat());
            self.call(&[acknowledge, delete].concat(), 2).await?;
            received += ids.len();
        }
        Ok(received)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let Flags { address, clients, messages, size } = Flags::parse();
    let mut admin = Client::connect(&address).await?;
    admin.call(&command(&[b"XGROUP", b"CREATE", STREAM, GROUP, b"0", b"MKSTREAM"]), 1).await?;
    let mut cycles = Vec::new();
    for n in 0..clients {
        let client = Client::connect(&address).await?;
        cycles.push(client.cycle(
            format!("worker-{n}"),
            vec![b'x'; size],
            messages / BATCH / clients,
        ));
    }
    let started = Instant::now();
    let received = JoinSet::from_iter(cycles).join_all().await;
    let seconds = started.elapsed().as_secs_f64();
    let messages = received.into_iter().sum::<io::Result<usize>>()?;
    admin.call(&command(&[b"DEL", STREAM]), 1).await?;
    println!("{}", serde_json::json!({ "messages": messages, "seconds": seconds }));
    Ok(())
}
