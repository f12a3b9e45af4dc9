//! Publishes with confirms, as fast as the window allows or at a set rate.

use std::io;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Instant;

use fairtail_stream_client::StreamClient;
use serde::Serialize;
use tokio::sync::{Semaphore, mpsc};

use super::batch::{PublishFrame, confirms};
use super::server::{StreamEndpoint, run_all};
use crate::latencies::{Latencies, Percentiles};
use crate::pace::Pace;

#[derive(Clone, Copy)]
pub struct Publish {
    /// Connections for each stream.
    pub connections: NonZeroU32,
    /// The total over all connections, as is the rate.
    pub messages: u64,
    pub rate: Option<NonZeroU64>,
    pub size: u32,
    /// Messages in a frame.
    pub batch: NonZeroU32,
    /// Frames that a connection may have unconfirmed.
    pub window: NonZeroU32,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Published {
    pub messages: u64,
    pub bytes: u64,
    pub seconds: f64,
    /// Confirm latency of whole frames. None without a rate, where it would measure only the
    /// window.
    pub confirm_ms: Option<Percentiles>,
}

impl Publish {
    pub async fn run(self, server: &StreamEndpoint, streams: &[String]) -> io::Result<Published> {
        let mut publishers = Vec::new();
        for stream in streams {
            for _ in 0..self.connections.get() {
                let client = server.publisher(stream).await?;
                publishers.push((PublishFrame::new(&client, self.batch.get(), self.size)?, client));
            }
        }
        let count = publishers.len() as u64;
        let started = Instant::now();
        let works = publishers.into_iter().zip(0..).map(|((batch, client), n)| {
            let share = self.messages / count + u64::from(n < self.messages % count);
            let pace =
                self.rate.map(|rate| Pace::shared(rate.get() as f64, self.batch.get(), n, count));
            self.publish(client, batch, share, pace)
        });
        let mut latencies = Latencies::default();
        run_all(works).await?.iter().for_each(|each| latencies.add(each));
        Ok(Published {
            messages: self.messages,
            bytes: self.messages.saturating_mul(self.size.into()),
            seconds: started.elapsed().as_secs_f64(),
            confirm_ms: latencies.percentiles(),
        })
    }

    async fn publish(
        self,
        client: StreamClient,
        mut batch: PublishFrame,
        messages: u64,
        pace: Option<Pace>,
    ) -> io::Result<Latencies> {
        let StreamClient { mut receiver, mut sender, .. } = client;
        let window = Semaphore::new(self.window.get() as usize);
        // The window bounds this channel.
        let (sent, mut unconfirmed) = mpsc::unbounded_channel();
        let sending = async {
            let sent = sent;
            for first in (0..messages).step_by(self.batch.get() as usize) {
                window.acquire().await.map_err(io::Error::other)?.forget();
                let since = match pace {
                    Some(pace) => Some(pace.turn(first).await),
                    None => None,
                };
                let count = (messages - first).min(self.batch.get().into());
                let _ = sent.send((first + count, since));
                sender.send(batch.numbered(first, count as u32)).await?;
            }
            Ok(())
        };
        let confirming = async {
            let mut confirmed = 0;
            let mut latencies = Latencies::default();
            while let Some((end, since)) = unconfirmed.recv().await {
                while confirmed < end {
                    confirmed += confirms(&mut receiver, confirmed).await?;
                }
                since.inspect(|since| latencies.record(since.elapsed()));
                window.add_permits(1);
            }
            io::Result::Ok(latencies)
        };
        Ok(tokio::try_join!(confirming, sending)?.0)
    }
}
