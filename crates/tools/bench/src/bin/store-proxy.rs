//! Makes a local server look far away: slower to answer, narrower, or down.
//!
//! It prints its own address. Until standard input ends, it then takes a new delay a line, or
//! `down`, and answers with what has passed.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;

const DOWN: u64 = u64::MAX;
static DELAY_MILLIS: AtomicU64 = AtomicU64::new(0);
static SHARED_LINK_FREE_AT: LazyLock<Mutex<Instant>> = LazyLock::new(|| Instant::now().into());
static REQUESTS: AtomicU64 = AtomicU64::new(0);
static RESPONSE_BYTES: AtomicU64 = AtomicU64::new(0);

#[derive(Parser)]
struct Flags {
    upstream: String,
    /// Milliseconds added to each request
    #[arg(long)]
    delay: u64,
    /// Megabytes a second on each connection, each way
    #[arg(long)]
    rate: u64,
    /// Megabytes a second from the server, on all connections together
    #[arg(long)]
    total_rate: Option<u64>,
}

fn main() -> io::Result<()> {
    let Flags { upstream, delay, rate, total_rate } = Flags::parse();
    DELAY_MILLIS.store(delay, Relaxed);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let upstream = upstream.clone();
            thread::spawn(move || relay(&client, &TcpStream::connect(upstream)?, rate, total_rate));
        }
    });
    for line in io::stdin().lines() {
        let delay = match line?.as_str() {
            "down" => DOWN,
            millis => millis.parse().map_err(io::Error::other)?,
        };
        DELAY_MILLIS.store(delay, Relaxed);
        let requests = REQUESTS.load(Relaxed);
        let bytes = RESPONSE_BYTES.load(Relaxed);
        println!("{}", serde_json::json!({ "requests": requests, "response_bytes": bytes }));
    }
    Ok(())
}

/// Requests and responses take turns on a connection, so a request starts with the first bytes
/// after a response.
fn relay(
    client: &TcpStream,
    server: &TcpStream,
    rate: u64,
    total_rate: Option<u64>,
) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let is_answered = AtomicBool::new(true);
    thread::scope(|scope| {
        scope.spawn(|| {
            pump(server, client, rate, |bytes| {
                is_answered.store(true, Relaxed);
                if let Some(rate) = total_rate {
                    let until = book(
                        &mut SHARED_LINK_FREE_AT.lock().expect("no thread panics"),
                        bytes,
                        rate,
                    );
                    thread::sleep(until.saturating_duration_since(Instant::now()));
                }
                RESPONSE_BYTES.fetch_add(bytes, Relaxed);
            })
        });
        pump(client, server, rate, |_| {
            if is_answered.swap(false, Relaxed) {
                REQUESTS.fetch_add(1, Relaxed);
                thread::sleep(Duration::from_millis(DELAY_MILLIS.load(Relaxed) % DOWN));
            }
        });
    });
    Ok(())
}

/// Returns when a link will have carried these bytes.
fn book(free_at: &mut Instant, bytes: u64, rate: u64) -> Instant {
    // A pause earns no burst, but oversleeping a little is made up for.
    let earliest = Instant::now() - Duration::from_millis(1);
    *free_at = earliest.max(*free_at) + Duration::from_nanos(1000 * bytes / rate);
    *free_at
}

fn pump(mut from: &TcpStream, mut to: &TcpStream, rate: u64, mut before_passing: impl FnMut(u64)) {
    let (mut buffer, mut free_at) = (vec![0; 512 * 1024], Instant::now());
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && DELAY_MILLIS.load(Relaxed) != DOWN
    {
        before_passing(length as u64);
        thread::sleep(
            book(&mut free_at, length as u64, rate).saturating_duration_since(Instant::now()),
        );
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
