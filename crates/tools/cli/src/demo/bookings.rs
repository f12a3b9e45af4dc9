//! The demo's senders: many quiet cities, and one firm that floods.

use std::sync::Arc;
use std::time::Duration;

use fairtail_broker::queue::{Message, SendBatch, SendEntry};
use fairtail_broker::stream::{Batch, PayloadBuilder, Stream};
use fairtail_broker::{Broker, Error};
use fairtail_stream_codec::amqp;
use fastrand::Rng;
use md5::{Digest, Md5};
use serde_json::json;
use tokio::time::{Interval, MissedTickBehavior, interval, sleep};
use uuid::Uuid;

pub(crate) const NOISY: &str = "stadium-shuttles";
#[rustfmt::skip]
pub(crate) const CITIES: [&str; 36] = [
    "accra", "amsterdam", "athens", "auckland", "bangkok", "berlin", "bogota", "cairo", "chicago",
    "delhi", "dublin", "hanoi", "helsinki", "istanbul", "jakarta", "lagos", "lima", "lisbon",
    "london", "madrid", "manila", "melbourne", "montreal", "mumbai", "nairobi", "osaka", "oslo",
    "prague", "rome", "santiago", "seattle", "seoul", "taipei", "toronto", "vienna", "warsaw",
];
const PLACES: [&str; 6] = ["airport", "station", "harbour", "old town", "university", "market"];

/// 25 a second, from all cities together.
const BOOKING_INTERVAL: Duration = Duration::from_millis(40);
const FLOOD_INTERVAL: Duration = Duration::from_millis(100);
const BATCH: u64 = 10;
/// The flood pauses at this backlog, which is about 15 s of work for a pool.
const MAX_FLOOD_BACKLOG: u64 = 450;

/// Sends each booking to the stream and to every queue.
pub(crate) async fn trickle(broker: Arc<Broker>, queues: [&str; 2], events: Stream) {
    let writer = events.writer();
    let mut random = Rng::with_seed(1);
    let mut ticks = ticks(BOOKING_INTERVAL);
    loop {
        ticks.tick().await;
        let city = CITIES[random.usize(..CITIES.len())];
        let booking = booking(city, &mut random);
        let mut payload = PayloadBuilder::default();
        payload.push_body(&amqp::wrap(&booking.message.body));
        // A visitor may have limited the tenant, or deleted a queue or the stream.
        writer.publish(Batch::new(payload.finish(), "", &[]), drop).await;
        for queue in queues {
            let _ = send(&broker, queue, vec![booking.clone()]).await;
        }
    }
}

pub(crate) async fn flood(broker: Arc<Broker>, queue: &str, after: Duration) {
    sleep(after).await;
    let mut random = Rng::with_seed(2);
    let mut ticks = ticks(FLOOD_INTERVAL);
    loop {
        ticks.tick().await;
        let own =
            async { broker.queues.get(queue).await?.narrowed(None, Some(NOISY)).describe().await };
        let Ok(own) = own.await else { continue };
        if own.counts.visible + own.counts.delayed + BATCH <= MAX_FLOOD_BACKLOG {
            let batch = (0..BATCH).map(|_| booking(NOISY, &mut random)).collect();
            let _ = send(&broker, queue, batch).await;
        }
    }
}

/// Skips missed ticks, so that a laptop that wakes up sends no burst.
fn ticks(period: Duration) -> Interval {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    ticks
}

fn booking(tenant: &str, random: &mut Rng) -> SendEntry {
    let from = random.usize(..PLACES.len());
    let to = (from + random.usize(1..PLACES.len())) % PLACES.len();
    let body = json!({
        "ride": format!("{tenant}-{:06}", random.u32(..1_000_000)),
        "from": if tenant == NOISY { "stadium" } else { PLACES[from] },
        "to": PLACES[to],
        "seats": random.u8(1..=4),
    });
    let body = body.to_string();
    let message = Message {
        id: Uuid::new_v4().as_bytes().to_vec().into(),
        body_digest: Md5::digest(&body).to_vec().into(),
        body: body.into(),
        group: tenant.into(),
        ..Message::default()
    };
    SendEntry { message, ..SendEntry::default() }
}

async fn send(broker: &Arc<Broker>, queue: &str, bookings: Vec<SendEntry>) -> Result<(), Error> {
    broker.queues.get(queue).await?.send(SendBatch::new(bookings)).await.map(drop)
}
