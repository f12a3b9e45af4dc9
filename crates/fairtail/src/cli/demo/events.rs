//! The demo's stream of bookings, and its two consumers: a live copy, and a job that reads in
//! bursts and stores its offset.

use std::sync::Arc;
use std::time::Duration;

use fairtail_broker::stream::{Batch, PayloadBuilder, Settings, Start, Writer};
use fairtail_broker::{Broker, Error};
use fairtail_stream::{Import, Login};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::RETENTION;

const EVENTS: &str = "ride-events";
const COPY: &str = "ride-events-audit";
const BILLING: &str = "billing";
const BILL_EVERY: Duration = Duration::from_secs(5);
const RECORDS_A_BILL: usize = 1000;
/// Retention drops whole segments.
const SEGMENT_BYTES: u64 = 256 << 10;
/// An AMQP 1.0 data section with a length of four bytes, which stream clients expect.
const DATA_SECTION: [u8; 4] = [0x00, 0x53, 0x75, 0xb0];

pub(super) struct Journal(Writer);

impl Journal {
    pub(super) async fn record(&self, event: &[u8]) {
        let mut payload = PayloadBuilder::default();
        payload.push_body(&[&DATA_SECTION, &(event.len() as u32).to_be_bytes(), event].concat());
        self.0.publish(Batch::new(payload.finish(), "", &[]), drop).await;
    }
}

/// The consumers end if a visitor deletes their stream.
pub(super) async fn start(
    broker: &Arc<Broker>,
    address: &str,
    tasks: &mut JoinSet<()>,
) -> Result<Journal, String> {
    let writer =
        create(broker).await.map_err(|error| format!("cannot make the demo's streams: {error}"))?;
    let login = Login {
        address: address.into(),
        user: "guest".into(),
        password: "guest".into(),
        virtual_host: "/".into(),
        encrypt: None,
    };
    let copy = Import {
        source: login.clone(),
        stream: EVENTS.into(),
        target: login,
        target_stream: COPY.into(),
        arguments: Vec::new(),
    };
    tasks.spawn(async move { _ = copy.run(std::future::pending(), drop).await });
    let billed = bill(writer.clone());
    tasks.spawn(async move { _ = billed.await });
    Ok(Journal(writer))
}

async fn create(broker: &Arc<Broker>) -> Result<Writer, Error> {
    let settings = Settings {
        max_age: Some(RETENTION.as_millis() as u64),
        segment_bytes: Some(SEGMENT_BYTES),
        ..Settings::default()
    };
    for name in [EVENTS, COPY] {
        broker.create_stream(name, settings).await?;
    }
    Ok(broker.stream(EVENTS).await?.writer())
}

async fn bill(writer: Writer) -> Option<()> {
    let mut reader = writer.stream().subscribe(Start::First, None).await.ok()?;
    loop {
        reader.fill(RECORDS_A_BILL).await.ok()?;
        if let Some(last) = reader.take(RECORDS_A_BILL).last() {
            writer.store_offset(BILLING, last.next_offset() - 1).await;
        }
        sleep(BILL_EVERY).await;
    }
}
