//! The demo's senders: many quiet cities, and one firm that floods.

use std::sync::Arc;
use std::time::Duration;

use fairtail_broker::queue::{Message, Outgoing, Sending};
use fairtail_broker::stream::Stream;
use fairtail_broker::{Broker, Error};
use fairtail_stream_protocol::messages;
use fastrand::Rng;
use md5::{Digest, Md5};
use serde_json::json;
use tokio::time::{Interval, MissedTickBehavior, interval, sleep};
use uuid::Uuid;

pub(super) const NOISY: &str = "stadium-shuttles";
#[rustfmt::skip]
pub(super) const CITIES: [&str; 36] = [
    "accra", "amsterdam", "athens", "auckland", "bangkok", "berlin", "bogota", "cairo", "chicago",
    "delhi", "dublin", "hanoi", "helsinki", "istanbul", "jakarta", "lagos", "lima", "lisbon",
    "london", "madrid", "manila", "melbourne", "montreal", "mumbai", "nairobi", "osaka", "oslo",
    "prague", "rome", "santiago", "seattle", "seoul", "taipei", "toronto", "vienna", "warsaw",
];
const PLACES: [&str; 6] = ["airport", "station", "harbour", "old town", "university", "market"];

/// 25 a second, from all cities together.
const BETWEEN_BOOKINGS: Duration = Duration::from_millis(40);
const BETWEEN_BATCHES: Duration = Duration::from_millis(100);
const BATCH: u64 = 10;
/// The flood pauses at this backlog, which is about 15 s of work for a pool.
const DEEPEST_FLOOD: u64 = 450;

/// Sends each booking to the stream and to every queue.
pub(super) async fn trickle(broker: Arc<Broker>, queues: [&str; 2], events: Stream) {
    let (mut random, mut ticks) = (Rng::with_seed(1), ticks(BETWEEN_BOOKINGS));
    loop {
        ticks.tick().await;
        let city = CITIES[random.usize(..CITIES.len())];
        let booking = booking(city, &mut random);
        // A visitor may have limited the tenant, or deleted a queue or the stream.
        let _ = messages::publish(&events, &[booking.message.body.to_vec()], false).await;
        for queue in queues {
            let _ = send(&broker, queue, vec![booking.clone()]).await;
        }
    }
}

pub(super) async fn flood(broker: Arc<Broker>, queue: &str, after: Duration) {
    sleep(after).await;
    let (mut random, mut ticks) = (Rng::with_seed(2), ticks(BETWEEN_BATCHES));
    loop {
        ticks.tick().await;
        let own =
            async { broker.queues.get(queue).await?.narrowed(None, Some(NOISY)).describe().await };
        let Ok(own) = own.await else { continue };
        if own.counts.visible + own.counts.delayed + BATCH <= DEEPEST_FLOOD {
            let batch = (0..BATCH).map(|_| booking(NOISY, &mut random)).collect();
            let _ = send(&broker, queue, batch).await;
        }
    }
}

/// After a laptop's sleep there is nothing to catch up on.
fn ticks(period: Duration) -> Interval {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    ticks
}

fn booking(tenant: &str, random: &mut Rng) -> Sending {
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
        tenant: tenant.into(),
        ..Message::default()
    };
    Sending { message, ..Sending::default() }
}

async fn send(broker: &Arc<Broker>, queue: &str, bookings: Vec<Sending>) -> Result<(), Error> {
    broker.queues.get(queue).await?.send(Outgoing::new(bookings)).await.map(drop)
}
