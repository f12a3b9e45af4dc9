//! The publishers and readers of a stream, and a client that stores offsets.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use fairtail_broker::Error;
use fairtail_broker::cluster::LogKind;
use fairtail_broker::stream::Subscriber;
use fairtail_broker::stream::{
    Batch, PayloadBuilder, ReadError, Reader, Settings, Start, Stream, Writer,
};
use fairtail_node::LogHandle;
use tokio::sync::oneshot;

use super::clients::{Clients, back_off, body, head_of};
use crate::coverage::{Mark, mark, mark_if};
use crate::history::{Entry, OffsetRead, StreamHistory, Subscription};
use crate::scenario::{one_in, one_of};
use crate::server::Connection;
use crate::time::{now, within};

pub(super) const STREAM: &str = "events";
/// The publishers' names. The one without a name never sends again, since nothing would drop its repeats.
const PUBLISHERS: [&str; 3] = ["", "first", "second"];
const CONSUMER: &str = "consumer";

pub(super) async fn open(connection: &Connection) -> Result<Stream, Error> {
    connection.broker.streams.get(STREAM).await
}

pub(super) fn record<T>(clients: &Clients, edit: impl FnOnce(&mut StreamHistory) -> T) -> T {
    edit(&mut clients.history.borrow_mut().stream)
}

pub(super) async fn start(clients: &Rc<Clients>) {
    let settings = Settings {
        segment_bytes: one_of(&[Some(4096), Some(4096), None]),
        replicas: Some(one_of(&[3, 3, 3, 5])),
        ..Settings::default()
    };
    clients.retry(async |at| at.broker.streams.create(STREAM, settings).await).await;
    let log = clients.retry(async |at| Ok(open(at).await?.id())).await;
    record(clients, |history| history.log = log);
    for publisher in 0..PUBLISHERS.len() as u8 {
        clients.spawn(async move |clients| publish(clients, publisher).await);
    }
    for _ in 0..2 {
        clients.spawn(subscribe);
    }
    clients.spawn(store_offsets);
}

fn encode(Entry { publisher, sequence }: Entry) -> Vec<u8> {
    body(sequence << 8 | u64::from(publisher))
}

fn decode(body: &[u8]) -> Option<Entry> {
    head_of(body).map(|head| Entry { publisher: head as u8, sequence: head >> 8 })
}

async fn publish(clients: &Clients, publisher: u8) {
    let is_named = !PUBLISHERS[usize::from(publisher)].is_empty();
    let mut session = None;
    let mut next = 1;
    while clients.think(0..6000).await {
        let end = next + fastrand::u64(1..8);
        // A publisher that restarts sends again what has been confirmed.
        if is_named && next > 3 && one_in(6) {
            mark(Mark::DuplicatePublish);
            next -= fastrand::u64(1..=3);
        }
        while next < end {
            let (connection, writer) = match session.take().filter(|_| !one_in(8)) {
                Some(session) => session,
                None => clients.retry(async |at| Ok((at.clone(), open(at).await?.writer()))).await,
            };
            let unconfirmed = pipeline(clients, &connection, &writer, publisher, next..end).await;
            next = unconfirmed.filter(|_| is_named).unwrap_or(end);
            if unconfirmed.is_some() {
                mark(Mark::PublishInDoubt);
                back_off().await;
            }
            if unconfirmed.is_none() || fastrand::bool() {
                session = Some((connection, writer));
            }
        }
    }
}

/// Publishes several batches without waiting for confirms. Returns the first unconfirmed sequence.
async fn pipeline(
    clients: &Clients,
    connection: &Connection,
    writer: &Writer,
    publisher: u8,
    sequences: Range<u64>,
) -> Option<u64> {
    let entry = |&sequence: &u64| Entry { publisher, sequence };
    let sequences: Vec<_> = sequences.collect();
    record(clients, |history| history.published.extend(sequences.iter().map(entry)));
    let mut confirms = Vec::new();
    for ids in sequences.chunks(fastrand::usize(1..4)) {
        let mut payload = PayloadBuilder::default();
        ids.iter().for_each(|id| payload.push_body(&encode(entry(id))));
        let batch = Batch::new(payload.finish(), PUBLISHERS[usize::from(publisher)], ids);
        let (on_done, done) = oneshot::channel();
        connection.until_closed(writer.publish(batch, |outcome| _ = on_done.send(outcome))).await;
        confirms.push((ids, done));
    }
    let mut unconfirmed = None;
    for (ids, done) in confirms {
        let confirm = async { done.await.unwrap_or(Err(Error::NotFound)) };
        let is_confirmed = connection.call(confirm).await.is_some();
        tracing::trace!(publisher, ?ids, is_confirmed, "published");
        if is_confirmed {
            record(clients, |history| history.confirmed.extend(ids.iter().map(entry)));
        } else {
            unconfirmed.get_or_insert(ids[0]);
        }
    }
    unconfirmed
}

/// Reads for a while at one node, from the start or from about where it last was.
async fn subscribe(clients: &Clients) {
    let mut position = 0;
    while clients.think(0..6000).await {
        let start = if one_in(3) { fastrand::u64(..=position) } else { position };
        let mut subscription = Subscription { start, entries: Vec::new() };
        let connection = clients.cluster.connect().await;
        let read = connection.until_closed(read(&connection, &mut subscription, u64::MAX));
        let read = clients.winding_down.run_until_cancelled(read);
        within(fastrand::u64(..6000), read).await;
        let router = &connection.node.router;
        let is_cut_off = |log: Arc<LogHandle>| log.has_read_replica() && !router.may_serve(&log);
        mark_if(log_at(&connection).is_some_and(is_cut_off), Mark::ReadReplicaCutOff);
        position = subscription.entries.last().map_or(position, |(offset, _)| offset + 1);
        record(clients, |history| history.subscriptions.push(subscription));
    }
}

fn log_at(connection: &Connection) -> Option<Arc<LogHandle>> {
    let router = &connection.node.router;
    router.log(router.catalogue().find(LogKind::Stream, STREAM)?)
}

/// Reads from the subscription's start up to `end`.
async fn read(connection: &Connection, subscription: &mut Subscription, end: u64) {
    let subscribe = async || -> Result<(Reader, Stream), Error> {
        let stream = open(connection).await?;
        Ok((stream.subscribe(Start::Offset(subscription.start), None).await?, stream))
    };
    let (mut reader, stream) = loop {
        match subscribe().await {
            Ok(subscribed) => break subscribed,
            Err(_) => back_off().await,
        }
    };
    // Only a reader that is registered as a subscription uses a read replica.
    let registration = stream.register(Subscriber::default());
    if !one_in(4) {
        reader.read_for(&registration);
    }
    let log = log_at(connection);
    let mut next = subscription.start;
    while next < end {
        match reader.fill(10).await {
            Ok(_) => {}
            Err(ReadError::Passing(_)) => back_off().await,
            Err(error) => panic!("no fault damages or deletes the stream, but: {error}"),
        }
        for record in reader.take(10) {
            mark_if(
                log.as_ref().is_some_and(|log| log.replica().is_none()),
                Mark::ReadWithoutReplica,
            );
            mark_if(
                log.as_ref().is_some_and(|log| log.has_read_replica()),
                Mark::ReadFromReadReplica,
            );
            let bodies = (0..).map_while(|n| record.payload.body(n));
            let entries = (record.first_offset..).zip(bodies.map(|body| decode(&body)));
            subscription.entries.extend(entries);
            next = record.next_offset();
        }
    }
}

async fn store_offsets(clients: &Clients) {
    let mut last_stored = 0;
    while clients.think(0..6000).await {
        if fastrand::bool() {
            last_stored += 1;
            let store = async |at: &Connection| {
                let writer = open(at).await?.writer();
                writer.store_offset(CONSUMER, last_stored).await;
                writer.settled().await;
                Ok(())
            };
            clients.call(store).await;
        }
        read_offset(clients, last_stored).await;
    }
    read_offset(clients, last_stored).await;
}

async fn read_offset(clients: &Clients, last_stored: u64) {
    let found = clients.retry(async |at| open(at).await?.stored_offset(CONSUMER).await).await;
    record(clients, |history| {
        history.offset_reads.push(OffsetRead { at: now(), last_stored, found })
    });
}

/// Reads the whole stream at every node.
pub(super) async fn read_back(clients: &Clients) {
    let end = clients.retry(async |at| open(at).await?.offsets().await).await.end;
    for server in clients.cluster.servers() {
        let connection = server.connect().expect("the cluster has converged");
        let mut subscription = Subscription::default();
        read(&connection, &mut subscription, end).await;
        record(clients, |history| history.read_back.push(subscription));
    }
}
