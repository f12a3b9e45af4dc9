//! A client that creates and deletes queues and streams while faults strike.

use std::cell::Cell;
use std::rc::Rc;

use fairtail_broker::Error;
use fairtail_broker::queue::{Message, SendBatch, SendEntry, SettingsChange};
use fairtail_broker::stream::{Batch, PayloadBuilder, Settings};
use tokio::sync::oneshot;

use super::clients::Clients;
use crate::coverage::{Mark, mark};
use crate::history::TemporaryLog;
use crate::scenario::one_in;
use crate::server::Connection;

pub(super) fn start(clients: &Rc<Clients>) {
    clients.spawn(async |clients| {
        while clients.think(0..12_000).await {
            if fastrand::bool() {
                continue;
            }
            let log = create_and_delete(clients).await;
            clients.history.borrow_mut().temporary_logs.push(log);
        }
    });
}

async fn create_and_delete(clients: &Clients) -> TemporaryLog {
    let name = format!("temporary-{}", clients.next_number());
    let is_queue = fastrand::bool();
    let attempts = Cell::new(0);
    let create = async |at: &Connection| {
        attempts.update(|attempts| attempts + 1);
        match is_queue {
            true => {
                at.broker.queues.create(&name, false, &SettingsChange::default()).await.map(drop)
            }
            false => at.broker.streams.create(&name, Settings::default()).await.map(drop),
        }
    };
    clients.retry(create).await;
    let written = clients.call(async |at| write(at, &name, is_queue).await).await;

    let is_deleted = !one_in(3) && clients.think(0..2000).await;
    if is_deleted {
        mark(Mark::LogDeleted);
        let delete = async |at: &Connection| {
            found(match is_queue {
                true => at.broker.queues.delete(&name).await,
                false => at.broker.streams.delete(&name).await,
            })
        };
        clients.retry(delete).await;
    }
    TemporaryLog {
        name,
        is_queue,
        is_creation_in_doubt: attempts.get() > 1,
        is_write_acknowledged: written.is_some(),
        is_deleted,
        read_back: None,
    }
}

fn found<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(Error::NotFound) => Ok(None),
        outcome => outcome.map(Some),
    }
}

async fn write(at: &Connection, name: &str, is_queue: bool) -> Result<(), Error> {
    if is_queue {
        let message = Message { id: vec![1; 16].into(), body: "body".into(), ..Message::default() };
        let outgoing = SendBatch::new(vec![SendEntry { message, ..SendEntry::default() }]);
        return at.broker.queues.get(name).await?.send(outgoing).await.map(drop);
    }
    let mut payload = PayloadBuilder::default();
    payload.push_body(b"body");
    let (on_done, done) = oneshot::channel();
    let writer = at.broker.streams.get(name).await?.writer();
    writer
        .publish(Batch::new(payload.finish(), "", &[]), |outcome| _ = on_done.send(outcome))
        .await;
    done.await.expect("a writer answers every batch")
}

async fn count_messages(at: &Connection, log: &TemporaryLog) -> Result<u64, Error> {
    Ok(match log.is_queue {
        true => at.broker.queues.get(&log.name).await?.describe().await?.counts.visible,
        false => at.broker.streams.get(&log.name).await?.offsets().await?.end,
    })
}

pub(super) async fn read_back(clients: &Clients) {
    let mut logs = std::mem::take(&mut clients.history.borrow_mut().temporary_logs);
    for log in &mut logs {
        log.read_back = clients.retry(async |at| found(count_messages(at, log).await)).await;
    }
    clients.history.borrow_mut().temporary_logs = logs;
}
