//! The demo's stream of bookings, and its two consumers: a live copy, and a job that reads in
//! bursts and stores its offset.

use std::sync::Arc;
use std::time::Duration;

use fairtail_broker::stream::{Settings, Start, Stream};
use fairtail_broker::{Broker, Error};
use fairtail_stream_client::ImportOptions;
use fairtail_stream_client::{Import, Login};
use tokio::task::JoinSet;
use tokio::time::sleep;

/// Bounds the backlog and the disk, whatever limits are set from the console.
pub(super) const RETENTION: Duration = Duration::from_secs(600);

const EVENTS: &str = "ride-events";
const COPY: &str = "ride-events-audit";
const BILLING: &str = "billing";
const BILLING_INTERVAL: Duration = Duration::from_secs(5);
const RECORDS_PER_BILL: usize = 1000;
/// Retention drops whole segments.
const SEGMENT_BYTES: u64 = 256 << 10;

/// The consumers end if a visitor deletes their stream.
pub(crate) async fn start(
    broker: &Arc<Broker>,
    address: &str,
    tasks: &mut JoinSet<()>,
) -> Result<Stream, String> {
    let stream =
        create(broker).await.map_err(|error| format!("cannot make the demo's streams: {error}"))?;
    let login = Login {
        address: address.into(),
        user: "guest".into(),
        password: "guest".into(),
        virtual_host: "/".into(),
        tls: None,
    };
    let copy = Import {
        source: login.clone(),
        stream: EVENTS.into(),
        target: login,
        target_stream: COPY.into(),
        options: ImportOptions::default(),
    };
    tasks.spawn(async move { _ = copy.run(std::future::pending(), drop).await });
    let billed = bill(stream.clone());
    tasks.spawn(async move { _ = billed.await });
    Ok(stream)
}

async fn create(broker: &Arc<Broker>) -> Result<Stream, Error> {
    let settings = Settings {
        max_age: Some(RETENTION.as_millis() as u64),
        segment_bytes: Some(SEGMENT_BYTES),
        ..Settings::default()
    };
    for name in [EVENTS, COPY] {
        broker.streams.create(name, settings).await?;
    }
    broker.streams.get(EVENTS).await
}

async fn bill(stream: Stream) -> Option<()> {
    let writer = stream.writer();
    let mut reader = stream.subscribe(Start::First, None).await.ok()?;
    loop {
        reader.fill(RECORDS_PER_BILL).await.ok()?;
        if let Some(last) = reader.take(RECORDS_PER_BILL).last() {
            writer.store_offset(BILLING, last.next_offset() - 1).await;
        }
        sleep(BILLING_INTERVAL).await;
    }
}
