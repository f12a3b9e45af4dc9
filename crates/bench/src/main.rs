//! Loads any server of the RabbitMQ Stream protocol, and prints what it measured as JSON.

mod client;
mod proxy;

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};
use clap::{Parser, Subcommand};
use serde_json::{Value, json};

use client::{CONFIRM, CREDIT, Client, DELIVER, PUBLISH, frame};

#[derive(Parser)]
struct Flags {
    address: String,
    #[arg(long, default_value = "bench")]
    stream: String,
    #[command(subcommand)]
    work: Work,
}

#[derive(Subcommand)]
enum Work {
    /// Publish with confirms. Each body starts with its number
    Publish {
        #[arg(long)]
        messages: u64,
        #[arg(long, value_parser = clap::value_parser!(u32).range(8..))]
        size: u32,
        /// Messages in a frame
        #[arg(long, default_value_t = 100)]
        batch: u64,
        /// Frames that may be unconfirmed
        #[arg(long, default_value_t = 100)]
        window: usize,
    },
    /// Read, checking each checksum and each message's number
    Replay {
        #[arg(long, default_value_t = 0)]
        first: u64,
        #[arg(long)]
        messages: u64,
        /// Megabytes a second, at most
        #[arg(long, default_value_t = u64::MAX, hide_default_value = true)]
        rate: u64,
    },
    /// Publish one message at a time, and time its confirm and its delivery to a tail reader
    Latency {
        #[arg(long)]
        messages: u32,
        #[arg(long, default_value_t = 1000)]
        size: u32,
        /// Messages a second. A late start counts as waiting
        #[arg(long)]
        rate: u32,
    },
    Delete,
    /// Stand before the HTTP server at this address, until standard input ends. Prints its own
    /// address, then takes a new delay a line, or `down`, and answers with what has passed
    Proxy {
        /// Milliseconds added to each request
        #[arg(long)]
        delay: u64,
        /// Megabytes a second on each connection, each way
        #[arg(long)]
        rate: u64,
    },
}

fn main() -> io::Result<()> {
    let Flags { address, stream, work } = Flags::parse();
    let connect = || Client::connect(&address);
    let report = match work {
        Work::Publish { messages, size, batch, window } => {
            publish(connect()?, &stream, messages, size, batch, window)?
        }
        Work::Replay { first, messages, rate } => {
            replay(connect()?, &stream, first, messages, rate)?
        }
        Work::Latency { messages, size, rate } => {
            latency(connect()?, connect()?, &stream, messages, size, rate)?
        }
        Work::Delete => connect()?.delete(&stream).map(|()| json!({}))?,
        Work::Proxy { delay, rate } => return proxy::run(address, delay, rate),
    };
    println!("{report}");
    Ok(())
}

/// A Publish frame whose ids and numbers are still to be filled in.
fn blank_publish(messages: u64, size: u32) -> Vec<u8> {
    let mut content = vec![0];
    content.put_u32(messages as u32);
    for _ in 0..messages {
        content.put_u64(0);
        content.put_u32(size);
        content.put_bytes(b'x', size as usize);
    }
    frame(PUBLISH, &content)
}

fn number(publish: &mut [u8], first: u64, size: u32) {
    for (message, n) in publish[13..].chunks_mut(12 + size as usize).zip(first..) {
        message[..8].copy_from_slice(&n.to_be_bytes());
        message[12..20].copy_from_slice(&n.to_be_bytes());
    }
}

fn publish(
    mut client: Client,
    stream: &str,
    messages: u64,
    size: u32,
    batch: u64,
    window: usize,
) -> io::Result<Value> {
    client.create(stream)?;
    client.declare_publisher(stream)?;
    let (mut writer, frames) = (client.writer()?, messages.div_ceil(batch));
    let (take_place, places) = mpsc::sync_channel(window);
    let started = Instant::now();
    let publisher = std::thread::spawn(move || {
        let mut publish = blank_publish(batch, size);
        (0..frames).try_for_each(|n| {
            take_place.send(()).map_err(io::Error::other)?;
            number(&mut publish, n * batch, size);
            writer.write_all(&publish)
        })
    });
    let mut confirmed = 0;
    while confirmed < frames * batch {
        let before = confirmed / batch;
        confirmed += u64::from((&client.expect(CONFIRM)?[1..]).get_u32());
        places.iter().take((confirmed / batch - before) as usize).for_each(drop);
    }
    publisher.join().expect("the publisher does not panic")?;
    Ok(json!({ "messages": confirmed, "seconds": started.elapsed().as_secs_f64() }))
}

fn replay(
    mut client: Client,
    stream: &str,
    first: u64,
    messages: u64,
    rate: u64,
) -> io::Result<Value> {
    const CREDIT_STEP: u16 = 32;
    let started = Instant::now();
    client.subscribe(stream, Some(first), 2 * CREDIT_STEP)?;
    let (mut next, mut bytes, mut chunks, mut first_chunk) = (first, 0, 0u64, None);
    while next < first + messages {
        let (header, mut data) = client.expect(DELIVER)?[1..].split_at(48);
        if first_chunk.is_none() {
            // Delivery starts at the start of a chunk.
            (first_chunk, next) = (Some(started.elapsed()), next.min((&header[24..]).get_u64()));
        }
        if (&header[24..]).get_u64() != next || (&header[32..]).get_u32() != crc32fast::hash(data) {
            return Err(io::Error::other(format!("the chunk at offset {next} is wrong")));
        }
        while !data.is_empty() {
            let size = data.get_u32() as usize;
            if (&data[..8]).get_u64() != next {
                return Err(io::Error::other(format!("the message at offset {next} is another")));
            }
            data.advance(size);
            (next, bytes) = (next + 1, bytes + size);
        }
        std::thread::sleep(
            Duration::from_micros(bytes as u64 / rate).saturating_sub(started.elapsed()),
        );
        chunks += 1;
        if chunks % u64::from(CREDIT_STEP) == 0 {
            client.send(&frame(CREDIT, &[&[0][..], &CREDIT_STEP.to_be_bytes()].concat()))?;
        }
    }
    Ok(json!({
        "messages": next - first,
        "bytes": bytes,
        "seconds": started.elapsed().as_secs_f64(),
        "first_chunk_ms": first_chunk.map(millis),
    }))
}

fn latency(
    mut publisher: Client,
    mut reader: Client,
    stream: &str,
    messages: u32,
    size: u32,
    rate: u32,
) -> io::Result<Value> {
    publisher.create(stream)?;
    publisher.declare_publisher(stream)?;
    reader.subscribe(stream, None, 8)?;
    let (mut publish, credit) = (blank_publish(1, size), frame(CREDIT, &[0, 0, 1]));
    let (mut confirms, mut deliveries, started) = (Vec::new(), Vec::new(), Instant::now());
    for n in 0..messages {
        // A send that an earlier one held up is timed from when it was due.
        let due = started + Duration::from_secs(n.into()) / rate;
        let sent = match due.checked_duration_since(Instant::now()) {
            Some(early) => {
                std::thread::sleep(early);
                Instant::now()
            }
            None => due,
        };
        number(&mut publish, n.into(), size);
        publisher.send(&publish)?;
        publisher.expect(CONFIRM)?;
        confirms.push(sent.elapsed());
        reader.expect(DELIVER)?;
        deliveries.push(sent.elapsed());
        reader.send(&credit)?;
    }
    Ok(json!({ "confirm_ms": percentiles(confirms), "delivery_ms": percentiles(deliveries) }))
}

fn percentiles(mut times: Vec<Duration>) -> Value {
    times.sort_unstable();
    let at = |percent: usize| times.get(times.len() * percent / 100).copied().map(millis);
    json!({ "p50": at(50), "p99": at(99) })
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}
