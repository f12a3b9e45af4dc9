//! Publishes one message at a time, and times its confirm and its delivery to a reader at the tail.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::num::NonZeroU64;

use fairtail_stream_codec::{Chunk, Frame, OffsetSpec, key};
use serde::Serialize;

use super::batch::{PublishFrame, confirms, message_numbers};
use super::server::{StreamEndpoint, receive, subscribe};
use crate::latencies::{Latencies, Percentiles};
use crate::pace::Pace;

const CREDIT: u16 = 8;

#[derive(Clone, Copy)]
pub struct Latency {
    pub messages: u32,
    pub size: u32,
    /// Messages a second.
    pub rate: NonZeroU64,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Timed {
    pub confirm_ms: Option<Percentiles>,
    pub delivery_ms: Option<Percentiles>,
}

impl Latency {
    pub async fn run(self, server: &StreamEndpoint, stream: &str) -> io::Result<Timed> {
        let mut publisher = server.publisher(stream).await?;
        let mut batch = PublishFrame::new(&publisher, 1, self.size)?;
        let mut reader = server.connect(stream).await?;
        subscribe(&mut reader, stream, OffsetSpec::Next, CREDIT).await?;
        // Tells these messages from those of others who publish meanwhile.
        let first = RandomState::new().hash_one(stream) >> 2;
        let (mut confirmed, mut delivered) = <(Latencies, Latencies)>::default();
        let pace = Pace::new(self.rate.get() as f64);
        for done in 0..self.messages.into() {
            let number = first + done;
            let since = pace.turn(done).await;
            publisher.sender.send(batch.numbered(number, 1)).await?;
            let confirm = async {
                confirms(&mut publisher.receiver, number).await?;
                confirmed.record(since.elapsed());
                io::Result::Ok(())
            };
            let delivery = async {
                let has_it = |deliver: &[u8]| {
                    Some(message_numbers(&Chunk::parse(deliver)?).any(|found| found == number))
                };
                while !receive(&mut reader.receiver, key::DELIVER, has_it).await? {
                    reader.send(credit()).await?;
                }
                delivered.record(since.elapsed());
                Ok(())
            };
            tokio::try_join!(biased; confirm, delivery)?;
            reader.send(credit()).await?;
        }
        Ok(Timed { confirm_ms: confirmed.percentiles(), delivery_ms: delivered.percentiles() })
    }
}

fn credit() -> Frame {
    Frame::new(key::CREDIT).u8(0).u16(1)
}
