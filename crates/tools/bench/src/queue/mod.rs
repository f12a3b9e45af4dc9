//! Loads any SQS server, and checks what it receives.
//!
//! All clients run on one thread, so that the generator takes one core at most. They take *turns*
//! from one counter: a turn is one batch, on the next queue.

mod bodies;
mod client;
mod connection;
mod signature;

use std::cell::RefCell;
use std::io;
use std::num::{NonZeroU32, NonZeroU64};
use std::ops::Range;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use roaring::RoaringTreemap;
use serde::Serialize;

pub use bodies::BODY_SIZES;
pub use connection::Server;
pub use signature::Key;

use crate::Percentiles;
use crate::latencies::Latencies;
use crate::pace::Pace;
use bodies::Bodies;
use client::Client;
use connection::Connection;

pub struct Load {
    pub work: Work,
    /// All standard, or all FIFO.
    pub queues: Vec<String>,
    pub isolation: Option<String>,
    pub clients: NonZeroU32,
    pub tenants: Option<NonZeroU64>,
    /// One of [`BODY_SIZES`].
    pub size: usize,
    pub batch: u64,
    pub duration: Option<Duration>,
    pub messages: Option<NonZeroU64>,
    pub rate: Option<NonZeroU64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Cycle,
    Send,
    Drain,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Report {
    /// Those that were deleted, or sent if that is all. A duplicate is not among them.
    pub messages: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub duplicates: u64,
    pub send_ms: Option<Percentiles>,
    pub receive_ms: Option<Percentiles>,
    pub delete_ms: Option<Percentiles>,
    pub cycle_ms: Option<Percentiles>,
}

struct Run {
    load: Load,
    bodies: Bodies,
    /// Differs from run to run, so that an earlier run's message is not taken for a duplicate.
    first_number: u64,
    tally: RefCell<Tally>,
}

#[derive(Default)]
struct Tally {
    turns: u64,
    done: u64,
    bytes: u64,
    done_at: Option<Instant>,
    delivered: RoaringTreemap,
    duplicates: u64,
    /// The queues that a drain has not found empty yet.
    unemptied: Vec<usize>,
    sends: Latencies,
    receives: Latencies,
    deletes: Latencies,
    cycles: Latencies,
}

impl Tally {
    fn is_first_delivery(&mut self, number: u64) -> bool {
        let is_first = self.delivered.insert(number);
        self.duplicates += u64::from(!is_first);
        is_first
    }

    fn note_done(&mut self, messages: usize, bytes: usize) {
        self.bytes += bytes as u64;
        (self.done, self.done_at) = (self.done + messages as u64, Some(Instant::now()));
    }
}

struct Turn {
    number: usize,
    messages: Range<u64>,
    due: Instant,
}

impl Load {
    /// This blocks.
    pub fn run(self, servers: &[Server]) -> io::Result<Report> {
        let first_number = getrandom::u64().map_err(|e| io::Error::other(e.to_string()))? >> 2;
        let tally = Tally { unemptied: (0..self.queues.len()).collect(), ..Tally::default() };
        let run = Run { load: self, bodies: Bodies::new(), first_number, tally: tally.into() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let began = runtime.block_on(run.start(servers))?;
        let tally = run.tally.into_inner();
        if let Some(wanted) = run.load.messages.filter(|wanted| tally.done < wanted.get()) {
            return Err(io::Error::other(format!("only {} of {wanted} messages came", tally.done)));
        }
        Ok(Report {
            messages: tally.done,
            bytes: tally.bytes,
            seconds: (tally.done_at.unwrap_or_else(Instant::now) - began).as_secs_f64(),
            duplicates: tally.duplicates,
            send_ms: tally.sends.percentiles(),
            receive_ms: tally.receives.percentiles(),
            delete_ms: tally.deletes.percentiles(),
            cycle_ms: tally.cycles.percentiles(),
        })
    }
}

impl Run {
    /// Returns when the timed part began.
    async fn start(&self, servers: &[Server]) -> io::Result<Instant> {
        let (mut clients, mut urls) = (Vec::new(), Vec::new());
        for server in servers.iter().cycle().take(self.load.clients.get() as usize) {
            clients.push(Client { run: self, connection: Connection::open(server).await? });
        }
        for names in self.load.queues.chunks(clients.len()) {
            let creations = clients.iter_mut().zip(names).map(|(client, name)| client.create(name));
            urls.extend(try_join_all(creations).await?);
        }
        let (began, pace) =
            (Instant::now(), self.load.rate.map(|rate| Pace::new(rate.get() as f64)));
        // This polls only the clients that have been woken, and ends at the first error.
        let working = clients.iter_mut().map(|client| self.work(client, &urls, began, pace));
        working.collect::<FuturesUnordered<_>>().try_collect::<()>().await?;
        Ok(began)
    }

    async fn work(
        &self,
        client: &mut Client<'_>,
        urls: &[String],
        began: Instant,
        pace: Option<Pace>,
    ) -> io::Result<()> {
        while let Some(turn) = self.next_turn(began, pace).await {
            let count = (turn.messages.end - turn.messages.start) as usize;
            if self.load.work == Work::Drain {
                self.drain(client, urls, &turn, count).await?;
                continue;
            }
            let url = &urls[turn.number % urls.len()];
            client.send(url, turn.messages).await?;
            self.tally.borrow_mut().sends.record(turn.due.elapsed());
            if self.load.work == Work::Send {
                self.tally.borrow_mut().note_done(count, count * self.load.size);
                continue;
            }
            client.consume(url, count, Instant::now()).await?;
            self.tally.borrow_mut().cycles.record(turn.due.elapsed());
        }
        Ok(())
    }

    /// What one queue lacks is taken from the next.
    async fn drain(
        &self,
        client: &mut Client<'_>,
        urls: &[String],
        turn: &Turn,
        mut wanted: usize,
    ) -> io::Result<()> {
        let next_queue = || {
            let unemptied = &self.tally.borrow().unemptied;
            turn.number.checked_rem(unemptied.len()).map(|place| unemptied[place])
        };
        let mut due = turn.due;
        while let Some(queue) = next_queue() {
            wanted -= client.consume(&urls[queue], wanted, due).await?;
            if wanted == 0 {
                break;
            }
            self.tally.borrow_mut().unemptied.retain(|&other| other != queue);
            due = Instant::now();
        }
        Ok(())
    }

    /// At a fixed rate, a turn that found no client free is timed from when it was due.
    async fn next_turn(&self, began: Instant, pace: Option<Pace>) -> Option<Turn> {
        let Load { batch, rate, messages, duration, .. } = self.load;
        let number = self.tally.borrow().turns;
        let first = number * batch;
        let end = (first + batch).min(messages.map_or(u64::MAX, u64::from));
        let seconds =
            rate.map_or(began.elapsed().as_secs_f64(), |rate| first as f64 / rate.get() as f64);
        let is_over = duration.is_some_and(|duration| seconds >= duration.as_secs_f64());
        if is_over || first >= end || self.tally.borrow().unemptied.is_empty() {
            return None;
        }
        self.tally.borrow_mut().turns += 1;
        let due = match pace {
            Some(pace) => pace.turn(first).await,
            None => Instant::now(),
        };
        let messages = self.first_number + first..self.first_number + end;
        Some(Turn { number: number as usize, messages, due })
    }
}
